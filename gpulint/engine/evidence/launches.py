"""Matches the launches found in scripts, notebooks and READMEs with the project's modules and configuration files."""

import posixpath
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpulint.diagnostics import Span
from gpulint.engine.reading.summaries import Summary
from gpulint.engine.ties.processes import folders_above
from gpulint.libraries.accelerate import CONFIGURED_PACKAGES
from gpulint.semantic.project import Launched, LaunchMask, Offered, Sharding
from gpulint.source.configs import Setup, setup_named
from gpulint.source.launches import Launch, RankCount, TorchLauncher
from gpulint.source.shell import UNKNOWN
from gpulint.source.written_paths import candidates, loose_candidates

Setups = Mapping[str, Setup]


class _Found(NamedTuple):
    file: str
    launch: Launch
    setup: Setup = Setup()


def launches_by_module(
    summaries: Mapping[str, Summary], places: Mapping[str, str], setups: Setups
) -> dict[str, Launched]:
    """`places` maps where a module lies to its path."""
    launches: dict[str, list[_Found]] = {}
    masking = {posixpath.basename(file) for file, summary in summaries.items() if _masks_its_command(summary)}
    for file, summary in summaries.items():
        if summary.own_mask:
            launches.setdefault(file, []).append(_Found(file, Launch(file, "", summary.own_mask)))
        for written in summary.launches:
            launch = written if masking.isdisjoint(written.through) else replace(written, has_one_gpu_each=True)
            modules = {places[path] for path in meant_by(launch.program, launch, file, places)}
            is_sure = len(modules) == 1 and bool(_surely_meant_by(launch.program, launch, file, places))
            found = _Found(file, launch if is_sure else replace(launch, mask=None), _setup(launch, file, setups))
            for module in modules:
                launches.setdefault(module, []).append(found)
    together = {module: _together(found) for module, found in launches.items()}
    examples = ((file, each) for file, summary in summaries.items() for each in summary.lone_examples)
    shown: dict[str, list[Launch]] = {}
    for file, example in examples:
        for path in meant_by(example.program, example, file, places):
            shown.setdefault(places[path], []).append(example)
    for module in shown.keys() - together.keys():
        together[module] = Launched(
            is_shown_alone=True,
            settings=tuple(sorted({each.settings for each in shown[module]})),
            has_rank_when_alone=all(each.sets_local_rank for each in shown[module]),
        )
    return {
        module: replace(each, has_lone_launch=True) if module in shown else each for module, each in together.items()
    }


def _masks_its_command(summary: Summary) -> bool:
    """The script shows its rank one GPU, and then runs what it is given."""
    return any(each.program == UNKNOWN and each.has_one_gpu_each for each in summary.launches)


def with_deepspeed_files(setups: Setups) -> dict[str, Setup]:
    """Gives each of Accelerate's files the stage of the file of DeepSpeed's that it names."""
    found = {path: setup_named(each.deepspeed_file, posixpath.dirname(path), setups) for path, each in setups.items()}
    return {
        path: replace(each, zero_stage=named.zero_stage) if (named := found[path]) else each
        for path, each in setups.items()
    }


def offered_by(summaries: Mapping[str, Summary], setups: Setups) -> Offered:
    launches = [(file, launch) for file, summary in summaries.items() for launch in summary.launches]
    claimed = {path for file, launch in launches for path in meant_by(launch.config_file, launch, file, setups)}
    # Below the root, one that lies beside a launched program, or beside its launch's file, is that program's.
    folders = {posixpath.dirname(path) for path in claimed} | {
        posixpath.dirname(path)
        for file, launch in launches
        for path in meant_by(launch.program, launch, file, summaries)
    }
    claimed.update(path for path in setups if posixpath.dirname(path) in folders - {""})
    unclaimed = {path: each for path, each in setups.items() if each.is_accelerates and path not in claimed}
    return Offered(
        _sharding([*setups.values(), *(launch.flags for _, launch in launches)]),
        _by_folder(unclaimed, summaries) if unclaimed else (),
        _launched_folders(launches, summaries),
        _sharded_folders(setups, summaries),
    )


def _sharded_folders(setups: Setups, summaries: Mapping[str, Summary]) -> tuple[str, ...]:
    files = {path: each for path, each in setups.items() if each.is_accelerates and not each.one_process}
    if not files or not all(each.fsdp or each.deepspeed for each in files.values()):
        return ()
    return tuple(folder for folder, _ in _by_folder(files, summaries))


def _launched_folders(launches: list[tuple[str, Launch]], known: Collection[str]) -> tuple[str, ...]:
    jobs = [
        (each, meant_by(each.program, each, file, known)) for file, each in launches if each.ranks is RankCount.SEVERAL
    ]
    if any(each.program == UNKNOWN or (UNKNOWN in each.program and not paths) for each, paths in jobs):
        return ()
    programs = (path for _, paths in jobs for path in paths if not _is_test(path))
    return tuple(sorted(set(map(posixpath.dirname, programs))))


def _is_test(path: str) -> bool:
    return "tests" in path.split("/")[:-1]


def _by_folder(setups: Setups, summaries: Mapping[str, Summary]) -> tuple[tuple[str, Sharding], ...]:
    """Each file belongs to the nearest folder with code that can use it: one in `configs/` is for other code."""
    users = (file for file, summary in summaries.items() if _can_be_configured(summary))
    with_users = {folder for file in users for folder in folders_above(file)}
    homes = {path: next((each for each in folders_above(path) if each in with_users), "") for path in setups}
    return tuple(
        (folder, _sharding(setups[path] for path, home in homes.items() if home in folders_above(f"{folder}/")))
        for folder in sorted(set(homes.values()), reverse=True)
    )


def _can_be_configured(summary: Summary) -> bool:
    imports = (name for module in summary.modules for name in module.links.imports)
    return any(name.partition(".")[0] in CONFIGURED_PACKAGES for name in imports)


def _setup(launch: Launch, file: str, setups: Setups) -> Setup:
    """The command line overrides the files that it names."""
    flags = launch.flags
    accelerates, deepspeeds = (
        setup_named(posixpath.join(launch.folder, each), posixpath.dirname(file), setups) or Setup()
        for each in (launch.config_file, flags.deepspeed_file)
    )
    if launch.chooses_strategy:
        stage = accelerates.zero_stage if flags.deepspeed else None
        accelerates = replace(accelerates, fsdp=False, deepspeed=False, zero_stage=stage)
    stages = (deepspeeds.zero_stage,) if flags.deepspeed_file else (flags.zero_stage, accelerates.zero_stage)
    return Setup(
        one_process=accelerates.one_process and not launch.counts_ranks,
        several_machines=launch.on_several_machines or (accelerates.several_machines and not launch.on_one_machine),
        fsdp=flags.fsdp or accelerates.fsdp,
        deepspeed=flags.deepspeed or accelerates.deepspeed,
        zero_stage=next((each for each in stages if each is not None), None),
        saves_shards=accelerates.saves_shards and accelerates.fsdp and not flags.fsdp,
    )


def _sharding(setups: Iterable[Setup]) -> Sharding:
    setups = list(setups)
    stages = {each.zero_stage for each in setups if each.zero_stage is not None}
    fsdp = [each for each in setups if each.fsdp]
    saves_shards = bool(fsdp) and all(each.saves_shards for each in fsdp)
    return Sharding(bool(fsdp), any(each.deepspeed for each in setups), tuple(sorted(stages)), saves_shards)


def _together(found: list[_Found]) -> Launched:
    scripted = [(file, launch.mask) for file, launch, _ in found if not launch.is_example]
    masks = [LaunchMask(mask.value, Span(file, mask.start, mask.end)) for file, mask in scripted if mask]
    counts = {RankCount.ONE if each.setup.one_process else each.launch.ranks for each in found}
    sharding = _sharding(each.setup for each in found)
    jobs = [each.launch for each in found if each.launch.ranks is RankCount.SEVERAL]
    lone = [each.launch for each in found if each.launch.is_alone or each.setup.one_process]
    return Launched(
        tuple(masks) if len(masks) == len(scripted) else (),
        on_several_ranks=RankCount.SEVERAL in counts,
        on_one_rank=RankCount.ONE in counts,
        has_lone_launch=bool(lone),
        on_one_machine=all(each.launch.on_one_machine for each in found),
        on_several_machines=any(each.setup.several_machines for each in found),
        sharded=sharding.is_on or any(each.launch.sharded for each in found),
        sharding=sharding,
        picks_gpu=all(each.launch.picks_gpu and not each.launch.is_example for each in found),
        is_shown_alone=all(each.launch.is_alone for each in found),
        settings=tuple(sorted({each.settings for each in jobs or [each.launch for each in found]})),
        has_one_gpu_each=any(each.launch.has_one_gpu_each for each in found)
        and all(each.has_one_gpu_each for each in jobs),
        has_rank_when_alone=bool(lone) and all(each.sets_local_rank for each in lone),
        is_configured=bool(jobs) and all(each.follows_file for each in jobs),
        by_torchrun=any(each.torch_launcher is TorchLauncher.RUN for each in jobs),
        gets_rank_flag=any(each.launch.torch_launcher is TorchLauncher.LAUNCH for each in found),
        folders=tuple(dict.fromkeys(each.folders for each in jobs)),
        groups_runs=any(each.launch.groups_runs for each in found),
    )


def meant_by(written: str, launch: Launch, file: str, known: Collection[str]) -> set[str]:
    """A job's `cd` may also enter the clone itself, and its `-m` may name a package."""
    found = _surely_meant_by(written, launch, file, known)
    if found or launch.ranks is not RankCount.SEVERAL or not written:
        return found
    home, package = posixpath.dirname(file), posixpath.join(written.removesuffix(".py"), "__main__.py")
    return _surely_meant_by(package, launch, file, known) or loose_candidates(written, home, known)


def _surely_meant_by(written: str, launch: Launch, file: str, known: Collection[str]) -> set[str]:
    return candidates(posixpath.join(launch.folder, written), posixpath.dirname(file), known)
