"""What Accelerate and transformers are seen to be given."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.values import Value
from gpulint.libraries.schedules import Schedule
from gpulint.syntax.sites import Site


class DeviceMapGiven(Event):
    """A pretrained model is loaded with a `device_map`."""

    call: Invocation


class FrameworkStarted(Event):
    """An accelerator or a `Trainer`'s arguments are made, which selects the rank's GPU."""


class TrainerBuilt(Event):
    model: Value | None
    arguments: Value | None
    trainer: Instance


class Prepared(Event):
    """One argument of `prepare`. The site is the call's."""

    accelerator: Instance
    given: Value
    given_at: Site
    result: Value


class ModelSetUp(Event):
    """A model is given to Fabric's `setup`."""

    fabric: Instance
    model: Instance


class ScheduleMade(Event):
    scheduler: Instance
    schedule: Schedule
    call: Invocation


class ScheduleStepped(Event):
    scheduler: Value


class CheckpointingEnabled(Event):
    """`gradient_checkpointing_enable` of a transformers model."""

    model: Value
    call: Invocation
    keyword: str
    """The name of its options."""
