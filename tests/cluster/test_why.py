"""A pod says why it waits: in `explain`, in `status`, in Events and in its policy's status."""

import json
import subprocess
import sys

from podsluice.kube import paths
from tests.support import manifests
from tests.support.crds import install_crds
from tests.support.rollouts import RAMP, paced
from tests.support.waiting import holds_for, settles_at, wait_until

HUB = manifests.budget("hub", match={}, maxInFlight=5, rate={"pods": 80, "per": "6h"})
HOSTILE = "[bold]\x1b[31mred"


def start_rollout(cluster, policy, **install):
    install_crds(cluster)
    cluster.create_all([policy, HUB])
    cluster.kubelets.configure(manual=True)
    cluster.kubelets.add_nodes(4)
    podsluice = cluster.install(None, probe=manifests.pod(), **install)
    cluster.create(manifests.deployment("web", 4, spread=True, annotations={"team": HOSTILE}))
    wait_until(lambda: cluster.recorder.count(lambda pod: pod.node))
    wait_until(lambda: (len(cluster.recorder.gated()), len(cluster.registry.active)), equals=(3, 1))
    return podsluice


def test_explain_and_status_need_no_running_podsluice(cluster):
    podsluice = start_rollout(cluster, paced(RAMP, groupBy="pod.annotations['team']"))
    [pulling], waiting = cluster.recorder.ungated(), cluster.recorder.gated()[0]
    cluster.cli("bypass", "--for", "1h", "-n", "default")
    alive = json.loads(cluster.cli("status", "-o", "json").stdout)
    assert alive["leader"]["identity"] == podsluice.lease_holder()
    assert alive["warnings"] == []
    podsluice.reconciler.terminate()
    podsluice.stop()

    text = cluster.cli("explain", f"{cluster.namespace}/{waiting.name}").stdout
    for words in (
        "Cause:     GroupFull",
        "Formula:   max(1, 2 * warmNodes) = 1 with warmNodes=0",
        r"group [bold]\x1b[31mred",
        "Budget:    hub: 1 of 5 in flight, 1 of 80 spent per 6h, 3 waiting",
        f"Held by:   {cluster.namespace}/{pulling.name} on {pulling.node}",
        " of 3 in its group",
        "maxWait lets it go",
        "no reconciler leads",
    ):
        assert words in text
    found = json.loads(
        cluster.cli("explain", waiting.name, "-n", cluster.namespace, "-o", "json").stdout
    )
    assert (found["cause"], found["policy"], found["group"]) == ("GroupFull", "pace", HOSTILE)
    assert found["formula"] == {
        "source": RAMP,
        "inputs": {"warmNodes": 0},
        "result": 1,
        "error": None,
    }

    status = cluster.cli("status").stdout
    assert "[>>>>>>..................] 0/4 done, 1 in flight (limit 1), 3 waiting" in status
    assert "namespace default until" in status
    missing = cluster.cli("explain", "nobody")
    assert missing.returncode == 1
    assert "no pod nobody in namespace default" in missing.stderr


def test_status_watches_a_rollout_that_kubectl_apply_speeds_up(cluster):
    start_rollout(cluster, paced(1))
    command = [sys.executable, "-m", "podsluice", "status", "--watch", "-o", "json"]
    command += ["--kubeconfig", cluster.plane.kubeconfig]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            overviews = map(json.loads, watch.stdout)
            assert next(overviews)["gatedPods"] == 3
            cluster.plane.run("kubectl", "apply", "-f", "-", input=json.dumps(paced(3)))
            # Its own watches may show the two releases before the edit that led to them.
            sped_up = (o["rollouts"] for o in overviews if o["gatedPods"] == 1)
            [rollout] = next(found for found in sped_up if found[0]["formula"]["result"] != 1)
            assert (rollout["pods"]["inFlight"], rollout["formula"]["result"]) == (3, 3)
        finally:
            watch.kill()


def test_a_resources_status_has_its_counts_and_tells_of_a_bad_edit(cluster):
    start_rollout(cluster, policy := paced(1))

    def status(resource):
        found = cluster.get(resource).get("status") or {"conditions": [{}]}
        ready = found["conditions"][0].get("status")
        return found.get("observedGeneration"), ready, found.get("waiting"), found.get("inFlight")

    wait_until(lambda: (status(policy), status(HUB)), equals=((1, "True", 3, 1),) * 2)
    cluster.patch(policy, {"spec": {"release": {"maxInFlight": "4 * warmNode"}}})
    never_good = cluster.create(paced("1 +", "broken", {"priority": 9}))
    wait_until(lambda: status(never_good), equals=(1, "False", 0, 0))
    settles_at(lambda: status(policy), (2, "False", 3, 1))
    message = cluster.get(policy)["status"]["conditions"][0]["message"]
    assert "last good version stays in force" in message
    assert "use 'warmNodes'" in message
    cluster.patch(policy, {"spec": {"release": {"maxInFlight": 4}}})
    wait_until(lambda: status(policy), equals=(3, "True", 0, 4))


def test_one_event_for_each_cause_and_then_no_more_writes(cluster, proxy):
    start_rollout(cluster, paced(1), reconciler_kubeconfig=proxy.kubeconfig)
    waiting = cluster.recorder.gated()[0]

    def reasons():
        events = cluster.api.get(paths.events(cluster.namespace))["items"]
        return sorted(event["reason"] for event in events if event.get("action") == "Hold")

    wait_until(reasons, equals=["GroupFull"] * 3)
    assert time_of_first_event(proxy) - waiting.time > 8
    [pulling] = cluster.recorder.ungated()
    cluster.kubelets.switch_off()
    failure = {"reason": "ErrImagePull", "message": "nginx:1.27: not found\n\x1b[2J"}
    container = {"name": "app-0", "image": "nginx:1.27", "state": {"waiting": failure}}
    cluster.set_status(manifests.pod(pulling.name), {"containerStatuses": [container]})
    wait_until(reasons, equals=["GroupFull"] * 3 + ["PullRefused"] * 3)
    described = cluster.plane.run(
        "kubectl", "describe", "pod", waiting.name, "-n", cluster.namespace
    )
    assert r"was refused: nginx:1.27: not found\n\x1b[2J" in described.stdout

    def writes():
        others = ("/leases", "/events")
        return proxy.count(
            where=lambda r: r.method != "GET" and not any(p in r.path for p in others)
        )

    holds_for(lambda: (writes(), reasons()), 12, equals=(writes(), reasons()))
    # The workload's own Event is repeated once for the new cause, 30 s after the first.
    assert proxy.count(where=lambda r: r.matches("POST", "/events$")) <= 6 + 2


def time_of_first_event(proxy):
    return next(r.time for r in proxy.requests if r.matches("POST", "/events$"))
