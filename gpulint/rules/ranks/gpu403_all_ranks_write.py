"""Several processes write one file."""

from gpulint.analysis.domain.events import Milestone, Saved, Wrapped
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Weights
from gpulint.analysis.domain.strings import is_text, template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Const, Happened, Likely, RankTest, contents_of
from gpulint.analysis.guesses import files, names
from gpulint.analysis.guesses.conditions import may_choose_parallelism, may_single_out_a_rank
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.placements import is_data_pipeline
from gpulint.analysis.queries.processes import Ranks
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Severity
from gpulint.libraries import transformers
from gpulint.libraries.python import PATH_TESTS
from gpulint.libraries.torch.distributed import RankScope
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Report, Results, calls_to
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_WEIGHT_WRITERS = ("torch.save", "safetensors.torch.save_file")


def check(trace: Trace) -> Results:
    ranks = Ranks(trace)
    for saved in trace.events(Saved):
        site, guard = saved.site, saved.context.guard
        traits = {mark.trait for mark in history([saved.path])}
        if saved.context.fallback or Trait.RANKED in traits or not _is_one_file(saved):
            continue
        if names_rank(uses_of(site)) or any(map(is_data_pipeline, list(saved.frame.stack())[:2])):
            continue
        if saved.api == transformers.SAVER and _saves_on_one_rank(trace, saved):
            continue
        if (
            guard is None
            and saved.group
            and traits.isdisjoint((Trait.CLOCK, Trait.TIMESTAMP))
            and not _may_single_out_a_rank(saved)
        ):
            if ranks.are_several(saved):
                yield _every_rank_writes(trace, saved, saved.group)
        elif guard is not None and (test := _once_per_machine(saved, guard)) is not None:
            yield Report(
                NOTE,
                site,
                f"{site.quote} runs once on each machine, so on a shared disk several processes write one file",
                "Test the job-wide rank, unless each machine has a disk of its own",
                [(test, "tests the local rank")],
            )


def _every_rank_writes(trace: Trace, saved: Saved, group: Happened) -> Report:
    site = saved.site
    test = "accelerator.is_main_process" if name_at(group.site) == "Accelerator" else "dist.get_rank() == 0"
    return Report(
        _severity(saved) if _is_a_job(trace, saved, group) else NOTE,
        site,
        f"{site.quote} runs on every rank, so they all write one file at once and can corrupt it",
        f"Write on the main process only, under `if {test}:`, or put the rank in the path",
        [(group.site, "one of several processes"), *calls_to(saved.frame, site, group.site)],
    )


def _is_a_job(trace: Trace, saved: Saved, group: Happened) -> bool:
    """A tool that converts or inspects may need a group only because the project's classes do, and be run alone."""
    works = any(each in saved.process for each in (Milestone.TRAINED, Milestone.SPAWNED)) or bool(trace.events(Wrapped))
    return works or group.site.module is trace.module or trace.project.launched(trace.module.path).on_several_ranks


def _severity(saved: Saved) -> Severity:
    """A small file with the same bytes on every rank, such as the options, comes to no harm."""
    if _saves_model(saved):
        return WARNING if saved.context.is_optional or saved.frame.is_entry else ERROR
    is_own_data = saved.content is not None and bool(saved.content.marked(Trait.OWN_DATA))
    is_result = (
        saved.content is None and files.holds_results(_names_around(saved)) and Milestone.TRAINED in saved.process
    )
    return WARNING if is_own_data or is_result else NOTE


def _saves_model(saved: Saved) -> bool:
    if saved.api == transformers.SAVER:
        return is_module(saved.subject) or names.is_model(nodes.last_name(saved.site.receiver))
    node, content = saved.site.node, saved.content
    if saved.api not in _WEIGHT_WRITERS or content is None or not isinstance(node, nodes.Call):
        return False
    if any(isinstance(each, Weights) or is_module(each) for each in (content, *contents_of(content))):
        return True
    written = uses_of(saved.site.at(node.argument(0, "obj") or node))
    return "state_dict" in written.called or files.is_checkpoint(written.words)


def _saves_on_one_rank(trace: Trace, saved: Saved) -> bool:
    """transformers' own models do, unless the project holds on to an older release."""
    is_other_library = not trace.uses.packages.isdisjoint(transformers.SAVE_ON_EVERY_RANK)
    is_old = pins.excludes(trace, ["transformers"], transformers.SAVES_ON_ONE_RANK_SINCE)
    return not is_old and not (is_other_library and "transformers" not in trace.uses.packages)


def _names_around(saved: Saved) -> list[str]:
    uses = uses_of(saved.site)
    return [*uses.words, *uses.strings, saved.frame.name]


def _is_one_file(saved: Saved) -> bool:
    """A name that is computed in an unknown way may differ between ranks."""
    path = saved.path
    if path.marked(Trait.OWN_DATA):
        return False
    file_name, around = template_of(path).rpartition("/")[2], _names_around(saved)
    if "{}" not in file_name or files.is_local_copy(around):
        return "{}" not in file_name
    is_option = file_name == "{}" and bool(path.marked(Trait.OPTION)) and not is_text(path)
    return is_option or files.is_checkpoint([*around, file_name])


def _may_single_out_a_rank(saved: Saved) -> bool:
    return any(_is_about_ranks(each) for each in saved.context.conditions() if not each.by_raising)


def _is_about_ranks(condition: Condition) -> bool:
    test, uses = condition.value, uses_of(condition.site)
    if isinstance(test, (Const, Likely, RankTest)):
        return isinstance(test, RankTest) and test.cause is None
    if test.marked(Trait.TYPE_TEST):
        return condition.holds  # the branch of one particular wrapper
    if not uses.called.isdisjoint(PATH_TESTS):
        return True  # a cache that one rank may fill while the others wait
    return bool(test.marked(Trait.RANKED)) or may_single_out_a_rank(uses) or may_choose_parallelism(uses)


def _once_per_machine(saved: Saved, guard: RankTest) -> Site | None:
    tests = [
        each.value for each in saved.context.conditions() if isinstance(each.value, RankTest) and not each.value.cause
    ]
    if guard.main is not True or any(each.scope is not RankScope.LOCAL for each in (guard, *tests)):
        return None
    return None if files.is_local_copy(_names_around(saved)) else guard.site
