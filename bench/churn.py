"""Replaces pods and changes nodes at a steady rate, by writing to etcd."""

import itertools
import threading
import time
from collections.abc import Sequence

from bench.seeding import APP, NODE, SERIAL, TEAM, node_template, pod_template
from podsluice.sandbox.control_plane import ControlPlane

REPLACEMENTS_PER_SECOND, NODE_EVENTS_PER_SECOND = 100, 100
_TICKS_PER_SECOND = 10
_NEW_SERIALS = 1_000_000

Numbers = dict[str, int]


class Churn:
    """Make it before a reconciler starts, which would see its templates.

    A replacement is five pod events: the old pod goes, the new one is gated, the reconciler
    releases it, it is bound a second after its creation, and it runs a second after that.
    """

    def __init__(self, plane: ControlPlane) -> None:
        self._node = node_template(plane)
        self._stages = [pod_template(plane, stage) for stage in ("gated", "bound", "running")]
        self._stopped = threading.Event()
        self.pod_writes = self.node_writes = 0

    def start(self, running: Sequence[Numbers], nodes: int) -> None:
        self._thread = threading.Thread(target=self._run, args=(running, nodes))
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self, running: Sequence[Numbers], nodes: int) -> None:
        # In strides, so that one event is seldom about the workload of the one before.
        pods, batches, began = list(running), [], time.monotonic()
        places = (n * 7919 % len(pods) for n in itertools.count())
        serials, node_numbers = itertools.count(_NEW_SERIALS), itertools.count()
        for tick in itertools.count(1):
            chosen = list(itertools.islice(places, REPLACEMENTS_PER_SECOND // _TICKS_PER_SECOND))
            self._stages[0].remove(pods[at] for at in chosen)
            for at in chosen:
                pods[at] = pods[at] | {SERIAL: next(serials), NODE: (pods[at][NODE] + 50) % nodes}
            batches.append([pods[at] for at in chosen])
            for stage, batch in zip(self._stages, batches[::-_TICKS_PER_SECOND], strict=False):
                stage.copy(batch)
                self.pod_writes += len(batch)
            self.pod_writes += len(chosen)
            # Every event changes 30 of the node's 50 images.
            changed = itertools.islice(node_numbers, NODE_EVENTS_PER_SECOND // _TICKS_PER_SECOND)
            self._node.copy(
                {NODE: n % nodes, APP: (n + n // nodes + 1) % 200, TEAM: n % nodes % 3}
                for n in changed
            )
            self.node_writes += NODE_EVENTS_PER_SECOND // _TICKS_PER_SECOND
            if self._stopped.wait(began + tick / _TICKS_PER_SECOND - time.monotonic()):
                return
