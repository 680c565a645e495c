"""The versions of packages that a project asks for."""

import configparser
import posixpath
import re
import sys
from collections.abc import Iterator
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_CLAUSE = r"(?:===?|[<>~!]=|[<>])\s*\d[\w.*+!]*"
_REQUIREMENT = re.compile(rf"\s*([A-Za-z][\w.-]*)\s*(?:\[[^\]]*\])?\s*\(?\s*({_CLAUSE}(?:\s*,\s*{_CLAUSE})*)?")
_CONDA_PIN = re.compile(r"([\w.-]+)(?:\s*=\s*|\s+)(\d+(?:\.\d+)*)")
_CONDA_TORCH = re.compile(r"^pytorch(?:-cpu|-gpu)?(?![\w.-])")
_LISTED = re.compile(
    r"(?im)^[ \t]*(?:[-*+]|\d+\.)[ \t]+(?:py)?(torch|(?:torch[- _])?lightning|transformers)"
    r"[ \t]*(?:==?|:|version)?[ \t]*\(?v?(\d+(?:\.\d+)+)(.*)"
)
_OPEN_ENDED = re.compile(
    r"(?i)^\S*\s*\+(?!c[pu]|\s*[a-z])|^\W*(?:or|and|to)?\W*\d+\.\d|\b(?:later|newer|higher|above|greater|up|least)\b"
)
_IMAGE = re.compile(r"(?i)(?:pytorch/pytorch:|\w:[\w.-]*torch[-_]?)([0-2]\.\d+)")
_NVIDIA_IMAGE = re.compile(r"nvidia/pytorch:(\d\d\.\d\d)")
_FIRST_NVIDIA_IMAGE_OF_2 = "23.03"


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def declared(path: str, text: str) -> list[tuple[str, str]]:
    """Canonical names with their specifiers, which are empty where any version will do.

    A file that cannot be understood declares nothing: it is not gpulint's to judge.
    """
    try:
        matches = [_REQUIREMENT.match(line) for line in _requirement_lines(posixpath.basename(path), text)]
    except (ValueError, configparser.Error):
        return []
    return [(canonical(match[1]), "".join((match[2] or "").split())) for match in matches if match]


def project_names(text: str) -> list[str]:
    """What a build file may call its project. `setup.py` may keep that in a constant such as `PACKAGE_NAME`."""
    return sorted(set(map(canonical, re.findall(r"""(?i)name["']?[ \t]*[=:][ \t]*["']?([\w.-]+)""", text))))


def torch_of_images(text: str) -> list[tuple[str, str]]:
    """The pins that the tags of Docker images imply. NVIDIA's are dated."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    pins = [f"=={each}.*" for each in _IMAGE.findall(text)]
    pins += ["<2" for each in _NVIDIA_IMAGE.findall(text) if each < _FIRST_NVIDIA_IMAGE_OF_2]
    return [("torch", each) for each in dict.fromkeys(pins)]


def named_lists(text: str) -> list[str]:
    """The paths that may be other lists, as in `-r base.txt`, `open("sub/requirements.txt")` or `-e sub`."""
    paths = [word for word in re.findall(r"[\w./-]+", text) if word.endswith((".txt", ".in", ".yml", ".yaml"))]
    folders = re.findall(r"(?<!\S)(?:-e|--editable)[ =]([\w./-]+)", text)
    return sorted({*paths, *(f"{folder}/{name}" for folder in folders for name in ("setup.py", "setup.cfg"))})


def _requirement_lines(name: str, text: str) -> Iterator[str]:
    if name in ("pyproject.toml", "Pipfile"):
        yield from _from_toml(tomllib.loads(text), is_listing=False)
    elif name == "setup.cfg":
        yield from _from_setup_cfg(text)
    elif name == "setup.py":
        # It cannot be run, and its lists are built in many ways; any string that reads as a pin counts.
        yield from re.findall(rf"""(?m)^[^#\n]*?["']([\w.-]+(?:\[[^\]]*\])?\s*{_CLAUSE}[^"'\n]*)""", _one_a_line(text))
    elif name.endswith((".yml", ".yaml")):
        yield from _from_conda(text)
    elif name.endswith(".md"):
        yield from _from_install_commands(text)
        yield from _from_list_items(text)
    else:
        yield from text.splitlines()


def _one_a_line(code: str) -> str:
    return re.sub(r"""(["'])\s*,""", "\\1\n", re.sub(r"#.*", "", code))


def _from_toml(value: Any, is_listing: bool) -> Iterator[str]:
    if isinstance(value, list) and is_listing:
        yield from (item for item in value if isinstance(item, str))
    elif isinstance(value, dict):
        for key, item in value.items():
            version = item.get("version") if isinstance(item, dict) else item
            if is_listing and isinstance(version, str):
                yield key + _from_poetry(version.strip())
            else:
                opens = key.endswith(("dependencies", "dependency-groups")) or (
                    key in ("packages", "dev-packages") and isinstance(item, dict)
                )
                yield from _from_toml(item, is_listing or opens)


def _from_poetry(version: str) -> str:
    match = re.fullmatch(r"([\^~]?)\s*(\d+(?:\.\d+)*)([\w.*]*)", version)
    if not match:
        return version
    if not match[1]:
        return f"=={version}"
    numbers = [int(number) for number in match[2].split(".")]
    first_nonzero = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
    raised = first_nonzero if match[1] == "^" else min(1, len(numbers) - 1)
    return f">={match[2]}{match[3]},<" + ".".join(map(str, [*numbers[:raised], numbers[raised] + 1]))


def _from_setup_cfg(text: str) -> Iterator[str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    values = [parser.get("options", "install_requires", fallback="")]
    if parser.has_section("options.extras_require"):
        values += parser["options.extras_require"].values()
    for value in values:
        yield from re.split(r"[;\n]", value)


def _from_conda(text: str) -> Iterator[str]:
    for item in re.findall(r"(?m)^[ \t]*-[ \t]+['\"]?(?:[\w-]+::)?(.+)", text.partition("dependencies:")[2]):
        line = _CONDA_TORCH.sub("torch", item)
        pin = _CONDA_PIN.match(line)
        yield f"{pin[1]}=={pin[2]}.*" if pin else line


def _from_install_commands(text: str) -> Iterator[str]:
    """Only pins count: a manual also installs what the project does not need."""
    for command in re.findall(r"\b(?:pip3?|conda|mamba) install ([^\n#`]*)", text):
        for word in command.split():
            if pin := _CONDA_PIN.match(_CONDA_TORCH.sub("torch", word.strip("\"'")).replace("==", "=")):
                yield f"{pin[1]}=={pin[2]}.*"


def _from_list_items(text: str) -> Iterator[str]:
    """A line such as `- PyTorch 1.7.1`, unless it goes on to allow later releases."""
    plain = re.sub(r"\]\([^)\s]*\)|[\[`]|\*\*", "", text)
    for name, version, rest in _LISTED.findall(plain):
        if not _OPEN_ENDED.search(rest):
            package = "pytorch-lightning" if name.lower().endswith("lightning") else name
            yield f"{package}=={version}.*"
