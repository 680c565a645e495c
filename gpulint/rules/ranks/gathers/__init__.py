"""The causes of GPU409: plain copies, and autograd functions that lose a part of the gradient."""
