"""Lets long work that can wait leave the interpreter to the watches."""

import time

_TURN, _PAUSE = 0.002, 0.006


class LowPriority:
    """For one thread, which calls `give_way` often and with no lock held.

    A watch gives up the GIL at every read. Beside a thread that never pauses, it gets through
    only a few hundred events a second, and a release then waits for the backlog.
    """

    def __init__(self) -> None:
        self._turn_began = 0.0

    def give_way(self) -> None:
        if time.thread_time() - self._turn_began >= _TURN:
            time.sleep(_PAUSE)  # Not the injected clock's: this is about the real CPU.
            self._turn_began = time.thread_time()
