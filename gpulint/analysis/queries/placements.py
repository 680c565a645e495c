"""Questions that several rules ask about where an event happened and who chose its device."""

from enum import Enum, auto

from gpulint.analysis.domain.events.devices import Form, Placement
from gpulint.analysis.domain.evidence import source_of
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Instance, Tensor, Wrapper, bare
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Kind, Rank, Thing, Value
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.data import prepares_data
from gpulint.analysis.queries.tensors import is_on_compute_device
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.tensors import DRAWS
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Origin(Enum):
    LITERAL = auto()
    """Written in the function that uses it."""
    SHARED = auto()
    """A global, or a constant that the class stores for itself."""
    CONFIGURED = auto()
    """A caller or an option chose it."""


def is_hard_coded(placement: Placement) -> bool:
    device = placement.device
    return device.kind is Kind.CUDA and (device.index is None or device.number is not None)


def has_chosen_type(placement: Placement) -> bool:
    """A tensor type that is kept in a variable may be a CPU one."""
    is_legacy = placement.form in (Form.LEGACY_CONSTRUCTOR, Form.LEGACY_TYPE)
    return is_legacy and not qualified_name(placement.named_by or placement.site).startswith("torch.cuda.")


def moves_prepared(placement: Placement) -> bool:
    """Whether a framework has already placed what it moves."""
    subject = placement.subject
    if isinstance(subject, Wrapper):
        return subject.wrap.strategy.by_framework
    return subject is not None and bool(subject.marked(Trait.PREPARED))


def is_model_code(placement: Placement) -> bool:
    """In a forward pass or a module's constructor, or making a tensor to go with its weights or with arguments."""
    frame = placement.frame
    if frame.in_model or frame.builds_module:
        return True
    subject = placement.subject
    if subject is not None and (not isinstance(subject, Tensor) or source_of(subject) is not None):
        return False
    is_method = frame.receiver is not None and frame.receiver.is_module and not is_data_pipeline(frame)
    return computes_on_arguments(frame) or (is_method and not any(each.moved for each in frame.inputs.values()))


def is_module_code(frame: Frame | None) -> bool:
    return frame is not None and (frame.in_model or (frame.receiver is not None and frame.receiver.is_module))


def computes_on_arguments(frame: Frame) -> bool:
    handed = [each for each in frame.inputs.values() if each.holds_tensors]
    return bool(handed) and not any(each.moved or each.on_host for each in handed) and not is_data_pipeline(frame)


def is_data_pipeline(frame: Frame) -> bool:
    owner = frame.owner
    if owner is not None and (owner.defines("__getitem__") and not owner.is_module):
        return True
    spelled = (frame.namespace.module.path, owner.name if owner else "", frame.name)
    return any(map(prepares_data, spelled))


def in_lightning_step(frame: Frame) -> bool:
    return frame.in_model and frame.owner is not None and frame.owner.is_lightning


def origin_of(placement: Placement) -> Origin:
    named_by, spelled, frame = placement.named_by, placement.device.site, placement.frame
    if placement.device.kind is Kind.ELSEWHERE:
        return Origin.CONFIGURED
    if named_by is None or spelled is None or placement.form is Form.LEGACY_TYPE:
        return Origin.LITERAL
    if placement.device.marked(Trait.OPTION):
        return Origin.CONFIGURED
    if _is_chosen_by_builder(spelled):
        return Origin.CONFIGURED
    if named_by.holds(spelled):
        return Origin.LITERAL
    around = nodes.enclosing_blocks(spelled.module, spelled.node.start)
    if not around or isinstance(around[-1], nodes.FunctionDef):
        # A parameter's default, which counts only where a module's own code leaves the parameter out.
        is_helper = frame.function is not None and frame.function.node in around and frame.name != "forward"
        is_own = frame.in_model or (
            placement.device.index is None and frame.name != "__init__" and is_module_code(frame.caller)
        )
        return Origin.SHARED if is_helper and is_own and placement.device.sure else Origin.CONFIGURED
    function = frame.function
    if function is not None and function.node in around:
        is_default = isinstance(named_by.node, nodes.Name) and named_by.node.id in parameters_of(frame)
        return Origin.CONFIGURED if is_default else Origin.LITERAL
    root = (nodes.dotted(named_by.node) or "").partition(".")[0]
    if root == "self":
        owner = frame.owner
        is_own = owner is not None and any(cls.node in around for cls in owner.ancestry)
        is_default = any(isinstance(each, nodes.If) for each in around[2:]) or _has_alternative(around[-1])
        return Origin.SHARED if is_own and not is_default else Origin.CONFIGURED
    is_global = not any(isinstance(each, (nodes.FunctionDef, nodes.ClassDef)) for each in around)
    return Origin.SHARED if root and is_global and not _is_local(frame, root) else Origin.CONFIGURED


def _has_alternative(statement: nodes.Stmt) -> bool:
    return any(isinstance(each, nodes.Logical) and each.operator == "or" for each in nodes.walk(statement))


def _is_chosen_by_builder(spelled: Site) -> bool:
    """As `f"cuda:{index}"` is, for a parameter of the constructor."""
    function = spelled.function
    if function is None or function.name != "__init__" or type(spelled.node) is nodes.Constant:
        return False
    given = {each.name for each in function.parameters[1:]}
    parts = spelled.node.arguments if type(spelled.node) is nodes.Call else [spelled.node]
    return any(type(each) is nodes.Name and each.id in given for part in parts for each in nodes.walk(part))


def parameters_of(frame: Frame) -> list[str]:
    return [each.name for each in frame.function.node.parameters] if frame.function else []


def _is_local(frame: Frame | None, name: str) -> bool:
    while frame is not None and frame.function is not None:
        if name in frame.slots:
            return True
        frame = frame.function.closure
    return False


def split_files(trace: Trace) -> set[str]:
    """The modules that spread their work over several GPUs on purpose."""
    seen: dict[str, set[object]] = {}
    for placement in trace.events(Placement):
        device = placement.device
        if device.kind is Kind.CUDA and device.index is not None and not isinstance(device.index, Rank):
            indices = seen.setdefault(placement.site.module.path, set())
            if isinstance(device.index, Const):
                indices.update((device.number, *_gpus_named_in(placement.frame.owner)))
            elif (
                placement.context.loops
                and not device.index.marks
                and isinstance(bare(placement.subject or Thing()), Instance)
            ):
                indices.update(("each", "its own"))
    return {path for path, indices in seen.items() if len(indices) > 1}


def _gpus_named_in(cls: Class | None) -> list[int]:
    """Also those that the trace has lost between two branches."""
    strings = uses_of(cls.site).strings if cls is not None else ()
    return [int(each[5:]) for each in strings if each.startswith("cuda:") and each[5:].isdecimal()]


def call_path(frame: Frame, limit: int = 3) -> list[Site]:
    """The nearest calls that lead to a frame, outermost first."""
    sites = [each.call_site for each in frame.stack() if each.call_site and isinstance(each.call_site.node, nodes.Call)]
    return sites[:limit][::-1]


def is_only_with_cuda(placement: Placement) -> bool:
    """Whether a test, or the device's own definition, keeps a run on the CPU away from it."""
    tests = (each for each in placement.context.conditions() if not each.by_raising)
    return not placement.device.sure or any(names.is_about_cuda(uses_of(each.site)) for each in tests)


def is_only_met(made: Placement, moved_after: nodes.Node | None = None) -> bool:
    """Whether a CPU tensor is needed there by nothing that could run before it crashed against a GPU one.

    `moved_after` is the call around it that a fix leaves on the CPU too.
    """
    if made.needed_on_host or any(map(_may_be_on_cpu, made.meets)):
        return False
    if always_met(made):
        return True
    function, statement = made.frame.function, made.site.statement
    targets = statement.targets if isinstance(statement, nodes.Assign) else []
    if function is None or not all(isinstance(each, nodes.Name) for each in targets):
        return False
    outer = occurrences_in(statement).ancestors(moved_after or made.site.node)
    if any(isinstance(each, nodes.Call) and nodes.last_name(each) in DRAWS for each in outer):
        return False  # it would draw from another random stream
    uses = [
        use for each in targets for use in occurrences_in(function.node).names(nodes.last_name(each)) if use is not each
    ]
    return bool(uses) and all(any(site.holds(made.site.at(use)) for site, *_ in made.met_at) for use in uses)


def _may_be_on_cpu(partner: Value) -> bool:
    device = partner.device
    if device is None or isinstance(partner, Instance):
        return False
    return device.kind is Kind.CPU or (device.is_handed and not is_on_compute_device(partner))


def always_met(made: Placement) -> list[Value]:
    """What the tensor meets on every path that goes on from where it is placed."""
    holding = set(made.context.conditions())
    return [
        other
        for _, context, other in made.met_at
        if all(test in holding or test.by_raising for test in context.conditions())
    ]
