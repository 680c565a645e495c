"""Caches whose keys hold on to syntax trees, so that a long-lived process can let replaced trees go."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
_clearers: list[Callable[[], None]] = []


def remembered(most: int) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        cached = lru_cache(most)(function)
        _clearers.append(cached.cache_clear)
        return cast("F", cached)

    return decorate


def forget_trees() -> None:
    for clear in _clearers:
        clear()
