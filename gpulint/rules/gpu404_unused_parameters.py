"""Under DDP, a trainable layer takes no part in the forward pass."""

import re

from gpulint.analysis.classes import Class
from gpulint.analysis.events import Fitted, Wrapped
from gpulint.analysis.searching import occurs
from gpulint.analysis.sites import Site
from gpulint.analysis.trace import Trace
from gpulint.analysis.values import Const, Instance, Tensor, Value, Wrap, options_of
from gpulint.knowledge import frameworks, layers
from gpulint.knowledge.distributed import Parallel
from gpulint.rules import pins
from gpulint.rules.reporting import ERROR, Report, Results
from gpulint.syntax import nodes

_INDIRECT_USE = re.compile(
    r"getattr\(self|self\.(named_)?(children|modules)\(\)(?!:\n\s+if isinstance)|self\._modules"
    r"|\(self[,)](?!.*__init__)"
)
_FREEZES = re.compile(r"requires_grad\b *= *[^T ]|requires_grad_\(|freeze|_ddp_params_and_buffers_to_ignore")


def check(trace: Trace) -> Results:
    for wrapped in trace.events(Wrapped):
        if _needs_every_gradient(trace, wrapped.wrap):
            yield from _unused_layers(trace, wrapped.site, wrapped.modules)
    for fitted in trace.events(Fitted):
        if not pins.excludes(trace, pins.LIGHTNING, "2.0"):  # before, DDP looked for unused ones
            yield from _unused_layers(trace, fitted.site, fitted.modules)


def _needs_every_gradient(trace: Trace, wrap: Wrap) -> bool:
    if wrap.call.open or wrap.cls or len(options_of(wrap.inner)) > 1:
        return False
    if not any(".backward(" in module.text for module in trace.modules):
        return False
    if wrap.kind is Parallel.ACCELERATE:
        return not any("find_unused_parameters" in module.text for module in trace.modules)
    flags = [wrap.call.keywords.get(name) for name in ("find_unused_parameters", "static_graph")]
    return wrap.kind is Parallel.DDP and all(
        each is None or (isinstance(each, Const) and each.sure and not each.value) for each in flags
    )


def _unused_layers(trace: Trace, wrapped_at: Site, modules: list[Instance]) -> Results:
    if any(occurs(_FREEZES, module.text) for module in trace.modules):
        return
    for module in modules:
        if module.cls is None or module.generic or not _is_plain(module.cls):
            continue
        for name, site in module.assigned.items():
            if _is_trainable(module.fields.get(name)) and _is_unused(trace, module.cls, name, site):
                yield Report(
                    ERROR,
                    site,
                    f"training never uses {site.quote}, so it gets no gradient and DDP crashes on the second step",
                    "Remove the layer or freeze it; `find_unused_parameters=True` also works, but slows every step",
                    [(wrapped_at, "wrapped here")],
                )


def _is_plain(cls: Class) -> bool:
    """Whether the class's own text shows every use of its layers."""
    entry = "training_step" if cls.is_lightning else "forward"
    is_direct = cls.library_bases <= {"torch.nn.Module", frameworks.LIGHTNING_MODULE} and cls.defines(entry)
    text = re.sub(r"def \w+\(self|super\(\w+, self\)", "", cls.text)
    return is_direct and not _INDIRECT_USE.search(text) and not _FREEZES.search(text)


def _is_trainable(value: Value | None) -> bool:
    if isinstance(value, Instance) and value.built_with is not None:
        if any("affine" in name for name in value.built_with.keywords):
            return False
        return value.layer in layers.TRAINABLE or any(map(_is_trainable, value.children))
    return isinstance(value, Tensor) and value.trainable


def _is_unused(trace: Trace, cls: Class, name: str, site: Site) -> bool:
    around = nodes.enclosing_statements(site.module, site.node.start)
    if len(around) < 2 or not isinstance(around[-2], nodes.FunctionDef) or len(getattr(around[-1], "targets", ())) != 1:
        return False
    if not isinstance(getattr(around[-1], "value", None), nodes.Call):
        return False  # an alias of a layer that may be used under its other name
    methods: dict[str, str] = {}
    for method in cls.methods():
        assert isinstance(method.node, nodes.FunctionDef)
        overriding = methods.get(method.node.name)
        if overriding is None or "super(" in overriding or f".{method.node.name}(self" in overriding:
            methods[method.node.name] = (overriding or "") + method.text
    reached, pending = set(), ["forward", "training_step", "__call__", "__init__"]
    while pending:
        if (current := pending.pop()) not in reached and current in methods:
            reached.add(current)
            pending += re.findall(r"self\.(\w+)", methods[current])
    use = re.compile(rf"\.{name}\b")
    inside = sum(len(use.findall(methods[each])) for each in reached)
    total = sum(len(use.findall(text)) for text in methods.values())
    elsewhere = sum(len(re.findall(rf"(?<!self)\.{name}\b", module.text)) for module in trace.modules)
    calls_other_method = any(
        re.search(rf"(?<!self)\.{method}\(", module.text) and module is not trace.module
        for method, text in methods.items()
        if total > inside and method not in reached and use.search(text)
        for module in trace.modules
    )
    return inside == 1 and not elsewhere and not calls_other_method
