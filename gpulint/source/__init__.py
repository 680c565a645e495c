"""Files as they lie on disk: finding, decoding and editing them. Nothing here imports libcst."""
