"""The ramp, through the real API server and scheduler."""

import time

import pytest

from podsluice.model.durations import NEVER, parse_time
from podsluice.model.marks import GATED_LABEL, RELEASED_AT_ANNOTATION
from tests.support import manifests
from tests.support.cluster import as_yaml
from tests.support.fault_proxy import Delay
from tests.support.rollouts import RAMP, assert_waves, paced
from tests.support.waiting import holds_for, settles_at, wait_until


def assert_ramp_held(cluster):
    releases = cluster.recorder.releases()
    assert len(releases) == 81
    assert [r for r in releases if r.in_flight > max(1, 2 * r.started_nodes)] == []


def test_81_pods_go_in_five_waves_without_node_status(cluster):
    cluster.kubelets.configure(manual=True, status_period=NEVER)
    cluster.kubelets.add_nodes(81)
    cluster.install([paced(RAMP)])
    cluster.create(manifests.deployment("web", 81, "nginx:1.27", spread=True))
    assert_waves(cluster, [1, 2, 6, 18, 54])
    assert_ramp_held(cluster)


def test_the_limit_holds_with_the_pod_watch_seconds_late(cluster, proxy):
    cluster.kubelets.configure(pull_time=1, status_period=NEVER)
    cluster.kubelets.add_nodes(81)
    cluster.install([paced(RAMP)], reconciler_kubeconfig=proxy.kubeconfig)
    late = proxy.inject(Delay(2), path="/pods$", watch=True)
    cluster.create(manifests.deployment("web", 81, "nginx:1.27", spread=True))
    wait_until(lambda: cluster.recorder.count(ready=True), equals=81, timeout=120)
    assert late.hits
    assert_ramp_held(cluster)
    assert proxy.count(method="PATCH", path="/pods/") == 81


def test_a_release_removes_our_marks_and_nothing_else(cluster):
    cluster.install([paced(1)])
    began = time.time()
    pod = cluster.create(manifests.pod("one", labels={"team": "a"}, annotations={"note": "b"}))
    assert GATED_LABEL in pod["metadata"]["labels"]
    wait_until(lambda: cluster.recorder.ungated())
    stored = cluster.get(pod)
    annotations = stored["metadata"]["annotations"]
    assert began - 1 <= parse_time(annotations.pop(RELEASED_AT_ANNOTATION)) <= time.time()
    assert annotations == pod["metadata"]["annotations"]
    assert stored["metadata"]["labels"] == {"team": "a"}
    assert "schedulingGates" not in stored["spec"]


def test_the_ramp_moves_on_by_itself_when_a_node_settles(cluster):
    cluster.install([paced(RAMP, nodeSettleTime="1m")])
    cluster.create(manifests.deployment("web", 6, nodeSelector={"pool": "none"}))
    wait_until(lambda: len(cluster.recorder.gated()), equals=5)
    settles = time.time() + 4
    cluster.kubelets.add_nodes(2, images=["docker.io/library/nginx:1.27"], ready_for=56)
    settles_at(lambda: len(cluster.recorder.ungated()), 4)
    # A condition's time has whole seconds.
    assert min(release.time for release in cluster.recorder.releases()[1:]) >= settles - 1


@pytest.mark.parametrize(("until", "free"), [("ImagesPulled", 3), ("Started", 3), ("Ready", 1)])
def test_a_running_pod_keeps_its_slot_only_until_ready(cluster, until, free):
    cluster.kubelets.configure(ready_after=NEVER)
    cluster.kubelets.add_nodes(3)
    cluster.install([paced(1, until=until)])
    cluster.create(manifests.deployment("web", 3, spread=True))
    settles_at(lambda: cluster.recorder.count(started=True), free)
    cluster.kubelets.configure(ready_after=0)
    wait_until(lambda: cluster.recorder.count(ready=True), equals=3)
    assert cluster.recorder.peak_in_flight(until=until) == 1


def test_file_edits_apply_to_waiting_pods_and_a_bad_one_changes_nothing(cluster):
    podsluice = cluster.install([paced(1)])
    cluster.create(manifests.deployment("web", 6))
    settles_at(lambda: (len(cluster.recorder.gated()), cluster.recorder.count()), (5, 6))

    podsluice.write_policy(as_yaml(paced("2 * warmNode")))
    wait_until(lambda: podsluice.reconciler.metrics().total("podsluice_policy_errors"))
    holds_for(lambda: len(cluster.recorder.gated()), equals=5)
    assert "policy.yaml:9: spec.release.maxInFlight" in podsluice.reconciler.log()
    assert "use 'warmNodes'" in podsluice.reconciler.log()

    podsluice.write_policy(as_yaml(paced(4)))
    settles_at(lambda: len(cluster.recorder.gated()), 2)


def test_observe_counts_what_it_would_have_held(cluster):
    podsluice = cluster.install([paced(2, spec={"mode": "Observe"})])
    metrics = podsluice.reconciler.metrics
    cluster.create(manifests.deployment("web", 5))
    wait_until(lambda: metrics().total("podsluice_observed_pods_total"), equals=5)
    assert metrics().total("podsluice_observed_pods_total", would_wait="true") == 3
    assert not any(state.gates for state in cluster.recorder.history)
