"""`Trainer` arguments for several GPUs that Lightning has removed."""

from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions, surgery
from gpulint.libraries.lightning import CPU_STRATEGY, REMOVED_PLUGINS, TRAINER
from gpulint.rules.frameworks.trainer_arguments import Translation, removed_in, strategy_in
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import ERROR, Report, Results, fix, unproved
from gpulint.semantic.local.bindings import with_sources
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ORDER = ("accelerator", "devices", "strategy")


def check(trace: Trace) -> Results:
    for made in trace.events(Constructed):
        if made.instance.library != TRAINER and made.instance.library not in REMOVED_PLUGINS:
            continue
        if made.context.catches(TypeError) or _is_second_attempt(trace, made):
            continue
        if any(_tests_version(trace, each.site) for each in made.context.conditions()):
            continue
        successor = REMOVED_PLUGINS.get(made.instance.library)
        if successor is not None and not pins.excludes(trace, made.site, pins.LIGHTNING, "1.8"):
            message = f"Lightning 2 no longer has the plugin in {made.site.quote}, so its import fails"
            is_silent = successor == "DDPStrategy" and "find_unused_parameters" not in made.call.keywords
            default = ", with `find_unused_parameters=True`, which was the plugin's default" if is_silent else ""
            help = f"Pass a `{successor}` as `strategy=`{default}"
            yield Report(ERROR, made.site, message, help, reached_by=[made.context], always_fails=True)
        if made.instance.library == TRAINER:
            yield from _old_arguments(trace, made)


def _is_second_attempt(trace: Trace, made: Constructed) -> bool:
    """It is reached only where Lightning has rejected another trainer's arguments."""
    earlier = (each for each in trace.events(Constructed) if each.serial < made.serial and each.process is made.process)
    return made.context.fallback and any(
        each.instance.library == TRAINER and each.context.catches(TypeError) for each in earlier
    )


def _tests_version(trace: Trace, test: Site) -> bool:
    """Itself, or through a flag or a helper of any module."""
    named = (test.at(each) for each in nodes.walk(test.node) if nodes.dotted(each))
    defined = [each for each in map(trace.definition_of, named) if each and not isinstance(each.node, nodes.ClassDef)]
    sources = (uses_of(source) for each in (test, *defined) for source in with_sources(each))
    return names.tests_version(uses_of(test)) or any(map(names.reads_lightning_version, sources))


def _old_arguments(trace: Trace, made: Constructed) -> Results:
    call = made.call
    releases = {name: release for name in call.keywords if (release := removed_in(call, name))}
    removed = [
        name for name, release in releases.items() if not pins.excludes(trace, call.site, pins.LIGHTNING, release)
    ]
    if not removed:
        return
    if pins.excludes(trace, call.site, pins.LIGHTNING, "2.0"):
        help, repair = _help_for_lightning_1(call, removed), None
    else:
        translation = Translation(call, removed)
        help, repair = _help(call, translation), _modernize(call, translation)
    sites = {name: call.site_of(None, name) for name in removed}
    shown = ", ".join(f"`{name}={site.code if site != call.site else '...'}`" for name, site in sites.items())
    message = f"Lightning 2 rejects {shown}, so the trainer cannot be built"
    related = [(site, "removed") for site in sites.values()]
    yield Report(ERROR, call.site, message, help, related, repair, reached_by=[made.context], always_fails=True)


def _help_for_lightning_1(call: Invocation, removed: list[str]) -> str:
    """The pinned release does not know Lightning 2's names."""
    if any(strategy_in(call.keywords[name]) == CPU_STRATEGY for name in removed):
        return 'Write `accelerator="cpu", strategy="ddp_spawn"`'
    return f"Name the strategy with `strategy=`, not with {_listed(removed)}"


def _listed(arguments: list[str]) -> str:
    return " and ".join(f"`{name}=`" for name in arguments)


def _new_arguments(call: Invocation, translation: Translation) -> dict[str, str]:
    new = {name: f'"{text}"' for name, text in translation.written.items()}
    for successor, name in translation.carried.items():
        is_shown = call.site_of(None, name) != call.site
        new[successor] = call.site_of(None, name).code if is_shown else "..."
    return {name: new[name] for name in (*_ORDER, *new) if name in new}


def _help(call: Invocation, translation: Translation) -> str:
    new = _new_arguments(call, translation)
    gone = [name for name in translation.dropped if name not in new]
    written = ", ".join(f"{name}={' '.join(code.split())}" for name, code in new.items())
    steps = [f"remove {_listed(gone)}" if gone else "", f"pass `{written}`" if new else ""]
    advice = "; ".join([", and ".join(filter(None, steps)), *dict.fromkeys(translation.by_hand)])
    return advice[0].upper() + advice[1:]


def _modernize(call: Invocation, translation: Translation) -> Proposal | None:
    module, node = call.site
    if not isinstance(node, nodes.Call) or call.open or translation.by_hand or surgery.may_hold_comment(call.site):
        return None
    new = _new_arguments(call, translation)
    if node.arguments or not all(each.name for each in node.keywords) or "\n" in "".join(new.values()):
        return None
    # Without a pin the installed Lightning may be an old one, where the original runs and this does not.
    needs = [
        *unproved("Lightning 2 is installed"),
        Precondition(
            "the strategy looks for unused parameters, or the model has none", not translation.keeps_strategy_object
        ),
    ]
    edit = expressions.change_keywords(module, node, new, drop=set(translation.dropped) - set(new))
    return fix("use Lightning 2's arguments", edit, needs=needs)
