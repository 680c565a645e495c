"""What came of running something."""

from collections.abc import Iterable

from msgspec import Struct

from gpulint.verify.events import Failure, Fingerprint, Site, Status
from gpulint.verify.record import Record


class Check(Struct):
    """A command, or one model in one setting."""

    name: str
    status: Status
    failures: list[Failure] = []
    reason: str = ""
    """Why it did not run, or a remark on how it did."""
    site: Site | None = None
    """Where it stopped, if not for a failure."""
    values: dict[str, list[list[Fingerprint]]] = {}
    lines: set[Site] = set()
    """The watched lines that ran."""
    output: str = ""
    finished: bool = False
    """Whether the code ran to its end, as it does past a silent failure such as an idle GPU."""
    established: list[str] = []
    """What the run showed, if it passed."""


class Backend(Struct):
    name: str
    gpus: int
    torch: str
    hardware: str | None = None


class Gpu(Struct):
    operations: int = 0
    peak_bytes: int = 0
    lasting: dict[str, int] = {}
    """The bytes that outlast a step, by kind."""


class Result(Struct):
    checks: list[Check] = []
    backend: Backend | None = None
    gpus: dict[str, Gpu] = {}
    """By the card's machine-wide name."""
    notes: list[str] = []
    steps: int = 0
    cut_short: bool = False
    """Whether a model hung or took its process down, which the passes of others do not make up for, or a comparison
    reached no verdict."""
    hidden: int = 0
    """The failures that settings and comments hide."""

    @property
    def status(self) -> Status:
        statuses = {check.status for check in self.checks}
        if "failed" in statuses:
            return "failed"
        return "passed" if "passed" in statuses and not self.cut_short else "not-run"

    @property
    def established(self) -> list[str]:
        return [fact for check in self.checks for fact in check.established] if self.status != "failed" else []

    @property
    def lines(self) -> set[Site]:
        return {line for check in self.checks for line in check.lines}

    def absorb(self, record: Record, gpus: int) -> None:
        """Takes over a run's measurements. Its processes ran side by side, whereas runs follow one another."""
        if record.torch and not self.backend:
            self.backend = Backend(record.torch.backend, gpus, record.torch.version)
        peaks: dict[str, int] = {}
        for usage in record.usage.values():
            if self.backend:
                self.backend.hardware = self.backend.hardware or usage.hardware
            for card, (operations, peak) in usage.cards.items():
                gpu = self.gpus.setdefault(card, Gpu())
                peaks[card] = peaks.get(card, 0) + peak
                gpu.operations += operations
                gpu.lasting = record.lasting.get(card, gpu.lasting)
                gpu.peak_bytes = max(gpu.peak_bytes, peaks[card])
        self.notes += [note for note in dict.fromkeys(record.notes) if note not in self.notes]
        self.steps = max(self.steps, record.steps)


def distinct(failures: Iterable[Failure]) -> list[Failure]:
    """Ranks and replicas tend to fail alike."""
    firsts: dict[tuple[str | None, Site | None], Failure] = {}
    for failure in failures:
        firsts.setdefault((failure.code, failure.site), failure)
    return list(firsts.values())
