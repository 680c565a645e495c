"""What a file is to gpulint, by its name."""

import re

MODULE_SUFFIXES = (".py", ".pyw")
NOTEBOOK_SUFFIX = ".ipynb"
LAUNCH_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
GUIDE_SUFFIXES = (".md", ".rst")
_RECIPES = ("Dockerfile", "Makefile")
_LICENCES = ("LICENSE", "LICENSE.txt", "LICENSE.md")
_REQUIREMENT_SUFFIXES = (".txt", ".in", ".toml", ".cfg", ".yml", ".yaml", "Pipfile", "setup.py", ".md")
_REQUIREMENTS = re.compile(
    r"(?:^|/)(?:pyproject\.toml|setup\.(?:py|cfg)|Pipfile|[^/]*(?:env|conda)[^/]*\.ya?ml"
    r"|[^/]*(?:requirements|constraints)[^/]*(?:/[^/]+)?\.(?:txt|in)|(?i:readme|install(?:ation)?)\.md)$"
)
ALL_ENDINGS = (
    *(*MODULE_SUFFIXES, NOTEBOOK_SUFFIX, *LAUNCH_SUFFIXES, *CONFIG_SUFFIXES),
    *(*GUIDE_SUFFIXES, *_RECIPES, *_LICENCES, *_REQUIREMENT_SUFFIXES),
)
"""Of the files that are read without being named."""


def is_notebook(path: str) -> bool:
    return path.endswith(NOTEBOOK_SUFFIX)


def is_code(path: str) -> bool:
    return path.endswith(MODULE_SUFFIXES) or is_notebook(path)


def is_launch_script(path: str) -> bool:
    return path.endswith(LAUNCH_SUFFIXES)


def is_guide(path: str) -> bool:
    """A page near the root. Deeper lie whole manuals, which rarely launch anything."""
    return path.endswith(GUIDE_SUFFIXES) and path.removeprefix("docs/").count("/") < 2


def may_name_images(path: str) -> bool:
    return path.endswith((*GUIDE_SUFFIXES, "Dockerfile"))


def is_licence(path: str) -> bool:
    return path.rpartition("/")[2] in _LICENCES


def is_evidence(path: str) -> bool:
    """Whether it may tell how the project is installed or run, or which folders are other projects."""
    has_commands = is_launch_script(path) or is_guide(path) or path.endswith(_RECIPES)
    return has_commands or declares_requirements(path) or is_licence(path)


def is_config(path: str) -> bool:
    return path.endswith(CONFIG_SUFFIXES)


def declares_requirements(path: str) -> bool:
    return path.endswith(_REQUIREMENT_SUFFIXES) and _REQUIREMENTS.search(path) is not None


def is_python_script(path: str) -> bool:
    """Whether a file that was named, but not as Python files are, holds Python all the same."""
    if path.endswith(".pyi"):
        return True
    try:
        with open(path, "rb") as file:
            first_line = file.readline(200)
    except OSError:
        return False
    return first_line.startswith(b"#!") and (b"python" in first_line or b"uv run" in first_line)
