"""`CUDA_VISIBLE_DEVICES` is set too late, or to something that CUDA cannot read."""

import re

from gpulint.analysis.domain.events.devices import MaskSet
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Const,
    Items,
    Number,
    Rank,
    Thing,
    Value,
    integer_of,
    is_none,
    is_unknown,
    text_of,
)
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions, statements
from gpulint.libraries.torch.cuda import MASK_VARIABLE
from gpulint.libraries.words import words
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.selection.late_masks import (
    changes_nothing,
    is_for_others,
    is_put_back,
    is_set_by_launches,
    lists_gpus_of_ranks,
    picks_same_gpus_by_index,
    repeats_earlier,
)
from gpulint.rules.selection.notebook_cells import cells_apart, starts_afresh
from gpulint.rules.support import masks
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Report, Results, as_note, fix, unproved
from gpulint.semantic.everywhere.patching import is_as_parsed, may_be_patched
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Launched
from gpulint.semantic.scopes import names_bound_in, scope_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_FORMAT = 'Write the indices with commas between them, as in "0,1"'
_SET_FIRST = "Set the mask before anything asks CUDA about its devices, or in the shell"
_REDUNDANT = "Remove it: the program picks the same GPU by its index, which a mask in force would renumber"
_MEANT = "the program is meant to use these GPUs"
_FIRST_IS_READ = re.compile(r"\d+[^\d,]")
"""CUDA reads the first index up to the stray character, which leaves a GPU to run on."""
_DELIBERATELY_NONE = words("none no cpu void nodevfiles")


def check(trace: Trace) -> Results:
    for mask in trace.events(MaskSet):
        value, site, quote = mask.value, mask.site, mask.value_site.quote
        text = template_of(value)
        if not isinstance(value, Items) and not (is_unknown(value) and mask.frame.is_entry):
            yield Fact(_gets_text(mask))
        if isinstance(value, (Items, Number)) or (isinstance(value, Const) and not isinstance(value.value, str)):
            if not is_none(value) and not _may_be_text(mask):
                yield Report(
                    ERROR,
                    site,
                    f"{quote} is not a string, so setting the mask raises TypeError",
                    _FORMAT if isinstance(value, Items) else "Convert it with `str(...)`",
                    fix=_repair(trace, mask, text),
                    reached_by=[mask.context],
                    always_fails=True,
                )
        elif _is_malformed(text, isinstance(value, Thing)):
            shown = f'"{text}"' if "{}" not in text else f'of the form "{text.replace("{}", "...")}"'
            message = f"{quote} makes a mask {shown}, which CUDA cannot read, so GPUs disappear"
            repair, severity = _repair(trace, mask, text), WARNING if _FIRST_IS_READ.match(text) else ERROR
            yield Report(severity, site, message, _FORMAT, fix=repair, reached_by=[mask.context], always_fails=True)
        elif mask.cuda_started is not None and not is_for_others(mask, text):
            if is_put_back(mask) or repeats_earlier(trace, mask):
                continue
            started, shared = mask.cuda_started.site, set(mask.context.conditions())
            is_certain = all(each in shared or each.left_behind for each in mask.cuda_started.route.conditions())
            is_stray = bool(trace.project.offered.launched_folders) and trace.launched == Launched()
            apart = cells_apart(trace, mask, started)
            is_restarted = bool(apart) and starts_afresh(trace.module, apart)
            is_certain &= not is_stray and not apart
            is_redundant = picks_same_gpus_by_index(trace, mask)
            report = Report(
                NOTE if is_redundant or changes_nothing(trace, mask, text) else ERROR if is_certain else WARNING,
                site,
                f"`CUDA_VISIBLE_DEVICES` is set after {started.quote} has started CUDA, so it is ignored",
                _REDUNDANT if is_redundant else _SET_FIRST,
                [(started, "CUDA starts here")],
                None if is_redundant or is_restarted else _move_up(mask, started),
                reached_by=[mask.context],
            )
            doubt = None if report.severity is NOTE else _doubt(trace, mask, text, is_restarted)
            yield as_note(report, doubt) if doubt else report


def _doubt(trace: Trace, mask: MaskSet, text: str, is_restarted: bool) -> str | None:
    if is_set_by_launches(trace, text):
        return "each script that starts the program chooses its GPUs"
    if lists_gpus_of_ranks(mask):
        return "it lists the GPUs from 0 up to the number of ranks, which they get without it"
    if is_restarted:
        return "the notebook seems to start afresh here, in a new kernel"
    return None


def _may_be_text(mask: MaskSet) -> bool:
    """An option's default says nothing about what the command line gives."""
    return bool(mask.value.marked(Trait.OPTION_TEXT))


def _is_malformed(text: str, is_template: bool) -> bool:
    if is_template:
        return text.startswith(("[", "(", "cuda"))
    return "{}" not in text and masks.visible_gpus(text) is None and text.lower() not in _DELIBERATELY_NONE


def _repair(trace: Trace, mask: MaskSet, text: str) -> Proposal | None:
    """Only the assigned expression changes, so an option or constant that it reads stays as it is."""
    if not _assigns_only_the_mask(mask):
        return None
    (module, node), value = mask.value_site, mask.value
    unhandled = Precondition("no handler relies on the failure", not mask.context.catches(TypeError))
    items = node.items if isinstance(node, nodes.Display) else [node]
    if all(isinstance(each, nodes.Constant) and type(each.value) in (int, str) for each in items):
        gpus = ",".join(dict.fromkeys(re.findall(r"\d+", text)))
        # A malformed string runs today, on the CPU or on fewer GPUs; anything else can only raise.
        needs = [unhandled] if text_of(value) is None else unproved(_MEANT)
        edit = expressions.requote(module, node, gpus) if gpus and "-" not in text else None
        return fix(f'write "{gpus}"', edit, needs=needs)
    if isinstance(node, nodes.Call) and nodes.dotted(node.function) == "str" and text.startswith("["):
        return _join(mask, node.arguments[0], unproved(_MEANT))
    if isinstance(value, Items):
        needs = [
            Precondition("it is never a string", unless=() if isinstance(node, nodes.Display) else (_gets_text(mask),)),
            Precondition("each item is a GPU's index", all(map(_is_index, value.items))),
            unhandled,
        ]
        if _is_never_text(trace, mask.value_site):
            return _join(mask, node, needs)
        if nodes.dotted(node) is not None and _is_builtin(module, "isinstance"):
            return _join(mask, node, needs, keeps_text=True)
        return _join(mask, node, [*needs, *unproved("it is never a string")])
    if (isinstance(value, Number) or integer_of(value) is not None) and _is_builtin(module, "str"):
        return fix("convert it to a string", expressions.wrap_in_call(module, node, "str"), needs=[unhandled])
    return None


def _is_never_text(trace: Trace, value: Site) -> bool:
    """The analysis keeps a list's type through writes that it cannot follow, such as `vars(args).update(...)`."""
    module, node = value
    if not isinstance(node, nodes.Name):
        return _makes_list(node) or is_as_parsed(trace.project, value)
    given = values_of(value)
    return bool(given) and all(map(_makes_list, given)) and not may_be_patched(trace.project, node.id, module)


def _makes_list(node: nodes.Node | None) -> bool:
    if isinstance(node, nodes.Call):
        return nodes.dotted(node.function) in ("list", "tuple", "sorted", "range") or nodes.last_name(node) == "split"
    return isinstance(node, (nodes.Display, nodes.Comprehension))


def _gets_text(mask: MaskSet) -> str:
    """Some caller gives this line what may be a string."""
    return f"sets the mask to text:{mask.site.key}"


def _assigns_only_the_mask(mask: MaskSet) -> bool:
    node = mask.site.node
    if isinstance(node, nodes.Assign):
        return len(node.targets) == 1 and nodes.last_name(node.targets[0]) == MASK_VARIABLE
    return isinstance(node, nodes.Call) and len(node.arguments) == 2


def _is_index(item: Value) -> bool:
    if isinstance(item, Const):
        return str(item.value).isdecimal()
    return isinstance(item, (Number, Rank)) or (is_unknown(item) and bool(item.marked(Trait.OPTION)))


def _is_builtin(module: nodes.Module, name: str) -> bool:
    found = occurrences_in(module)
    is_parameter = any(isinstance(each, nodes.Parameter) and each.name == name for each in found.parents)
    return not (is_parameter or name in scope_of(module).binders or any(map(found.assignment_to, found.names(name))))


def _join(mask: MaskSet, indices: nodes.Node, needs: list[Precondition], keeps_text: bool = False) -> Proposal | None:
    module, listed = mask.site.module, mask.site.at(indices)
    if not _is_builtin(module, "map") or not _is_builtin(module, "str"):
        return None
    is_tuple = isinstance(indices, nodes.Display) and indices.kind == "tuple"
    code = f"[{listed.code}]" if is_tuple else f"{listed.code}"
    guard = f"{code} if isinstance({code}, str) else " if keeps_text else ""
    edit = expressions.replace_with(*mask.value_site, f'{guard}",".join(map(str, {code}))')
    return fix("join the indices with commas", edit, needs=needs)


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
    needs = [*unproved("the mask is meant to take effect"), *unproved("the program counts its GPUs from 0")]
    return fix("set the mask first", *edits, needs=needs) if edits else None
