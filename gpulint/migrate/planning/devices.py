"""Puts each rank on its own GPU, wherever the program names another."""

import re

from gpulint.libraries.torch.cuda import MASK_VARIABLE
from gpulint.migrate.planning.draft import Draft, by_site, statement_at
from gpulint.migrate.script import can_indent
from gpulint.migrate.tracing.domain.events import Placed
from gpulint.migrate.tracing.domain.values import NONE, Computed, Constant, Option, Thing
from gpulint.migrate.tracing.library.dispatch import DATA_PARALLEL
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_GPU = re.compile(r"cuda:(\d+)")


def plan(draft: Draft) -> None:
    trace, script = draft.trace, draft.script
    spelled = [_whole_string(site) for site in by_site(trace.calls("cuda:"))]
    for site in spelled:
        script.apply("own_gpu", site)
    for site, events in by_site(trace.calls("torch.device")).items():
        if isinstance(site.node, nodes.Call) and len(site.node.arguments) + len(site.node.keywords) > 1:
            script.apply("own_gpu", events[0].site)
    for site, placed in by_site(trace.of(Placed)).items():
        _place(draft, site, [thing for each in placed for thing in each.value.things], spelled)
    for site in by_site(trace.calls("cuda")):
        _replace_move(draft, site)
    _refuse_split_models(draft)
    _keep_all_gpus_visible(draft)
    _remove_data_parallel(draft)
    for site in by_site(trace.calls("torch.load")):
        call = site.node
        is_open = isinstance(call, nodes.Call) and any(each.name is None for each in call.keywords)
        if isinstance(call, nodes.Call) and call.argument(1, "map_location") is None and not is_open:
            script.add_argument(site, "map_location=@to_own_gpu")


def _whole_string(start: Site) -> Site:
    """From a literal `cuda:` to the expression that completes it with a number."""
    parents, node = occurrences_in(start.module).parents, start.node
    while True:
        parent = parents.get(node)
        is_format = isinstance(parent, nodes.Attribute) and parent.name == "format"
        is_built = isinstance(parent, nodes.Binary) and parent.left is node
        if parent is None or not (is_format or is_built or isinstance(parent, nodes.FormattedText)):
            return start.at(node)
        node = parents[parent] if is_format else parent


def _place(draft: Draft, site: Site, things: list[Thing], spelled: list[Site]) -> None:
    """Numbers and options name a GPU too."""
    options = [each for each in things if isinstance(each, Option) and not _names_no_number(draft, each)]
    is_number = any(isinstance(each, Constant) and type(each.value) is int for each in things)
    is_number |= any(isinstance(each, Computed) for each in things) and not any(map(site.holds, spelled))
    call = occurrences_in(site.module).call_taking(site.node)
    is_type_only = call is not None and nodes.last_name(call) == "device" and len(call.arguments) > 1
    if is_type_only or not (options or is_number):
        return
    targets = [_holder(each) for each in options]
    is_named = call is not None and nodes.last_name(call) in ("device", "set_device")
    defaults = [draft.trace.defaults.get(each.path[-1], NONE) if each.path else NONE for each in options]
    # A number may also be tested, as in `if args.gpu`, so the option itself stays as it is.
    if is_number or is_named or None in targets or any(each.text is None for each in defaults):
        draft.script.apply("own_gpu", site)
        return
    for statement, name in filter(None, targets):
        draft.script.after(statement, f"{name} = @own_gpu({name})")


def _names_no_number(draft: Draft, option: Option) -> bool:
    """A plain `cuda` is this rank's GPU already."""
    default = draft.trace.defaults.get(option.path[-1]) if option.path else None
    return default is not None and all(
        getattr(each, "value", None) in ("cuda", "cpu", "mps") for each in default.things
    )


def _holder(option: Option) -> tuple[Site, str] | None:
    """`args.device`, and the statement that parses `args`."""
    parsed = option.parsed_at
    statement = parsed.statement if parsed else None
    if parsed is None or not isinstance(statement, nodes.Assign) or statement.value is not parsed.node:
        return None
    name = nodes.dotted(statement.targets[0])
    is_direct = name and len(option.path) == 1 and option.path[0].isidentifier()
    return (statement_at(parsed), f"{name}.{option.path[0]}") if is_direct else None


def _replace_move(draft: Draft, site: Site) -> None:
    call = site.node
    if not isinstance(call, nodes.Call) or nodes.last_name(call) != "cuda" or call.argument(0, "device") is not None:
        return
    owners = draft.trace.things[site.receiver] if site.receiver else ()
    classes = [cls for each in owners if (own := getattr(each, "cls", None)) for cls in own.ancestry]
    if not any("cuda" in cls.members or "to" in cls.members for cls in classes):
        draft.script.replace(site, "to", call.function.end - len("cuda"), call.function.end)
        draft.script.add_argument(site, "@gpu()", position=0)


def _refuse_split_models(draft: Draft) -> None:
    firsts: dict[int, Placed] = {}
    for event in draft.trace.of(Placed):
        value = event.value.constant and event.value.constant.value
        named = _GPU.fullmatch(value) if isinstance(value, str) else None
        number = int(named[1]) if named else value if type(value) is int and value >= 0 else None
        if number is not None and not any(each.moment.excludes(event.moment) for each in firsts.values()):
            firsts.setdefault(number, event)
    if len(firsts) > 1:
        (one, _), (other, event) = list(firsts.items())[:2]
        message = f"This program works on GPUs {one} and {other}, and each rank would have only one"
        draft.refuse(
            event.site, message, "Put the whole model on one GPU. If it does not fit there, DDP will not help."
        )


def _keep_all_gpus_visible(draft: Draft) -> None:
    for site in by_site(draft.trace.calls(MASK_VARIABLE)):
        statement = statement_at(site)
        if isinstance(statement.node, nodes.Assign | nodes.Evaluate) and can_indent(statement):
            draft.script.under(statement, "if not @LAUNCHED:")
        else:
            message = f"This sets `{MASK_VARIABLE}`, which would hide the other ranks' GPUs"
            draft.refuse(site, message, "Put it on a line of its own.")


def _remove_data_parallel(draft: Draft) -> None:
    for site in by_site(draft.trace.calls(DATA_PARALLEL)):
        assert isinstance(site.node, nodes.Call)
        callees = draft.trace.things.get(site.node.function, {})
        if any(hasattr(each, "members") for each in callees) or nodes.last_name(site.node) != "DataParallel":
            message = "This extends `DataParallel`, and gpulint cannot tell what would be lost without it"
            draft.refuse(site, message, "Use the plain model, or `nn.DataParallel` itself.")
        else:
            draft.script.replace(site.at(site.node.function), "@data_parallel")
    for site in by_site(draft.trace.calls("torch.nn.data_parallel")):
        assert isinstance(site.node, nodes.Call)
        if (ids := site.node.argument(2, "device_ids")) is not None:
            draft.script.apply("own_gpus", site.at(ids))
        else:
            draft.script.add_argument(site, "device_ids=@own_gpus(None)")
