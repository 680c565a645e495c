"""A way of running one model on several GPUs, described by what it does."""

from msgspec import Struct


class Strategy(Struct, eq=False, frozen=True, kw_only=True):
    name: str
    members: frozenset[str]
    """The attributes of the object that users get back."""
    splits_batch: bool = False
    """One process cuts each batch, and runs a throw-away copy of the model on each GPU. Else each GPU has a process."""
    holds_shard: bool = False
    """Each rank keeps a part of the weights, so that `forward` gathers them."""
    hooks_model: bool = False
    """It works through hooks on the model, so that calling the model itself goes around nothing."""
    shares_batch: bool = False
    """Several ranks work on one batch together, and so must all be given it."""
    collective_methods: frozenset[str] = frozenset()
    """Those besides `forward` and `backward` that need every rank."""
    forwards_attributes: bool = False
    """Unknown attributes are looked up on the model inside."""
    prefixes_keys: bool = False
    """The keys of `state_dict` start with `module.`."""
    syncs_buffers: bool = False
    """`forward` broadcasts the model's buffers."""
    needs_every_gradient: bool = False
    """It fails if a trainable parameter takes no part in the backward pass."""
    takes_device_ids: bool = False
    by_framework: bool = False
    """A framework chooses it at launch, and in a single process leaves the model as it is."""

    @property
    def syncs_gradients(self) -> bool:
        return not self.splits_batch and not self.shares_batch
