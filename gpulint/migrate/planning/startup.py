"""Where the ranks join."""

from gpulint.libraries.words import words
from gpulint.migrate.planning.draft import Draft
from gpulint.migrate.tracing.domain.events import Called, Drew, FileUsed, Moment, Seeded
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HARMLESS = words("logging.getLogger torch.device torch.cuda.is_available torch.cuda.device_count") | words(
    "is_available current_accelerator", "torch.accelerator."
)


def plan(draft: Draft, entry: nodes.Module, import_line: str) -> None:
    """Before the first statement that prints, writes, draws numbers or uses a GPU."""
    trace = draft.trace
    calls = [each for each in trace.of(Called) if each.name == "print" or _needs_its_rank(each.name)]
    events = [*calls, *trace.of(Seeded), *trace.of(FileUsed)]
    moments = [each.moment for each in events if not isinstance(each.moment.steps[0].site.node, nodes.Import)]
    moments += [*draft.meetings, *(each.moment for each in (*trace.of(Drew), *trace.calls("cuda", "to")))]
    statement = _statement_before(min(moments, key=lambda each: each.time))
    if all(isinstance(each, nodes.Import) for each in entry.body if each.start <= statement.node.start):
        draft.script.import_before(statement, import_line)
    draft.script.before(statement, "@setup()", order=-1)


def _needs_its_rank(name: str) -> bool:
    return name.startswith(("torch.", "wandb.", "logging.", "tqdm.")) and name not in _HARMLESS


def _statement_before(moment: Moment) -> Site:
    top, *inner = (each.site for each in moment.steps)
    is_main_guard = isinstance(top.node, nodes.If) and any(
        isinstance(each, nodes.Name) and each.id == "__name__" for each in nodes.walk(top.node.test)
    )
    return inner[0] if is_main_guard and inner else top
