"""Operations that autograd does not follow, and the switches that stop gradients from being averaged."""

from gpulint.libraries.words import words

WITHOUT_GRADIENT = words("argmax argmin argsort eq ne gt ge lt le long int bool multinomial")
"""Tensor methods whose result holds integers or truth values."""
OVERWRITERS = words("copy_ add_ sub_ mul_ div_ lerp_ fill_")
SYNC_FIELD = "require_backward_grad_sync"
SYNC_METHOD = "set_requires_gradient_sync"
