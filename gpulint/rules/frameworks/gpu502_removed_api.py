"""`Trainer` arguments for several GPUs that Lightning has removed."""

from gpulint.analysis.domain.events import Constructed
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Const, Items, Value, contents_of, integer_of, text_of
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions, surgery
from gpulint.libraries.lightning import (
    REMOVED_DEVICE_ARGUMENTS,
    REMOVED_PLUGINS,
    REMOVED_TRAINER_ARGUMENTS,
    STRATEGY_PREFIXES,
    STRATEGY_SUCCESSORS,
    TRAINER,
)
from gpulint.rules.proposals import Proposal
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import ERROR, Report, Results, fix, unproved
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes


def check(trace: Trace) -> Results:
    for made in trace.events(Constructed):
        if made.context.catches(TypeError) or any(
            names.tests_version(uses_of(each.site)) for each in made.context.conditions()
        ):
            continue
        successor = REMOVED_PLUGINS.get(made.instance.library)
        if successor is not None and not pins.excludes(trace, pins.LIGHTNING, "1.8"):
            message = f"Lightning 2 no longer has the plugin in {made.site.quote}, so its import fails"
            yield Report(ERROR, made.site, message, f"Pass a `{successor}` as `strategy=`")
        if made.instance.library != TRAINER:
            continue
        found = {name: removal for name, value in made.call.keywords.items() if (removal := _removal(name, value))}
        removed = {
            name: advice
            for name, (release, advice) in found.items()
            if not pins.excludes(trace, pins.LIGHTNING, release)
        }
        if removed:
            strategies = [advice for advice in removed.values() if advice.startswith("write `strategy")]
            help = "; ".join(advice for advice in removed.values() if advice not in strategies[:-1])
            sites = {name: made.call.site_of(None, name) for name in removed}
            shown = ", ".join(f"`{name}={site.code if site != made.site else '...'}`" for name, site in sites.items())
            yield Report(
                ERROR,
                made.site,
                f"Lightning 2 rejects {shown}, so the trainer cannot be built",
                help[0].upper() + help[1:],
                [(site, "removed") for site in sites.values()],
                _modernize(made.call, set(removed)),
            )


def _strategy_in(value: Value) -> str | None:
    names = [text for each in contents_of(value) or [value] if (text := text_of(each))]
    return next((name for name in names if name.startswith(STRATEGY_PREFIXES)), None)


def _removal(name: str, value: Value) -> tuple[str, str] | None:
    """The release that removed this use of an argument, and what to write instead."""
    if name == "gpus" and isinstance(value, Const) and value.sure and not value.value:
        return "2.0", 'replace `gpus=` with `accelerator="cpu"`'
    if name in REMOVED_DEVICE_ARGUMENTS:
        return "2.0", f'replace `{name}=` with `accelerator="{REMOVED_DEVICE_ARGUMENTS[name]}", devices=`'
    if name in REMOVED_TRAINER_ARGUMENTS:
        release, successor = REMOVED_TRAINER_ARGUMENTS[name]
        return release, f"replace `{name}=` with {successor}"
    strategy = _strategy_in(value) if name in ("accelerator", "plugins", "strategy") and not value.marks else None
    if strategy is None or (name == "strategy" and strategy not in STRATEGY_SUCCESSORS):
        return None
    return (
        "2.0" if name == "strategy" else "1.7",
        f'write `strategy="{STRATEGY_SUCCESSORS.get(strategy, strategy)}"`',
    )


def _modernize(call: Invocation, removed: set[str]) -> Proposal | None:
    module, node = call.site
    if not isinstance(node, nodes.Call) or call.open or not all(node.keyword(name) for name in removed):
        return None
    added: dict[str, str] = {}
    for name in sorted(removed, key=list(call.keywords).index):
        value, code = call.keywords[name], call.site_of(None, name).code
        if name == "gpus" and "devices" not in call.keywords and _names_gpus(value):
            added.update(accelerator='"gpu"', devices=code)
        elif name in ("accelerator", "distributed_backend") and "strategy" not in call.keywords:
            if (text_of(value) or "dp") in STRATEGY_SUCCESSORS:
                return None
            added["strategy"] = code
        else:
            return None
    if "\n" in "".join(added.values()) or surgery.may_hold_comment(call.site):
        return None
    # Without a pin the installed Lightning may be an old one, where the original runs and this does not.
    edit = expressions.change_keywords(module, node, added, drop=removed - set(added))
    return fix("use Lightning 2's arguments", edit, needs=unproved("Lightning 2 is installed"))


def _names_gpus(value: Value) -> bool:
    """`gpus=0` and `gpus=None` meant the CPU."""
    return isinstance(value, Items) or (
        isinstance(value, Const) and value.sure and (bool(integer_of(value)) or "," in (text_of(value) or ""))
    )
