"""How data is divided between the ranks."""

from gpulint.analysis.domain.events import Event
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Value


class ShareTaken(Event):
    """One of `count` parts of a data set is chosen."""

    count: Value
    index: Value


class LoaderSharded(Event):
    """A framework divides a loader's batches, whatever its sampler has done."""

    loader: Instance
