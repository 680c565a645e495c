"""`CUDA_VISIBLE_DEVICES` is set too late, or to something that CUDA cannot read."""

import re

from gpulint.analysis.domain.events import (
    CurrentDeviceUsed,
    Fitted,
    GpuChosen,
    GroupStarted,
    MaskSet,
    Milestone,
    Wrapped,
)
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Items, Number, Thing, is_none
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions, statements
from gpulint.libraries.others import MASK_READERS
from gpulint.libraries.words import words
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support import masks
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Report, Results, fix, unproved
from gpulint.semantic.scopes import names_bound_in, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_FORMAT = 'Write the indices with commas between them, as in "0,1"'
_SET_FIRST = "Set the mask before anything asks CUDA about its devices, or in the shell"
_REDUNDANT = "Remove it: the same option picks the GPU by its index, which a mask in force would renumber"
_DELIBERATELY_NONE = words("none no cpu void nodevfiles")


def check(trace: Trace) -> Results:
    for mask in trace.events(MaskSet):
        value, site, quote = mask.value, mask.site, mask.value_site.quote
        text = template_of(value)
        if isinstance(value, (Items, Number)) or (isinstance(value, Const) and not isinstance(value.value, str)):
            if not is_none(value) and not _may_be_text(mask):
                yield Report(
                    ERROR,
                    site,
                    f"{quote} is not a string, so setting the mask raises TypeError",
                    _FORMAT if isinstance(value, Items) else "Convert it with `str(...)`",
                    fix=_repair(mask, text),
                )
        elif _is_malformed(text, isinstance(value, Thing)):
            shown = f'"{text}"' if "{}" not in text else f'of the form "{text.replace("{}", "...")}"'
            message = f"{quote} makes a mask {shown}, which CUDA cannot read, so GPUs disappear"
            yield Report(ERROR, site, message, _FORMAT, fix=_repair(mask, text))
        elif mask.cuda_started is not None and not _is_for_others(mask, text):
            started, shared = mask.cuda_started.site, set(mask.context.conditions())
            is_certain = all(each in shared or each.left_behind for each in mask.cuda_started.route.conditions())
            is_redundant = _picks_same_gpus_by_index(trace, mask)
            yield Report(
                NOTE if is_redundant or _changes_nothing(trace, mask, text) else ERROR if is_certain else WARNING,
                site,
                f"`CUDA_VISIBLE_DEVICES` is set after {started.quote} has started CUDA, so it is ignored",
                _REDUNDANT if is_redundant else _SET_FIRST,
                [(started, "CUDA starts here")],
                None if is_redundant else _move_up(mask, started),
            )


def _may_be_text(mask: MaskSet) -> bool:
    """An option's default says nothing about what the command line gives."""
    return bool(mask.value.marked(Trait.OPTION_TEXT))


def _is_malformed(text: str, is_template: bool) -> bool:
    if is_template:
        return text.startswith(("[", "(", "cuda"))
    return "{}" not in text and masks.visible_gpus(text) is None and text.lower() not in _DELIBERATELY_NONE


def _is_for_others(mask: MaskSet, text: str) -> bool:
    """A late mask still reaches child processes and other libraries."""
    if Milestone.STARTED_CHILD in mask.process or mask.context.fallback:
        return True
    if text in ("", "-1") and mask.value.sure:
        return True
    function = mask.frame.function
    uses = function.uses if function else uses_in(mask.site.module)
    return not uses.words.isdisjoint(MASK_READERS | {"Popen", "Process", "spawn"}) or not uses.packages.isdisjoint(
        MASK_READERS
    )


def _changes_nothing(trace: Trace, mask: MaskSet, text: str) -> bool:
    """A program that only uses the first GPU gets GPU 0 with such a mask and without it."""
    starts_at_zero = mask.value.sure and (masks.visible_gpus(text) or [])[:1] == ["0"]
    spreads = bool(trace.events(Wrapped)) or bool(trace.events(Fitted)) or bool(trace.events(GroupStarted))
    return starts_at_zero and not spreads and trace.uses.words.isdisjoint(("device_count", "device_map"))


def _picks_same_gpus_by_index(trace: Trace, mask: MaskSet) -> bool:
    """The option behind the mask also names the GPU, and nothing falls back on the first or on all of them."""
    if not any(masks.shared_options(mask.value, each.device) for each in trace.events(GpuChosen)):
        return False
    if Milestone.DEVICE_SELECTED not in mask.process and any(
        each.process is mask.process for each in trace.events(CurrentDeviceUsed)
    ):
        return False
    return not any(is_none(each.wrap.call.get(1, "device_ids")) for each in trace.events(Wrapped))


def _repair(mask: MaskSet, text: str) -> Proposal | None:
    module, node = mask.value_site
    numbers = list(dict.fromkeys(re.findall(r"\d+", text)))
    if isinstance(node, (nodes.Constant, nodes.Display)) and numbers and "-" not in text and "{}" not in text:
        # A malformed string runs today, on the CPU or on fewer GPUs; anything else can only raise.
        raises = not isinstance(getattr(node, "value", None), str)
        return fix(
            f'write "{",".join(numbers)}"',
            expressions.requote(module, node, ",".join(numbers)),
            needs=[Precondition("the program is meant to use these GPUs", raises)],
        )
    if isinstance(node, nodes.Call) and nodes.dotted(node.function) == "str" and text.startswith("["):
        code = f'",".join(map(str, {mask.site.at(node.arguments[0]).code}))'
        return fix(
            "join the indices with commas",
            expressions.replace_with(module, node, code),
            needs=unproved("the program is meant to use these GPUs"),
        )
    if isinstance(mask.value, (Const, Number)) and not isinstance(getattr(mask.value, "value", None), str):
        return fix("convert it to a string", expressions.wrap_in_call(module, node, "str"), needs=())
    return None


def _move_up(mask: MaskSet, started: Site) -> Proposal | None:
    module, statement = mask.site
    if started.module is not module or not isinstance(statement, nodes.Assign):
        return None
    *outer, _ = nodes.enclosing_blocks(module, statement.start)
    around_start = nodes.enclosing_blocks(module, started.node.start)
    if around_start[: len(outer)] != outer or len(around_start) <= len(outer):
        return None
    target = around_start[len(outer)]
    if isinstance(target, (nodes.FunctionDef, nodes.ClassDef)) or (
        outer
        and isinstance(outer[-1], (nodes.If, nodes.Try))
        and not (target in outer[-1].body and statement in outer[-1].body)
    ):
        return None
    needed = {each.id for each in nodes.walk(statement) if isinstance(each, nodes.Name)}
    between = nodes.statements_in_scope(
        outer[-1].body if outer and isinstance(outer[-1], nodes.Compound) else module.body
    )
    passed = [each for each in between if target.start <= each.start < statement.start]
    if needed & names_bound_in(passed):
        return None
    edits = statements.move_before(module, statement, target)
    return fix("set the mask first", *edits, needs=unproved("the mask is meant to take effect")) if edits else None
