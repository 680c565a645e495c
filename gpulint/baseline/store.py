"""The baseline file: JSON with one finding a line, sorted, and no line numbers, so that it diffs and merges well."""

import json
from collections.abc import Iterable

import msgspec

from gpulint.errors import UserError
from gpulint.paths import display_path

VERSION = 1


class Entry(msgspec.Struct, frozen=True, order=True):
    path: str
    """From the baseline's folder, with forward slashes."""
    code: str
    scope: str
    source: str
    context: str
    """A checksum of the whole statement. It only tells look-alikes apart."""


def load(path: str) -> list[Entry]:
    shown = display_path(path)
    try:
        with open(path, "rb") as file:
            data = file.read()
    except FileNotFoundError:
        raise UserError(f"the baseline {shown} does not exist. `gpulint baseline` records it.") from None
    except OSError as error:
        raise UserError(f"cannot read the baseline {shown}: {error.strerror}") from None
    try:
        content = json.loads(data)
        version = content.get("version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise UserError(f"the baseline {shown} has format version {version}, which needs a newer gpulint")
        if version != VERSION:
            raise ValueError(f'it lacks "version": {VERSION}')
        return msgspec.convert(content.get("findings"), list[Entry])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = "it holds a merge conflict" if b"\n<<<<<<<" in data else error
        raise UserError(
            f"{shown} is not a valid baseline: {cause}. Repair it, or delete it and run `gpulint baseline`."
        ) from None


def encode(entries: Iterable[Entry]) -> bytes:
    lines = [f"\n    {json.dumps(msgspec.structs.asdict(entry), ensure_ascii=False)}" for entry in sorted(entries)]
    findings = ",".join(lines) + "\n  " if lines else ""
    # A file name that is not UTF-8 holds lone surrogates, whose Python escapes are JSON's too.
    return f'{{\n  "version": {VERSION},\n  "findings": [{findings}]\n}}\n'.encode(errors="backslashreplace")
