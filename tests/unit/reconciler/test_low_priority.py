"""Work that can wait pauses after each short turn."""

import time

from podsluice.reconciler.low_priority import LowPriority


def test_it_pauses_once_for_each_turn_of_cpu_time(monkeypatch):
    cpu, paused_at = [0], []
    monkeypatch.setattr(time, "thread_time", lambda: cpu[0] / 1024)
    monkeypatch.setattr(time, "sleep", lambda seconds: paused_at.append(cpu[0]))
    work = LowPriority()
    for cpu[0] in range(10):
        work.give_way()
    assert paused_at == [3, 6, 9]
