"""Amounts of memory, as people write them."""

import re

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def in_units(size: int) -> str:
    exponent = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**exponent:.{min(exponent, 1)}f} {_UNITS[exponent]}"


def parse_size(text: str) -> int | None:
    """A card that is sold as 12 GB has 12 GiB, so both mean that."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(?:i?b)?|b)", text.strip().lower())
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) or None if match else None
