"""Whether DataParallel may copy the module that a line runs in."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.queries.placements import in_lightning_step
from gpulint.analysis.queries.ranks.processes import data_parallel_replica
from gpulint.rules.support.reporting import NOTE, WARNING, Report, Results, calls_to


def any_model_in(place: str) -> str:
    return f"DataParallel wraps a model of unknown class:{place}"


def if_any_model_is_wrapped(report: Report) -> Results:
    parts = report.site.module.path.split("/")
    places = ["/".join(parts[:length]) for length in range(len(parts), 0 if parts[1:] else -1, -1)]
    yield from (replace(report, requires=(any_model_in(each),)) for each in places)


def in_replica(event: Event, report: Report) -> Results:
    """An error where the wrapper is known; a warning where the project wraps whatever model it is given."""
    if (wrap := data_parallel_replica(event)) is not None:
        related = [*report.related, (wrap.site, "replicated here"), *calls_to(event.frame, event.site, wrap.site)]
        yield replace(report, related=related, replicated_by=wrap, reached_by=[event.context])
    elif event.context.replica is None and not in_lightning_step(event.frame):
        severity = NOTE if event.context.is_optional else WARNING
        yield from if_any_model_is_wrapped(replace(report, severity=severity, reached_by=[event.context]))
