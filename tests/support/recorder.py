"""Watches pods directly, and judges releases with no help from the product's engine."""

import math
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace

from podsluice.kube import paths
from podsluice.kube.watch import Listing, Watch
from podsluice.model import wire
from podsluice.model.images import normalise
from podsluice.model.marks import DEFAULT_GATE
from tests.support.waiting import wait_until


class _Pod(wire.Stored, frozen=True):
    spec: dict | None = None
    status: dict | None = None


class _Event(wire.Stored, frozen=True):
    involved_object: dict | None = None
    message: str = ""


@dataclass(frozen=True)
class PodState:
    """A pod as one watch event showed it. `time` is `time.time()` when the event came."""

    name: str
    namespace: str
    node: str | None
    phase: str
    gates: tuple
    waiting_reasons: tuple
    uid: str = field(repr=False)
    version: int = field(repr=False)
    time: float = field(repr=False)
    labels: dict = field(repr=False)
    annotations: dict = field(repr=False)
    images: frozenset = field(repr=False)
    held_images: frozenset = field(repr=False)
    """Those that its status shows to be on the node."""
    pulls_always: bool = field(repr=False)
    ready: bool = field(repr=False)
    unschedulable: bool = field(repr=False)
    terminating: bool = field(repr=False)
    deleted: bool = field(repr=False)

    @property
    def app(self):
        return self.labels.get("app")

    @property
    def started(self):
        return self.phase in ("Running", "Succeeded")

    @property
    def pulled(self):
        return self.held_images == self.images


@dataclass(frozen=True)
class Release:
    """The cluster just after a gate's removal."""

    pod: PodState
    time: float
    in_flight: int
    """With the released pod."""
    started_nodes: int
    """Nodes on which one of the chosen pods has started so far."""


def _state_of(pod, deleted=False):
    spec, status, metadata = pod.spec, pod.status, pod.metadata
    containers = spec.get("initContainers", []) + spec["containers"]
    statuses = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    with_id = {entry["name"] for entry in statuses if entry.get("imageID")}
    started = status["phase"] in ("Running", "Succeeded")
    conditions = {entry["type"]: entry for entry in status.get("conditions", ())}
    waiting = [entry.get("state", {}).get("waiting") for entry in statuses]
    return PodState(
        name=metadata.name,
        namespace=metadata.namespace,
        node=spec.get("nodeName"),
        phase=status["phase"],
        gates=tuple(gate["name"] for gate in spec.get("schedulingGates", ())),
        waiting_reasons=tuple(entry.get("reason") for entry in waiting if entry),
        uid=metadata.uid,
        version=int(metadata.resource_version),
        time=time.time(),
        labels=metadata.labels or {},
        annotations=metadata.annotations or {},
        images=frozenset(normalise(c["image"]) for c in containers),
        held_images=frozenset(
            normalise(c["image"]) for c in containers if started or c["name"] in with_id
        ),
        pulls_always=any(c["imagePullPolicy"] == "Always" for c in containers),
        ready=conditions.get("Ready", {}).get("status") == "True",
        unschedulable=conditions.get("PodScheduled", {}).get("reason") == "Unschedulable",
        terminating=metadata.deletion_timestamp is not None,
        deleted=deleted,
    )


def _chooser(where, attributes):
    return lambda pod: (
        all(getattr(pod, key) == value for key, value in attributes.items())
        and (where is None or where(pod))
    )


class Recorder:
    """A context manager. Queries choose pods by `where(state)` and by attributes: app="web"."""

    def __init__(self, api, gate=DEFAULT_GATE):
        self.gate = gate
        self.history = []
        """Every state of every pod, in resourceVersion order."""
        self._api = api
        self._latest = {}
        self._deleted = set()
        self._watch = Watch(api, paths.PODS, _Pod, self)

    def __enter__(self):
        threading.Thread(target=self._watch.run, daemon=True).start()
        wait_until(self._watch.synced.is_set, "the recorder's first list")
        return self

    def __exit__(self, *_):
        self._watch.stop()

    def pods(self, where=None, **attributes):
        """The pods that exist, as last seen. It asks nothing of the API server."""
        return list(filter(_chooser(where, attributes), list(self._latest.values())))

    def count(self, where=None, **attributes):
        return len(self.pods(where, **attributes))

    def gated(self, where=None, **attributes):
        return [pod for pod in self.pods(where, **attributes) if self.gate in pod.gates]

    def ungated(self, where=None, **attributes):
        return [pod for pod in self.pods(where, **attributes) if self.gate not in pod.gates]

    def catch_up(self):
        """Returns once it has seen every write made so far to a pod that exists."""
        stored = {
            pod.metadata.uid: int(pod.metadata.resource_version)
            for pod in Listing(self._api, paths.PODS, wire.Stored)
        }

        def has_seen(uid):
            known = self._latest.get(uid)
            return uid in self._deleted or (known and known.version >= stored[uid])

        wait_until(lambda: all(map(has_seen, stored)), "the recorder to catch up")

    def releases(self, where=None, *, until="ImagesPulled", warm_nodes=(), **attributes):
        """One `Release` for every removal of the gate from a chosen pod, in order.

        A pod is in flight if it has no gate, has not failed, and has never reached `until`. Under
        ImagesPulled it is enough to have a Pulled Event for each image, or a node that holds them:
        another pod has shown that, or the node is one of `warm_nodes`.
        `where` sees each state, so it can leave a pod out for
        as long as it is unschedulable, say.
        """
        self.catch_up()
        chosen = _chooser(where, attributes)
        held = defaultdict(set)
        gated, done, started_nodes, in_flight, releases = set(), set(), set(), {}, []

        pulled_at, version = self._pulled_events(), 0

        def has_arrived(pod):
            if until == "Ready":
                return pod.ready or pod.phase == "Succeeded"
            if until == "Started":
                return pod.started
            assert until == "ImagesPulled", until
            on_node = pod.node in warm_nodes or (pod.node and pod.images <= held[pod.node])
            reported = all(pulled_at.get((pod.uid, i), math.inf) < version for i in pod.images)
            return pod.pulled or reported or (on_node and not pod.pulls_always)

        for pod in self.history[:]:
            version = max(version, pod.version)
            held[pod.node] |= pod.held_images
            if has_arrived(pod):
                done.add(pod.uid)
            in_flight.pop(pod.uid, None)
            if chosen(pod):
                if pod.started:
                    started_nodes.add(pod.node)
                if not (pod.gates or pod.deleted or pod.phase == "Failed" or pod.uid in done):
                    in_flight[pod.uid] = pod
                if pod.uid in gated and self.gate not in pod.gates:
                    count = sum(not has_arrived(other) for other in in_flight.values())
                    releases.append(Release(pod, pod.time, count, len(started_nodes)))
            (gated.add if self.gate in pod.gates else gated.discard)(pod.uid)
        return releases

    def peak_in_flight(self, where=None, **options):
        """The most pods in flight after any release. Takes what `releases` takes."""
        return max((release.in_flight for release in self.releases(where, **options)), default=0)

    def _pulled_events(self):
        """Their resourceVersions, by pod and image. One etcd orders them with those of pods."""
        events = Listing(self._api, "/api/v1/events", _Event, {"fieldSelector": "reason=Pulled"})
        versions = {}
        for event in events:
            key = event.involved_object.get("uid"), normalise(event.message.split('"')[1])
            versions[key] = min(versions.get(key, math.inf), int(event.metadata.resource_version))
        return versions

    # The watch's handler.

    def put(self, item):
        self._note(_state_of(item))

    def drop(self, item):
        self._note(_state_of(item, deleted=True))

    def listed(self, items):
        """The order within a gap is lost, so releases come last: none is blamed wrongly."""
        states = {state.uid: state for state in map(_state_of, items)}
        was_gated = {pod.uid for pod in self.gated()}
        for uid in self._latest.keys() - states.keys():
            self._note(replace(self._latest[uid], deleted=True))
        for state in sorted(states.values(), key=lambda s: (s.uid in was_gated, s.version)):
            self._note(state)

    def _note(self, state):
        self.history.append(state)
        if state.deleted:
            self._deleted.add(state.uid)
            self._latest.pop(state.uid, None)
        else:
            self._latest[state.uid] = state
