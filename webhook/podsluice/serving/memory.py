"""Keeps a long-lived process's memory at what it needs."""

import contextlib
import ctypes
import gc
import threading
import time

IMAGE_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
"""glibc keeps up to 240 kB of freed blocks for each thread, and fills that over hours.

Only the environment can turn that off. The Dockerfile does, and the sandbox does as the image.
"""

_M_ARENA_MAX = -8
_SHORTEST_GAP = 20.0
_CPU_SHARE = 0.001
"""A collection stops every thread, so in a large cluster they come minutes apart."""


def prepare_for_a_large_cache() -> None:
    """Call it before any thread starts, and then run `give_back_memory` in one."""
    # glibc gives threads heaps of their own, and each would grow to its own peak.
    _call_glibc("mallopt", _M_ARENA_MAX, 1)
    # What a list of pods allocates is kept, so frequent collections would walk it all in vain.
    gc.freeze()
    gc.set_threshold(20_000)


def give_back_memory(stopping: threading.Event) -> None:
    """Frees garbage cycles, such as failed requests leave, and returns free pages to the system."""
    gap = _SHORTEST_GAP
    while not stopping.wait(gap):
        began = time.thread_time()
        gc.collect()
        _call_glibc("malloc_trim", 0)
        gap = max(_SHORTEST_GAP, (time.thread_time() - began) / _CPU_SHARE)


def _call_glibc(name: str, *arguments: int) -> None:
    """Does nothing with another C library."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        getattr(ctypes.CDLL(None), name)(*arguments)
