"""What a write holds, and so how much harm comes of several ranks making it."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.files import Saved
from gpulint.analysis.domain.events.frameworks import TrainerBuilt
from gpulint.analysis.domain.events.ranks import Exchanged, FrameworkGather
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Weights
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import contents_of
from gpulint.analysis.guesses import files, names
from gpulint.analysis.queries.trace import Trace, between
from gpulint.diagnostics import Severity
from gpulint.libraries import transformers
from gpulint.libraries.names import last_part
from gpulint.libraries.python import PICTURE_WRITERS
from gpulint.rules.support.reporting import NOTE, WARNING
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes

_WEIGHT_WRITERS = ("torch.save", "safetensors.torch.save_file", "safetensors.torch.save_model")


def severity_of(trace: Trace, saved: Saved) -> Severity:
    """A small file with the same bytes on every rank, such as the options, comes to no harm."""
    if saves_model(saved):
        return WARNING  # no error, since only some timings corrupt the file
    if last_part(saved.api) in PICTURE_WRITERS or saved.api == transformers.SAVER:
        return NOTE  # a sample or a plot, for people to look at, or a tokenizer's or a processor's settings
    if files.holds_settings(template_of(saved.path)):
        return NOTE
    is_own_data = saved.content is not None and bool(saved.content.marked(Trait.OWN_DATA))
    is_result = (
        saved.content is None and files.holds_results(names_around(saved)) and Milestone.TRAINED in saved.process
    )
    return WARNING if is_own_data or (is_result and not _has_gathered(trace, saved)) else NOTE


def saves_model(saved: Saved) -> bool:
    if saved.api == transformers.SAVER:
        name = nodes.last_name(saved.site.receiver)
        given = {each.name for each in getattr(saved.site.node, "keywords", ())}
        is_named_so = names.is_model(name) or names.is_pipeline(name)
        is_model = is_module(saved.subject) or is_named_so or not given.isdisjoint(transformers.WEIGHT_OPTIONS)
        return is_model and not names.is_preprocessor(name)
    node = saved.site.node
    if saved.api not in _WEIGHT_WRITERS or saved.content is None or not isinstance(node, nodes.Call):
        return False
    if _shows_weights(saved) or files.is_checkpoint_file(template_of(saved.path).rpartition("/")[2]):
        return True
    written = node.argument(0, "obj") or node
    is_settings = names.may_hold_settings(nodes.last_name(written))
    return not is_settings and files.is_checkpoint(uses_of(saved.site.at(written)).words)


def names_around(saved: Saved) -> list[str]:
    uses = uses_of(saved.site)
    return [*uses.words, *uses.strings, saved.frame.name]


def _shows_weights(saved: Saved) -> bool:
    """By more than a name."""
    written = saved.subject or saved.content
    parts = (written, *contents_of(written)) if written is not None else ()
    return (
        any(isinstance(each, Weights) or is_module(each) for each in parts)
        or "state_dict" in uses_of(saved.site).called
    )


def _has_gathered(trace: Trace, saved: Saved) -> bool:
    """The `Trainer` hands every rank all the predictions and scores."""
    if any(each.process is saved.process for each in trace.events(FrameworkGather)):
        return True
    return bool(trace.events(TrainerBuilt)) and any(
        each.process is saved.process and transformers.TRAINER_COLLECTIVES.get(name_at(each.site)) == "all_gather"
        for each in between(trace.events(Exchanged), -1, saved.serial)
    )
