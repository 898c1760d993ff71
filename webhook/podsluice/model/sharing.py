"""Replicas repeat each other, so sharing equal values keeps a pod small.

Unlike sys.intern on Python 3.12, these caches let go of what they no longer see.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

_Value = TypeVar("_Value", bound=Hashable)


def _itself(value: Any) -> Any:
    return value


shared: Callable[[_Value], _Value] = lru_cache(maxsize=32768)(_itself)
"""The first equal value that was seen."""

shared_time: Callable[[_Value], _Value] = lru_cache(maxsize=256)(_itself)
"""Times pass, so they get a small cache of their own."""


def shared_map(entries: dict[str, str]) -> dict[str, str]:
    """Never change the result."""
    return _map_of(tuple(entries.items()))


@lru_cache(maxsize=2048)
def _map_of(pairs: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {shared(key): value for key, value in pairs}
