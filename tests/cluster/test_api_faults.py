"""Whatever the API server does, no limit is exceeded and every pod is released."""

import pytest

from podsluice.kube import paths
from podsluice.model.marks import DEFAULT_GATE
from tests.support import manifests
from tests.support.fault_proxy import Cut, DropReply, ExpireInStream, Hold, Refuse, Silence
from tests.support.rollouts import HeldRollout, deny_releases, paced
from tests.support.waiting import holds_for, settles_at, wait_until

POD_WATCH = {"path": "/pods$", "watch": True}
# Not dry runs: if they failed too, the reconciler would stop sending releases after 2 s.
RELEASES = {"method": "PATCH", "path": "/pods/", "where": lambda r: "dryRun" not in r.query}


def test_the_api_server_restarts(private_cluster):
    cluster = private_cluster()
    rollout = HeldRollout(cluster)
    cluster.plane.restart_api_server()
    rollout.finish()
    assert rollout.podsluice.reconciler.running


@pytest.mark.parametrize("form", ["status", "in the stream"])
def test_a_watch_expires_with_pods_deleted_in_the_gap(cluster, proxy, form):
    rollout = HeldRollout(cluster, reconciler_kubeconfig=proxy.kubeconfig)
    with proxy.inject(Hold, **POD_WATCH):
        gone = [pod for pod in cluster.pods() if "schedulingGates" not in pod["spec"]]
        for pod in gone:
            cluster.delete(pod, force=True)
        settles_at(lambda: len(cluster.recorder.gated()), 12)
        if form == "status":
            expiry = proxy.inject(Refuse(410), times=1, **POD_WATCH)
            proxy.inject(Cut, times=1, **POD_WATCH)
        else:
            expiry = proxy.inject(ExpireInStream, times=1, **POD_WATCH)
        # No event gets through, so only a new list can show that the two slots are free.
        wait_until(lambda: len(cluster.recorder.gated()), equals=10)
        assert expiry.hits == 1
    # The deleted pods' pulls go on, so a later pod on one of their nodes has none to make.
    rollout.finish(warm_nodes=[pod["spec"]["nodeName"] for pod in gone])


def test_a_watch_goes_silent_with_its_socket_open(cluster, proxy):
    rollout = HeldRollout(cluster, reconciler_kubeconfig=proxy.kubeconfig)
    silence = proxy.inject(Silence, times=1, **POD_WATCH)
    wait_until(lambda: silence.hits)
    rollout.finish()
    assert "no longer leading" not in rollout.podsluice.reconciler.log()


def test_the_server_answers_429(cluster, proxy):
    rollout = HeldRollout(cluster, reconciler_kubeconfig=proxy.kubeconfig)
    with proxy.inject(Refuse(429, retry_after=1)) as throttling:
        cluster.kubelets.finish_pulls()
        wait_until(lambda: sum(r.matches(**RELEASES) for r in throttling.struck) >= 4)
        proxy.inject(Cut, times=4, watch=True)
        wait_until(lambda: any(request.watch for request in throttling.struck))
    refused = [request for request in throttling.struck if request.matches(**RELEASES)]
    first, again, *_ = [request.time for request in refused if request.path == refused[0].path]
    assert again - first >= 1
    rollout.finish()


def test_the_token_file_is_rotated(cluster):
    plane = cluster.plane
    accounts = ["before", "after"]
    tokens = [plane.token_for(cluster.namespace, name) for name in accounts]
    subjects = [
        {"kind": "ServiceAccount", "name": n, "namespace": cluster.namespace} for n in accounts
    ]
    cluster.create(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": cluster.namespace},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": subjects,
        }
    )
    token_file = plane.folder / f"{cluster.namespace}.token"
    token_file.write_text(tokens[0])
    kubeconfig = plane.write_kubeconfig(
        token_file.with_suffix(".yaml"), {"tokenFile": str(token_file)}
    )
    rollout = HeldRollout(cluster, reconciler_kubeconfig=kubeconfig)

    token_file.write_text(tokens[1] + "\n")
    cluster.api.delete(f"{paths.namespace(cluster.namespace)}/serviceaccounts/before")
    old = ("--token", tokens[0], "get", "--raw", "/version")
    wait_until(lambda: plane.run("kubectl", *old).returncode, "the old token to be refused")
    rollout.finish()


def test_a_lost_reply_keeps_the_slot_and_the_patch_is_sent_again(cluster, proxy):
    rollout = HeldRollout(cluster, reconciler_kubeconfig=proxy.kubeconfig)
    lost = proxy.inject(DropReply, **RELEASES)
    cluster.kubelets.finish_pulls()
    wait_until(lambda: len(cluster.registry.active) == 2 and lost.hits >= 2)
    settles_at(rollout.released, 4, seconds=1)
    lost.lift()
    with proxy.inject(Cut, **RELEASES) as never_sent:
        cluster.kubelets.finish_pulls()
        wait_until(lambda: never_sent.hits >= 6)
    assert len({request.path for request in never_sent.struck}) == 2
    rollout.finish()


def test_a_pod_whose_patch_is_refused_backs_off_and_holds_nobody_up(cluster, proxy):
    cluster.kubelets.add_nodes(1)
    deny_releases(cluster, cluster.create(manifests.pod("probe", "other:1")))
    cluster.install([paced(1, until="Ready")], reconciler_kubeconfig=proxy.kubeconfig)
    frozen = cluster.create(manifests.pod("frozen", labels={"frozen": "yes"}))
    cluster.create(manifests.deployment("web", 3))
    wait_until(lambda: cluster.recorder.count(app="web", ready=True), equals=3)
    wait_until(lambda: proxy.count(method="PATCH", path="/pods/frozen") >= 5)
    times = [r.time for r in proxy.requests if r.matches(method="PATCH", path="/pods/frozen")]
    for attempt in range(4):
        assert times[attempt + 1] - times[attempt] >= 0.1 * 2**attempt
    cluster.patch(frozen, {"metadata": {"labels": {"frozen": None}}})
    wait_until(lambda: cluster.recorder.count(name="frozen", ready=True))
    assert cluster.recorder.peak_in_flight(lambda pod: pod.name != "probe", until="Ready") == 1


def test_a_namesake_does_not_inherit_a_release(cluster, proxy):
    cluster.install([paced(1)], reconciler_kubeconfig=proxy.kubeconfig)
    with proxy.inject(Hold, **RELEASES) as held:
        first = cluster.create(manifests.pod("db-0"))
        wait_until(lambda: held.hits)
        cluster.delete(first, force=True)
        second = cluster.create(manifests.pod("db-0", gates=["example.com/quota"]))
    wait_until(lambda: "rejected" in cluster.installs[0].reconciler.log())
    holds_for(lambda: {"name": DEFAULT_GATE} in cluster.get(second)["spec"]["schedulingGates"])
    cluster.remove_gate(second, "example.com/quota")
    wait_until(lambda: cluster.recorder.ungated(uid=second["metadata"]["uid"]))
