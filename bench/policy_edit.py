"""The engine's CPU time for an edit at 150,000 pods, with 50 expression-only policies."""

import itertools
import time
from collections.abc import Iterator

from bench.figures import Figure, size
from bench.queues import DEFAULT_BUDGET, RAMP
from podsluice.engine.release.planner import plan
from podsluice.model.images import distinct_images
from tests.support.world import World, policy, policy_set

POLICIES, REPLICAS, PODS_PER_NODE = 50, 50, 30
EXPRESSIONS = [
    *(f"pod.labels[?'team'].orValue('') == 'team-{n}'" for n in range(1, POLICIES)),
    "pod.ownerName.startsWith('app')",
]
"""Only the last one matches, so every one is run."""


def documents(limit: int | str) -> list[str]:
    policies = [
        policy(limit, f"p{n:02}", {"match": {"expressions": [test]}}, maxWait="Never")
        for n, test in enumerate(EXPRESSIONS)
    ]
    return [*policies, DEFAULT_BUDGET]


def run(rounds: int) -> Iterator[Figure]:
    """One round. One pod in 15 is gated, and each has a label of its own, as in a StatefulSet."""
    nodes = size(5000)
    world = World(*documents(0), nodes=nodes)
    for number in range(nodes * PODS_PER_NODE):
        app = number // REPLICAS
        image = f"app{app}:1"
        fields = {"labels": {"team": "other", "index": str(number)}, "image": image}
        if app % 15:
            fields |= {"has_gate": False, "node": f"n{number % nodes}", "phase": "Running"}
            fields |= {"ready": True, "images_on_node": distinct_images([image])}
        world.add(owner=f"app{app}", **fields)
    while plan(world.state, world.now).next_pass <= world.now:
        pass
    edited, times, paused = policy_set(*documents(RAMP)), [time.thread_time()], None
    world.state.use_policies(edited, world.now)
    times.append(time.thread_time())
    while world.state.stale or paused is None:
        releases, _ = plan(world.state, world.now)
        times.append(time.thread_time())
        if releases and paused is None:
            paused = times[-1] - times[0]
    longest = max(after - before for before, after in itertools.pairwise(times))
    yield Figure(f"releases pause at {len(world.state.pods):,} pods", paused, " s", at_most=2)
    yield Figure("until every pod is matched", times[-1] - times[0], " s")
    yield Figure("the longest hold of the lock", longest, " s")
