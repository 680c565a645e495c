"""Whose `save_pretrained` a call runs. That of transformers' newer releases picks one writer itself."""

from gpulint.analysis.domain.events.files import Saved
from gpulint.analysis.domain.events.frameworks import TrainerBuilt
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.values import Value, options_of
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.conditions import chooses_adapter
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries import transformers
from gpulint.rules.ranks.files.contents import saves_model
from gpulint.rules.support import pins
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.scopes import qualified_name, scope_of, uses_in, uses_of
from gpulint.syntax import nodes


def saves_on_every_rank(trace: Trace, saved: Saved) -> bool:
    packages = trace.uses.packages
    if "transformers" not in packages and not packages.isdisjoint(transformers.SAVE_ON_EVERY_RANK):
        return True
    if pins.excludes(trace, saved.site, ["transformers"], transformers.SAVES_ON_ONE_RANK_SINCE):
        return True
    return saves_model(saved) and (_is_other_library(trace, saved) or trace.once(_needs_older_release))


def _is_other_library(trace: Trace, saved: Saved) -> bool:
    """The receiver is one of their models or pipelines, or the program's model gets an adapter."""
    site = saved.site
    if _extends_other_library(saved.subject):
        return True
    if "diffusers" in trace.uses.packages and names.is_pipeline(nodes.last_name(site.receiver)):
        return True
    if any(chooses_adapter(uses_of(each.site)) and not each.holds for each in saved.context.conditions()):
        return False
    variables = (each for each in nodes.walk(site.receiver or site.node) if isinstance(each, nodes.Name))
    given = (value for each in variables for value in values_of(site.at(each)) if isinstance(value, nodes.Call))
    makers = {qualified_name(site.at(each)) for each in given}
    if any(each.partition(".")[0] in transformers.SAVE_ON_EVERY_RANK and _makes_model(each) for each in makers):
        return True
    if "merge_and_unload" in uses_in(site.module).called:
        return False
    is_plain = any(each.startswith("transformers.") for each in makers)
    return nodes.last_name(site.receiver) == "model" and not is_plain and transformers.ADAPTER_MAKER in trace.uses.calls


def _extends_other_library(subject: Value | None) -> bool:
    models = options_of(bare(subject)) if subject is not None else ()
    bases = (base for each in models if isinstance(each, Instance) and each.cls for base in each.cls.library_bases)
    return any(each.partition(".")[0] in transformers.SAVE_ON_EVERY_RANK for each in bases)


def _makes_model(call: str) -> bool:
    return call == transformers.ADAPTER_MAKER or call.rpartition(".")[2].startswith("from_")


def _needs_older_release(trace: Trace) -> bool:
    """The program uses something that the newer ones lack."""
    imported = scope_of(trace.module).aliases.values()
    if any(f"{each}.".startswith(f"{gone}.") for each in imported for gone in transformers.REMOVED_BY_5):
        return True
    return any(
        isinstance(each.site.node, nodes.Call)
        and each.site.node.keyword(transformers.TRAINER_ARGUMENT_REMOVED_BY_5) is not None
        and qualified_name(each.site) in transformers.TRAINERS
        and qualified_name(each.site).startswith("transformers.")
        for each in trace.events(TrainerBuilt)
    )
