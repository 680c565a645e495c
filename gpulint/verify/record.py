"""Gathers the events of one run."""

import time
from collections import defaultdict
from typing import Any

from gpulint.verify import events
from gpulint.verify.events import Crash, Failure, Fingerprint, ModelChecked, Site
from gpulint.verify.invariants.health import Health

_DEADLOCK_SECONDS = 5.0
_WIND_DOWN_SECONDS = 30.0


class Record:
    def __init__(self) -> None:
        self.health = Health()
        self.collectives = self.health.collectives
        self.pids: set[int] = set()
        self.torch: events.TorchImported | None = None
        self.unavailable: str | None = None
        self.failures: list[Failure] = []
        self.crashes: list[Crash] = []
        self.handled_crashes: list[Crash] = []
        """Exceptions that the program caught before it exited with a bad status."""
        self.rank_crash: Crash | None = None
        """The first exception that ended a rank, even if the program that spawned it went on."""
        self.notes: list[str] = []
        self.lines: set[Site] = set()
        self.steps = 0
        self.stopped: set[int] = set()
        """The processes that `--steps` has stopped."""
        self.usage: dict[int, events.Usage] = {}
        self.lasting: dict[str, dict[str, int]] = {}
        self.plan: dict[str, Any] | None = None
        self.values: defaultdict[str, list[list[Fingerprint]]] = defaultdict(list)
        self.checks: list[ModelChecked] = []
        self.models_left: list[str] = []
        self.folders: list[str] = []
        """Those that the program created."""
        self.compared: list[events.Compared] = []
        self.doubts: list[events.Doubt] = []
        self.accumulates = False
        self.status: int | None = None
        """The command's exit status. None if it was cut short."""
        self.timed_out = False
        self.seconds = 0.0
        self.output = ""
        """The end of what the command printed, unless that was shown."""
        self._ignored_stop = False
        self._last_event = time.monotonic()

    def add(self, event: events.Event) -> None:
        self._last_event = time.monotonic()
        self.health.add(event)
        match event:
            case events.ProcessStarted():
                self.pids.add(event.pid)
            case events.ProcessEnded():
                self.collectives.depart(event.pid)
            case events.TorchImported():
                self.torch = event
            case events.Unavailable():
                self.unavailable = event.reason
            case events.Failed():
                self.failures.append(event.finding)
            case events.Crashed() | events.GivingUp():
                self._add_crash(event)
            case events.Note():
                self.notes.append(event.text)
            case events.LineRan():
                self.lines.add(event.site)
            case events.Step():
                self._add_step(event)
            case events.Usage():
                self.usage[event.pid] = event
            case events.Lasting():
                self.lasting |= event.cards
            case events.Planned():
                self.plan = event.answer
            case events.Values():
                self.values[event.series].append(event.values)
            case events.LeftJob() if event.well:
                self.collectives.depart(event.pid, event.site)
            case events.LeftJob():
                self.collectives.excuse(event.pid)
            case events.FolderMade():
                self.folders.append(event.path)
            case events.Compared():
                self.compared.append(event)
            case events.Doubt():
                self.doubts.append(event)
            case events.Accumulates():
                self.accumulates = True
            case events.ModelsLeft():
                self.models_left = event.names
            case events.ModelChecked():
                self.checks.append(event)

    @property
    def finished(self) -> bool:
        """Whether the program ran to its end, or as far as `--steps` let it."""
        ended_well = self.status == 0 and not self.rank_crash
        return bool(self.torch and not self.collectives.is_doomed and (self.stopped or ended_well))

    @property
    def ranks(self) -> int:
        """The size of the largest job."""
        return max(self.health.job_sizes.values(), default=1)

    @property
    def busy_cards(self) -> set[str]:
        return {card for each in self.usage.values() for card, (operations, _) in each.cards.items() if operations}

    @property
    def all_crashes(self) -> list[Crash]:
        return [*self.crashes, *self.collectives.crashes, *(self.handled_crashes if self.status != 0 else ())]

    @property
    def first_crash(self) -> Crash | None:
        return min(self.all_crashes, key=lambda crash: crash.cause == "echo", default=None)

    def is_settled(self) -> bool:
        """Whether waiting any longer for the command would teach nothing."""
        quiet = time.monotonic() - self._last_event
        if quiet > _DEADLOCK_SECONDS:
            self.collectives.declare_deadlock()
        will_not_stop = self._ignored_stop or (bool(self.stopped) and quiet > _WIND_DOWN_SECONDS)
        return self.collectives.is_doomed or bool(self.unavailable) or self.plan is not None or will_not_stop

    def _add_crash(self, event: events.Crashed | events.GivingUp) -> None:
        self.collectives.excuse(event.pid)
        if isinstance(event, events.Crashed) and event.crash.finding:
            event.crash.finding.test = event.test
        if event.crash and event.pid not in self.stopped and not self.collectives.is_doomed:
            (self.crashes if isinstance(event, events.Crashed) else self.handled_crashes).append(event.crash)
            if event.pid in self.collectives.rank_of and (not self.rank_crash or self.rank_crash.cause == "echo"):
                self.rank_crash = event.crash

    def _add_step(self, step: events.Step) -> None:
        self.steps = max(self.steps, step.number)
        if step.last:
            self._ignored_stop |= step.pid in self.stopped  # a bare `except:` has swallowed the exit
            self.stopped.add(step.pid)
            self.collectives.excuse(step.pid)
