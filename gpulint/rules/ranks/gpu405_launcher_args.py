"""A script takes its local rank only from `--local_rank`, which PyTorch's launchers no longer pass."""

import posixpath

from gpulint.analysis.domain.events.calls import OptionDeclared
from gpulint.analysis.guesses.frameworks import names_deepspeed
from gpulint.analysis.queries.ranks.alone import never_joins_a_group
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.distributed import RANK_VARIABLES, REMOVED_IN_2, RankScope
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import WARNING, Fact, Report, Results, as_note
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_READS_VARIABLE = "reads LOCAL_RANK"
_READ_BY_A_SCRIPT = "reads LOCAL_RANK beside its own option"
_USES_OPTION = "uses the local_rank option"
_NEEDS_OLD_TORCH = "uses what PyTorch 2 removed"
_CHOOSES_DEVICE = ("set_device", "device_ids", "to", "cuda", "device")
_SOURCES_OF_RANK = ("environ", "getenv", "get_rank", "rank")


def check(trace: Trace) -> Results:
    if _reads_variable(trace.module):
        # A script with an option of its own reads the variable in that option's place, and not for other scripts.
        yield Fact(_READ_BY_A_SCRIPT if "--local_rank" in trace.uses.strings else _READS_VARIABLE)
    if "local_rank" in trace.uses.words and _picks_device_by_option(trace.module):
        yield Fact(_USES_OPTION)
    if _needs_old_torch(trace.module):
        yield Fact(_NEEDS_OLD_TORCH)
    if _passes_option(trace.module):
        yield Fact(_launcher_in(trace.module))
    silencers = [_READS_VARIABLE, _NEEDS_OLD_TORCH, _launcher_in(trace.module)]
    for option in trace.events(OptionDeclared):
        site = option.site
        if "--local_rank" not in option.flags or _has_other_source(site.module):
            continue
        if pins.excludes(trace, site, ["torch"], "2.0") or _is_idle(trace):
            continue
        report = Report(
            WARNING,
            site,
            "only `--local_rank` is read, but torchrun passes no such flag and `torch.distributed.launch` passes "
            "`--local-rank`, so every rank takes the default or the script exits",
            'Read `int(os.environ["LOCAL_RANK"])`, which both launchers set',
            reached_by=[option.context],
            requires=(_USES_OPTION,),
            unless=(*silencers, *([] if _relies_on_option(trace) else [_READ_BY_A_SCRIPT])),
        )
        doubt = None if trace.project.is_snippet else _doubt(trace, option)
        yield as_note(report, doubt) if doubt else report


def _doubt(trace: Trace, option: OptionDeclared) -> str | None:
    launched = trace.launched
    is_launched = launched.by_torchrun or launched.gets_rank_flag
    folders = trace.project.offered.launched_folders
    is_aside = bool(folders) and posixpath.dirname(trace.module.path) not in folders
    if not is_launched and (launched.on_several_ranks or is_aside):
        return "no script or guide is seen to start this program with either launcher"
    if not is_launched and never_joins_a_group(trace, option):
        return "the program is not seen to start a group"
    if is_launched and _parser_exits(trace):
        return None
    if any(map(_overwrites_option, trace.modules)):
        return "other code overwrites the option"
    return "it is only started as one process" if launched.only_on_one_rank else None


def _parser_exits(trace: Trace) -> bool:
    """On a flag that it does not know, or for want of the one that it requires."""
    options = (each for each in trace.events(OptionDeclared) if "--local_rank" in each.flags)
    if any(getattr(each.call.keywords.get("required"), "value", False) for each in options):
        return True
    return trace.launched.gets_rank_flag and any("parse_args" in uses_in(each).called for each in trace.modules)


def _is_idle(trace: Trace) -> bool:
    """The option is a leftover, in a program that works under its launcher."""
    is_launched = trace.launched.by_torchrun or trace.launched.gets_rank_flag
    return is_launched and not _parser_exits(trace) and not any(map(_may_read_option, trace.modules))


def _options_in(module: nodes.Module) -> list[nodes.Attribute]:
    found = occurrences_in(module).attributes("local_rank") if "local_rank" in uses_in(module).words else []
    return [each for each in found if nodes.dotted(each.value) != "self"]


def _may_read_option(module: nodes.Module) -> bool:
    """Also by its name as a key, or among all options, as in `main(**vars(args))`."""
    uses = uses_in(module)
    if "local_rank" in uses.strings or ("--local_rank" in uses.strings and uses.words & {"vars", "__dict__"}):
        return True
    return bool(_options_in(module))


def _overwrites_option(module: nodes.Module) -> bool:
    """From the environment, or from the rank."""
    stores = occurrences_in(module).assignments_to(_options_in(module))
    return any(not uses_of(Site(module, each.value)).words.isdisjoint(_SOURCES_OF_RANK) for each in stores)


def _launcher_in(module: nodes.Module) -> str:
    return f"a launcher in {posixpath.dirname(module.path)}/ passes --local_rank"


def _passes_option(module: nodes.Module) -> bool:
    """It is a launcher of the project's own, which keeps to the old spelling."""
    uses = uses_in(module)
    return "Popen" in uses.called and any(each.startswith("--local_rank=") for each in uses.strings)


def _reads_variable(module: nodes.Module) -> bool:
    return any(RANK_VARIABLES.get(each) is RankScope.LOCAL for each in uses_in(module).strings)


def _relies_on_option(trace: Trace) -> bool:
    """The program is launched on several ranks, and its own modules pick a GPU by the option alone."""
    if not trace.launched.on_several_ranks:
        return False
    if not occurrences_in(trace.module).attributes("local_rank") or any(map(_reads_variable, trace.modules)):
        return False
    return any("local_rank" in uses_in(each).words and _picks_device_by_option(each) for each in trace.modules)


def _picks_device_by_option(module: nodes.Module) -> bool:
    statements = (Site(module, each).statement for each in occurrences_in(module).named("local_rank"))
    headers = [Site(module, each) for each in statements if not isinstance(each, nodes.Compound)]
    return any(not uses_of(each).words.isdisjoint(_CHOOSES_DEVICE) for each in headers)


def _has_other_source(module: nodes.Module) -> bool:
    uses, found = uses_in(module), occurrences_in(module)
    if "--local-rank" in uses.strings or "spawn" in uses.called or names_deepspeed(uses):
        return True
    return any(map(found.assignment_to, found.attributes("local_rank")))


def _needs_old_torch(module: nodes.Module) -> bool:
    if REMOVED_IN_2 not in uses_in(module).words:
        return False
    imports = [alias for each in module.body if isinstance(each, nodes.Import) for alias in each.aliases]
    members = occurrences_in(module).attributes(REMOVED_IN_2)
    return bool(members) or any(each.loads == f"torch.{REMOVED_IN_2}" for each in imports)
