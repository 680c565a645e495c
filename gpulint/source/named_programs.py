"""The Python files that a guide, a script or a package's entry points name, whether or not a command runs them."""

import posixpath
import re

from gpulint.source.shell import UNKNOWN

_FILE = re.compile(r"(?<![\w./${}-])[\w./${}-]+\.py\b")
_VARIABLE = re.compile(r".*[${}][^/]*")
_MODULE = re.compile(r"""(?:(?<![\w-])(?:-m|--module)["',\s]+|=\s*["']?(?=[\w.]+:\w))(\w[\w.]*)""")
_CHANGE_OF_FOLDER = re.compile(r"\bcd[ \t]+([\w./-]+)")
_MOST_FOLDERS = 20


def named_programs(text: str) -> list[str]:
    """As written, and as seen from each folder that the text changes to."""
    modules = (each.replace(".", "/") for each in _MODULE.findall(text))
    files = {*_FILE.findall(text), *(path for each in modules for path in (f"{each}.py", f"{each}/__main__.py"))}
    folders = sorted(set(_CHANGE_OF_FOLDER.findall(text)))[:_MOST_FOLDERS]
    written = {posixpath.join(folder, _VARIABLE.sub("", file)) for folder in ("", *folders) for file in files}
    return sorted(UNKNOWN + each if each.startswith("/") else each for each in written)
