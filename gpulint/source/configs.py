"""What YAML and JSON files say of how a project is run. One that cannot be understood says nothing."""

import json
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from gpulint.source.decoding import decode_leniently
from gpulint.source.written_paths import candidates

_CLASS_KEYS = ("_target_", "target", "type", "class_path")
_DEEPEST = 50
_WORD = re.compile(r"\S{1,200}")
_SIGNS_OF_SETUP = ("distributed_type", "zero_optimization")


class Setup(Struct, frozen=True, array_like=True):
    """A configuration of Accelerate's or DeepSpeed's, or the flags that stand for one."""

    is_accelerates: bool = False
    one_process: bool = False
    several_machines: bool = False
    fsdp: bool = False
    deepspeed: bool = False
    zero_stage: int | None = None
    deepspeed_file: str = ""
    """Where the rest of DeepSpeed's settings are, as written."""
    saves_shards: bool = False
    """FSDP's state is to be saved in parts."""


def text_of(data: bytes) -> str:
    return decode_leniently(data).lstrip("\ufeff")


def setup_in(path: str, text: str) -> Setup | None:
    top = _load(path, text) if any(sign in text for sign in _SIGNS_OF_SETUP) else None
    if "zero_optimization" in _mapping(top):
        return Setup(deepspeed=True, zero_stage=_number(_mapping(_mapping(top)["zero_optimization"]).get("stage")))
    settings = _mapping(top)
    if not isinstance(kind := settings.get("distributed_type"), str):
        return None
    kind, machines = kind.upper(), _number(settings.get("num_machines")) or 1
    deepspeed = _mapping(settings.get("deepspeed_config")) if kind == "DEEPSPEED" else {}
    file = deepspeed.get("deepspeed_config_file")
    state = _mapping(settings.get("fsdp_config")).get("fsdp_state_dict_type")
    return Setup(
        is_accelerates=True,
        one_process=machines == 1 and (kind == "NO" or _number(settings.get("num_processes")) == 1),
        several_machines=machines > 1,
        fsdp=kind == "FSDP",
        deepspeed=kind == "DEEPSPEED",
        zero_stage=_number(deepspeed.get("zero_stage")),
        deepspeed_file=file if isinstance(file, str) else "",
        saves_shards=kind == "FSDP" and state == "SHARDED_STATE_DICT",
    )


def setup_named(written: str, folder: str, setups: Mapping[str, Setup]) -> Setup | None:
    """None if the path may mean several that differ."""
    found = {setups[path] for path in candidates(written, folder, setups)}
    return found.pop() if len(found) == 1 else None


def classes_in(path: str, text: str) -> set[str]:
    """The last part of each name that Hydra, a registry or the like is told to build."""
    named = (each.get(key) for each in _mappings_in(_load(path, text)) for key in _CLASS_KEYS)
    return {re.split(r"[.:]", each)[-1] for each in named if isinstance(each, str)}


def words_in(path: str, text: str) -> dict[str, set[str]]:
    """For each key, its values in lower case. A sentence or a section counts as "true"."""
    found: dict[str, set[str]] = {}
    for mapping in _mappings_in(_load(path, text)):
        for key, value in mapping.items():
            for each in value if isinstance(value, list) else [value]:
                word = "true" if isinstance(each, (dict, list)) else str(each).lower() or "none"
                found.setdefault(key, set()).add(word if _WORD.fullmatch(word) else "true")
    return found


def _mapping(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}


def _number(value: object) -> int | None:
    return int(str(value)) if isinstance(value, (int, str)) and re.fullmatch(r"[0-9]{1,9}", str(value)) else None


def _mappings_in(top: object) -> Iterator[dict[str, object]]:
    pending, seen = [top], set()
    while pending:
        value = pending.pop()
        if isinstance(value, (dict, list)) and id(value) not in seen:  # aliases can repeat a part without end
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
            yield _mapping(value)


def _load(path: str, text: str) -> object:
    try:
        return json.loads(text) if path.endswith(".json") else _load_yaml(text)
    except (ValueError, RecursionError):
        return None


def _load_yaml(text: str) -> object:
    """The base loader builds only strings, lists and dicts: it runs no tag, and does not read `NO` as false."""
    import yaml  # most runs have no need of it

    loader, depth = getattr(yaml, "CBaseLoader", yaml.BaseLoader), 0
    try:
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:  # the C loader would overflow its stack
                return None
        return next(yaml.load_all(text, loader), None)
    except yaml.YAMLError:
        return None
