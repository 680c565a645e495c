"""Reads gpulint.toml, and the [tool.gpulint] table of pyproject.toml."""

import os
import sys
from typing import Any

from gpulint.config.layer import Layer, read_layer
from gpulint.errors import UserError
from gpulint.paths import display_path

_PYPROJECT = "pyproject.toml"


def layer_in(folder: str) -> Layer | None:
    """The configuration that lies in this very folder, if any. gpulint.toml outranks pyproject.toml."""
    for name in ("gpulint.toml", _PYPROJECT):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and (layer := load(path)) is not None:
            return layer
    return None


def load(path: str) -> Layer | None:
    """None for a pyproject.toml that does not configure gpulint."""
    shown = display_path(path)
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise UserError(f"cannot read {shown}: {error.strerror}") from None
    if os.path.basename(path) != _PYPROJECT:
        return read_layer(_parse(data, shown), shown)
    # Other tools' broken files, such as project templates, are not ours to refuse.
    if b"gpulint" not in data.replace(b"\0", b""):
        return None
    tools = _parse(data, shown).get("tool")
    table = tools.get("gpulint") if isinstance(tools, dict) else None
    if table is None:
        return None
    if not isinstance(table, dict):
        raise UserError(f"{shown}: `tool.gpulint` must be a table, written [tool.gpulint]")
    return read_layer(table, shown)


def _parse(data: bytes, shown: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{shown} is not saved as UTF-8, which TOML requires") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{shown} is not valid TOML: {error}") from None
