"""Questions that several rules ask about where an event happened and who chose its device."""

import re
from enum import Enum, auto

from gpulint.analysis.classes import Class
from gpulint.analysis.environment import MASK_VARIABLE
from gpulint.analysis.events import Event, Form, Placement, Process
from gpulint.analysis.evidence import source_of
from gpulint.analysis.searching import occurs_in_code
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Frame
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Const, Happened, Instance, Items, Kind, Rank, Tensor, Wrap, bare, text_of
from gpulint.knowledge import conventions
from gpulint.knowledge.distributed import Parallel
from gpulint.syntax import nodes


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


def computes_on_arguments(frame: Frame) -> bool:
    handed = [each for each in frame.inputs.values() if each.holds_tensors]
    return bool(handed) and not any(each.moved or each.on_host for each in handed) and not is_data_pipeline(frame)


def is_data_pipeline(frame: Frame) -> bool:
    owner = frame.owner
    if owner is not None and (owner.defines("__getitem__") and not owner.is_module):
        return True
    names = (frame.namespace.module.path, owner.name if owner else "", frame.name)
    return any(conventions.DATA_PIPELINE.search(name) for name in names)


def in_lightning_step(frame: Frame) -> bool:
    return frame.in_model and frame.owner is not None and frame.owner.is_lightning


def origin_of(placement: Placement) -> Origin:
    named_by, spelled, frame = placement.named_by, placement.device.site, placement.frame
    if named_by is None or spelled is None or placement.form is Form.LEGACY_TYPE:
        return Origin.LITERAL
    if placement.device.marked(Trait.OPTION):
        return Origin.CONFIGURED
    if spelled.module is named_by.module and named_by.node.start <= spelled.node.start < named_by.node.end:
        return Origin.LITERAL
    around = nodes.enclosing_statements(spelled.module, spelled.node.start)
    if not around or isinstance(around[-1], nodes.FunctionDef):
        # A parameter's default, which counts only where a forward pass leaves the parameter out.
        is_helper = frame.function is not None and frame.function.node in around and frame.name != "forward"
        return Origin.SHARED if is_helper and frame.in_model and placement.device.sure else Origin.CONFIGURED
    function = frame.function
    if function is not None and function.node in around:
        is_default = isinstance(named_by.node, nodes.Name) and named_by.node.id in parameters_of(frame)
        return Origin.CONFIGURED if is_default else Origin.LITERAL
    root = (nodes.dotted(named_by.node) or "").partition(".")[0]
    if root == "self":
        owner = frame.owner
        is_own = owner is not None and any(cls.node in around for cls in owner.ancestry)
        is_default = any(isinstance(each, nodes.If) or " or " in spelled.module.source(each) for each in around[2:])
        return Origin.SHARED if is_own and not is_default else Origin.CONFIGURED
    is_global = not any(isinstance(each, (nodes.FunctionDef, nodes.ClassDef)) for each in around)
    return Origin.SHARED if root and is_global and not _is_local(frame, root) else Origin.CONFIGURED


def parameters_of(frame: Frame) -> list[str]:
    return [each.name for each in frame.function.node.parameters] if frame.function else []


def _is_local(frame: Frame | None, name: str) -> bool:
    while frame is not None and frame.function is not None:
        if name in frame.slots:
            return True
        frame = frame.function.closure
    return False


def replicates(wrap: Wrap | None) -> bool:
    """Whether copies of the model run on several GPUs."""
    if wrap is None or (wrap.context.fallback and wrap.kind is not Parallel.DATA):
        return False
    ids = wrap.call.get(1, "device_ids")
    return not (wrap.kind is Parallel.DATA and isinstance(ids, Items) and ids.exact and len(ids.items) < 2)


def data_parallel_replica(event: Event) -> Wrap | None:
    wrap = event.context.replica
    return wrap if wrap is not None and wrap.kind is Parallel.DATA and replicates(wrap) else None


def split_files(trace: Trace) -> set[str]:
    """The modules that spread their work over several GPUs on purpose."""
    seen: dict[str, set[object]] = {}
    for placement in trace.events(Placement):
        device = placement.device
        if device.kind is Kind.CUDA and device.index is not None and not isinstance(device.index, Rank):
            indices = seen.setdefault(placement.site.module.path, set())
            if isinstance(device.index, Const):
                indices.update((device.number, *_gpus_named_in(placement.frame.owner)))
            elif placement.context.loops and not device.index.marks and isinstance(bare_subject(placement), Instance):
                indices.update(("each", "its own"))
    return {path for path, indices in seen.items() if len(indices) > 1}


def _gpus_named_in(cls: Class | None) -> list[int]:
    """Also those that the trace has lost between two branches."""
    if cls is None or "cuda:" not in cls.text:
        return []
    texts = [each.value for each in nodes.walk(cls.node) if isinstance(each, nodes.Constant)]
    return [int(text[5:]) for text in texts if isinstance(text, str) and re.fullmatch(r"cuda:\d+", text)]


def bare_subject(placement: Placement) -> object:
    return bare(placement.subject) if placement.subject is not None else None


def call_path(frame: Frame, limit: int = 3) -> list[Site]:
    """The nearest calls that lead to a frame, outermost first."""
    sites = [each.call_site for each in frame.stack() if each.call_site and isinstance(each.call_site.node, nodes.Call)]
    return sites[:limit][::-1]


def is_test_code(site: Site) -> bool:
    return conventions.TEST_PATH.search(site.module.path) is not None


def has_own_mask(event: Event) -> bool:
    """Whether the process may see one GPU only, and another than its peers."""
    mask = event.process.get(Process.MASK)
    return isinstance(mask, Happened) and text_of(mask.detail) is None


def may_select_device(trace: Trace) -> bool:
    """Whether code that the trace has looked into can make a process's own GPU the current one."""
    return any(occurs_in_code(conventions.SELECTS_DEVICE, module.text) for module in trace.modules)


def mentions_mask(trace: Trace) -> bool:
    return any(MASK_VARIABLE in module.text for module in trace.modules)
