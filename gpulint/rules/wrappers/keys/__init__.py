"""The causes of GPU206: what puts a prefix on a checkpoint's keys."""
