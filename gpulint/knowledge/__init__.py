"""Tables of what the APIs of PyTorch and its frameworks do, and of what people name things."""
