"""The events that the user's processes append to the run's log, as the supervisor reads them."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

Site = tuple[str, int]
"""A real path and a line."""
Fingerprint = tuple[str, list[str]]
"""A tensor's shape and dtype, and three sums over it."""
Sketch = tuple[float, float]
"""A tensor's projection on a fixed direction, and about its norm."""
Status = Literal["passed", "failed", "not-run"]


class Failure(Struct):
    code: str | None
    message: str
    help: str
    site: Site | None
    related: list[tuple[Site, str]] = []
    test: str | None = None
    """The pytest test that it happened in, where that is known."""


def located(*related: tuple[Site | None, str]) -> list[tuple[Site, str]]:
    return [(site, text) for site, text in related if site]


class Crash(Struct):
    summary: str
    site: Site | None
    finding: Failure | None
    suspect: Failure | None
    cause: Literal["no-torch", "echo", "limit", ""]
    rank: int | None = None
    path: str | None = None
    """The file or folder that the exception names."""


class Event(Struct, tag_field="kind"):
    pid: int


class ProcessStarted(Event, tag="process"):
    pass


class ProcessEnded(Event, tag="exit"):
    pass


class TorchImported(Event, tag="torch"):
    backend: str
    version: str


class Unavailable(Event, tag="unavailable"):
    reason: str


class Failed(Event, tag="failure"):
    finding: Failure


class Crashed(Event, tag="crash"):
    crash: Crash
    test: str | None = None


class GivingUp(Event, tag="giving-up"):
    """`sys.exit` with a bad status, which may yet be caught."""

    crash: Crash | None = None


class Note(Event, tag="note"):
    text: str


class LineRan(Event, tag="line"):
    site: Site


class Step(Event, tag="step"):
    number: int
    last: bool
    has_changed: bool
    has_used_gpu: bool
    has_overflowed: bool
    has_flat_loss: bool
    """Whether every gradient so far was zero as it came from the backward pass."""


class Usage(Event, tag="usage"):
    cards: dict[str, tuple[int, int]]
    """Operations and peak bytes."""
    hardware: str | None


class Lasting(Event, tag="lasting"):
    """For each card, the bytes of weights, gradients and optimizer state after a step."""

    cards: dict[str, dict[str, int]]


class Planned(Event, tag="plan"):
    answer: dict[str, Any]


class Values(Event, tag="values"):
    series: str
    values: list[Fingerprint]


class Collective(Event, tag="collective"):
    job: str
    group: str
    members: list[int]
    rank: int
    operation: str
    site: Site | None
    unwinding: Crash | None
    """The exception that was being handled, as in `finally: dist.barrier()`."""
    payload: str | None = None
    peer: int | None = None
    card: str | None = None
    placed_at: Site | None = None
    claims_a_gpu: bool = False
    """Whether this forms a group that communicates through NCCL."""
    is_by_hand: bool = True
    """False for those that DDP, FSDP and the like issue."""
    test: str | None = None


class LeftJob(Event, tag="left"):
    site: Site | None
    well: bool


class Pulse(Event, tag="pulse"):
    pass


class FileUsed(Event, tag="file"):
    action: Literal["read", "write", "save", "wait"]
    path: str
    site: Site | None
    machine: int = 0


class FolderMade(Event, tag="folder"):
    path: str


class Blind(Event, tag="blind"):
    """A part of the training could not be watched."""

    reason: str


class Claim(Event, tag="claim"):
    """That several ranks have the same values. It fails if every one of them differs."""

    job: str
    key: str
    rank: int
    ranks: list[int]
    values: list[Sketch]
    otherwise: Failure
    """Its message lacks the subject, which is the ranks."""
    proves: str = ""


class Stalled(Event, tag="stalled"):
    """An optimizer whose weights never changed."""

    job: str
    shapes: str
    """Set if it never stepped."""
    finding: Failure
    is_wrong_alone: bool
    """Whether that is wrong whatever the other ranks do."""
    trains_nothing: bool
    """Whether the same holds for every optimizer of the process."""


class TrainsAlone(Event, tag="alone"):
    """A process that a launcher started as one of several ranks takes a step outside any job."""

    rank: int
    rates: list[float]
    site: Site | None


class Replication(Struct):
    """How some parameters are shared with other ranks."""

    replicas: list[int]
    """The ranks that should hold the same values."""
    peers: list[int]
    """The ranks whose gradients are averaged with these, and whose batches should differ."""
    team: list[int]
    """All the ranks that train them together."""
    basis: Literal["strategy", "paused", "assumed", "local"]
    """A strategy keeps them equal; it does, but not in this step; nothing is seen to; or they may differ."""
    cause: Failure | None = None
    """What would explain it, if the gradients differ."""


class Batch(Struct):
    """What a rank trained on in one step."""

    loaded: Sketch | None = None
    labels: Sketch | None = None
    """The whole numbers among what was loaded, which augmentation tends to leave alone."""
    whole_dataset: int | None = None
    """A fingerprint of the data set, if the loader goes through all of it."""
    has_sampled: bool = False
    """Whether the rank drew actions or tokens, which make the same inputs into different data."""
    fed: Sketch | None = None
    """The inputs of the models, without those that were made up on the spot."""
    drawn: Sketch | None = None
    """The inputs that were drawn at random."""
    drawn_at: Site | None = None
    losses: Sketch | None = None
    is_fed_whole: bool = False
    """Whether a model got a tensor of the shape that was loaded, and not this rank's slice of it."""
    site: Site | None = None
    advice: str = ""
    has_exchanged: bool = True
    """Whether any collective may have carried gradients or weights."""


class Update(Event, tag="update"):
    """One rank's optimizer step. The sketches have one entry for each parameter."""

    job: str
    rank: int
    shapes: str
    twin: int
    """Tells apart the optimizers of models with the same shapes."""
    number: int
    site: Site | None
    names: list[str] | None
    """Given with an optimizer's first step."""
    kinds: list[Replication]
    kind_of: list[int]
    before: list[Sketch | None]
    gradients: list[Sketch | None]
    after: list[Sketch | None]
    rates: list[float]
    batch: Batch
    cards: list[str] = []
    placed_at: Site | None = None
    activations: list[str] = []
    """The kinds of collective that the program itself has sent activations through."""
    scheduled_at: Site | None = None
    loaded_at: Site | None = None
    """Where a state was loaded since the last step."""

    @property
    def routes_activations(self) -> bool:
        return not {"send", "recv", "all_to_all"}.isdisjoint(self.activations)


class FinalWeights(Event, tag="weights"):
    job: str
    rank: int
    shapes: str
    twin: int
    weights: list[Sketch | None]


class Layer(Struct):
    name: str
    error: float
    """The distance between the two gradients, as a share of the larger."""
    ratio: float
    """The norm on several GPUs, over that on one."""
    is_parallel: bool
    """Whether the two point the same way."""


class Compared(Event, tag="compared"):
    """One step's gradients on one GPU, against those on several."""

    step: int
    site: Site | None
    layers: list[Layer]
    """Those whose gradients are large enough to judge."""
    is_half_precision: bool


class Doubt(Event, tag="doubt"):
    """Why two runs may differ although both are right."""

    reason: str
    is_decisive: bool = False
    """Whether it also rules out a verdict on gradients that differ by one factor throughout."""


class Accumulates(Event, tag="accumulates"):
    """One rank takes as many batches for a step as all ranks did together."""


class ModelsLeft(Event, tag="models"):
    names: list[str]
    """The first is about to run."""


class ModelChecked(Event, tag="check"):
    model: str
    setting: str
    status: Status
    site: Site | None = None
    reason: str = ""
    findings: list[Failure] = []
    values: list[Fingerprint] = []
    lines: list[Site] = []


_AnyEvent = (
    ProcessStarted
    | ProcessEnded
    | TorchImported
    | Unavailable
    | Failed
    | Crashed
    | GivingUp
    | Note
    | LineRan
    | Step
    | Usage
    | Lasting
    | Planned
    | Values
    | Collective
    | LeftJob
    | Pulse
    | FileUsed
    | FolderMade
    | Blind
    | Claim
    | Stalled
    | TrainsAlone
    | Update
    | FinalWeights
    | Compared
    | Doubt
    | Accumulates
    | ModelsLeft
    | ModelChecked
)


def decode(line: bytes) -> Event:
    """msgspec's own decoder refuses the lone surrogates of a file name that is not UTF-8."""
    event: Event = msgspec.convert(json.loads(line), _AnyEvent)
    return event
