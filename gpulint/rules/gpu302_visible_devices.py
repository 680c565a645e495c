"""`CUDA_VISIBLE_DEVICES` is set too late, or to something that CUDA cannot read."""

import re

from gpulint.analysis.events import MaskSet, Process
from gpulint.analysis.sites import Site
from gpulint.analysis.strings import template_of
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Const, Items, Number, Thing, is_none
from gpulint.codemod import expressions, statements
from gpulint.diagnostics import Fix
from gpulint.rules import masks
from gpulint.rules.reporting import ERROR, Report, Results, fix
from gpulint.syntax import nodes

_FORMAT = 'Write the indices with commas between them, as in "0,1"'
_DELIBERATELY_NONE = re.compile(r"none|no|cpu|void|nodevfiles", re.IGNORECASE)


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
            started = mask.cuda_started.site
            yield Report(
                ERROR,
                site,
                f"`CUDA_VISIBLE_DEVICES` is set after {started.quote} has started CUDA, so it is ignored",
                "Set the mask before anything asks CUDA about its devices, or in the shell",
                [(started, "CUDA starts here")],
                _move_up(mask, started),
            )


def _may_be_text(mask: MaskSet) -> bool:
    """An option's default says nothing about what the command line gives."""
    return bool(mask.value.marked(Trait.OPTION_TEXT))


def _is_malformed(text: str, is_template: bool) -> bool:
    if is_template:
        return text.startswith(("[", "(", "cuda"))
    return "{}" not in text and masks.visible_gpus(text) is None and not _DELIBERATELY_NONE.fullmatch(text)


def _is_for_others(mask: MaskSet, text: str) -> bool:
    """A late mask still reaches child processes and other libraries."""
    if Process.STARTED_CHILD in mask.process or mask.context.fallback:
        return True
    if text in ("", "-1") and getattr(mask.value, "sure", False):
        return True
    function = mask.frame.function
    around = mask.site.module.source(function.node) if function else mask.site.module.text
    return re.search(r"subprocess|Popen|Process\(|spawn|vllm|ray\.|tensorflow", around) is not None


def _repair(mask: MaskSet, text: str) -> Fix | None:
    module, node = mask.value_site
    numbers = list(dict.fromkeys(re.findall(r"\d+", text)))
    if isinstance(node, (nodes.Constant, nodes.Display)) and numbers and "-" not in text and "{}" not in text:
        # A malformed string runs today, on the CPU or on fewer GPUs; anything else can only raise.
        raises = not isinstance(getattr(node, "value", None), str)
        return fix(f'write "{",".join(numbers)}"', expressions.requote(module, node, ",".join(numbers)), safe=raises)
    if isinstance(node, nodes.Call) and nodes.dotted(node.function) == "str" and text.startswith("["):
        code = f'",".join(map(str, {module.source(node.arguments[0])}))'
        return fix("join the indices with commas", expressions.replace_with(module, node, code), safe=False)
    if isinstance(mask.value, (Const, Number)) and not isinstance(getattr(mask.value, "value", None), str):
        return fix("convert it to a string", expressions.wrap_in_call(module, node, "str"), safe=True)
    return None


def _move_up(mask: MaskSet, started: Site) -> Fix | None:
    module, statement = mask.site
    if started.module is not module or not isinstance(statement, nodes.Assign):
        return None
    *outer, _ = nodes.enclosing_statements(module, statement.start)
    around_start = nodes.enclosing_statements(module, started.node.start)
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
    if needed & set(
        re.findall(
            r"\w+", "".join(re.findall(r"^.*?(?:=|import .*)", module.text[target.start : statement.start], re.M))
        )
    ):
        return None
    edits = statements.move_before(module, statement, target)
    return fix("set the mask first", *edits, safe=False) if edits else None
