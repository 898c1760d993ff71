"""The workloads that have pods starting, and how long their pods have taken so far."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from podsluice.engine.cache.pod_progress import Stage
from podsluice.engine.cache.tracked_pod import TrackedPod
from podsluice.engine.cache.usage import Contribution, Membership
from podsluice.engine.reports.estimates.timings import Sample, Timing, sample_of, timing_of
from podsluice.model.pods import Pod
from podsluice.model.workloads import WorkloadName, top_workload

_BORROWED_SECONDS = 3600.0
"""Another workload's times count as evidence only while they are this recent."""
_PODS_PER_SLICE = 500


class SeenPod(NamedTuple):
    """A paced pod as it was at the census."""

    tracked: TrackedPod
    pod: Pod
    membership: Membership
    contribution: Contribution

    @property
    def is_gated(self) -> bool:
        return self.pod.has_gate and self.tracked.is_gated


@dataclass(eq=False)
class WorkloadPods:
    name: WorkloadName
    """Bare pods with the same images count as one workload, with no kind and no name."""
    pods: list[SeenPod] = field(default_factory=list)

    @cached_property
    def current(self) -> list[SeenPod]:
        """The pods of its newest template."""
        uids = {pod.uid for pod in newest_template([seen.pod for seen in self.pods])}
        return [seen for seen in self.pods if seen.pod.uid in uids]

    @cached_property
    def first(self) -> SeenPod:
        """The pod that speaks for it: the one that has waited longest, if any waits."""
        return min(
            self.pods,
            key=lambda seen: (
                not seen.is_gated,
                bool(seen.pod.other_gates),
                seen.contribution.stage is Stage.DONE,
                seen.tracked.waiting_since,
                seen.tracked.arrival,
            ),
        )


class Census:
    """It walks every pod, so it reads no index and needs no lock: give it a copy of the list.

    The workloads of the `also` owners are included even if no pod of theirs is starting.
    `give_way` is called between slices of the work.
    """

    def __init__(
        self,
        pods: Sequence[TrackedPod],
        now: float,
        also: Collection[str] = (),
        give_way: Callable[[], None] = lambda: None,
    ) -> None:
        self.now = now
        self._by_key: dict[Hashable, WorkloadPods] = {}
        self._samples: dict[object, list[Sample]] = defaultdict(list)
        self._timings: dict[object, Timing | None] = {}
        owners = set(also)
        for tracked in _in_slices(pods, give_way):
            share = tracked.contribution
            if share and (share.slots or share.refused or tracked.pod.has_gate):
                owners.add(tracked.pod.owner)
        recent = now - _BORROWED_SECONDS
        for tracked in _in_slices(pods, give_way):
            pod = tracked.pod
            is_recent = pod.started_at is not None and pod.started_at > recent
            if is_recent or pod.owner in owners:
                self._add(tracked, is_recent=is_recent, is_wanted=pod.owner in owners)
        self.workloads = [
            workload
            for workload in self._by_key.values()
            if any(_is_starting(seen) or seen.pod.owner in also for seen in workload.pods)
        ]

    def workload_of(self, pod: Pod) -> WorkloadPods | None:
        return self._by_key.get(_key(pod))

    def timing(self, membership: Membership) -> Timing | None:
        """From its own revision, else its group, else a budget that it shares."""
        for source in (membership.revision, membership.group, *membership.budgets):
            if source not in self._timings:
                borrowed = source is not membership.revision
                self._timings[source] = timing_of(self._samples[source], borrowed=borrowed)
            if timing := self._timings[source]:
                return timing
        return None

    def _add(self, tracked: TrackedPod, *, is_recent: bool, is_wanted: bool) -> None:
        pod, membership, contribution = tracked.pod, tracked.membership, tracked.contribution
        if membership is None or contribution is None:
            return
        if sample := sample_of(pod):
            shared = (membership.group, *membership.budgets) if is_recent else ()
            for source in (membership.revision, *shared):
                self._samples[source].append(sample)
        if is_wanted and contribution.stage is not Stage.ENDED:
            key = _key(pod)
            if key not in self._by_key:
                self._by_key[key] = WorkloadPods(key[0])
            self._by_key[key].pods.append(SeenPod(tracked, pod, membership, contribution))


def newest_template(pods: Sequence[Pod]) -> list[Pod]:
    """Those of one workload's pods that an update has made, and that are to stay."""
    template = _template(max(pods, key=lambda pod: (pod.created_at, pod.has_gate, not pod.ready)))
    return [pod for pod in pods if _template(pod) == template and not pod.terminating]


def _in_slices(pods: Sequence[TrackedPod], between: Callable[[], None]) -> Iterator[TrackedPod]:
    for start in range(0, len(pods), _PODS_PER_SLICE):
        yield from pods[start : start + _PODS_PER_SLICE]
        between()


def _key(pod: Pod) -> tuple[WorkloadName, str]:
    if name := top_workload(pod.view):
        return name, ""
    return WorkloadName(pod.view.namespace, "", ""), pod.view.images_hash


def _template(pod: Pod) -> Hashable:
    return pod.owner, pod.view.labels.get("controller-revision-hash")


def _is_starting(seen: SeenPod) -> bool:
    return bool(seen.pod.has_gate or seen.contribution.slots or seen.contribution.refused)
