"""Budgets that learn each registry's capacity."""

import json
import re

from podsluice.kube.shared_state import StateStore
from podsluice.kube.stored_capacities import read_capacities
from podsluice.model.marks import DEFAULT_SYSTEM_NAMESPACE
from tests.support import manifests
from tests.support.crds import install_crds
from tests.support.fault_proxy import Refuse
from tests.support.rollouts import paced
from tests.support.waiting import settles_at, wait_until

LEARNED = manifests.budget("pulls", match={}, perRegistry=True, maxInFlight="capacity", strict=True)
SMALL, LARGE = "small.example", "large.example"
PODS = 20


def stored(cluster):
    """By registry."""
    learned, damage = read_capacities(StateStore(cluster.api, DEFAULT_SYSTEM_NAMESPACE).read())
    assert damage == []
    return {name.removeprefix("pulls/"): known for name, known in learned.items()}


def stored_cut(cluster, host):
    known = stored(cluster).get(host)
    return known.reason if known and known.reason.startswith("cut") else None


def roll_out(cluster, name, host, pods):
    """One pod a node, so that each has to pull. A host port keeps them apart."""
    port = 8000 + sum(f"{name}{host}".encode())
    app = f"{name}-{host.partition('.')[0]}"
    cluster.create(manifests.deployment(app, pods, f"{host}/{name}:1", spread=port))


def wait_to_start(cluster, pods):
    wait_until(lambda: cluster.recorder.count(lambda pod: pod.started), equals=pods, timeout=120)


def capacities_exported(reconciler):
    samples = reconciler.metrics("podsluice_capacity").samples
    return {sample.labels["registry"]: sample.value for sample in samples}


def test_two_registries_are_learned_apart_shown_and_kept_by_the_next_leader(cluster):
    install_crds(cluster)
    cluster.create_all([paced(100), LEARNED])
    cluster.kubelets.configure(pull_time=1.0, manual=True)
    cluster.kubelets.add_nodes(3 * PODS)
    cluster.registry.configure(SMALL, limit=2)
    podsluice = cluster.install(None, probe=manifests.pod(), reconcilers=2)
    first = wait_until(podsluice.leader)
    roll_out(cluster, "web", SMALL, 6)
    cut = wait_until(lambda: stored_cut(cluster, SMALL))
    assert re.fullmatch(r"cut from [2-4] to [1-3]: \d pulls? got 429", cut)
    cluster.kubelets.configure(manual=False)
    roll_out(cluster, "web", LARGE, PODS)
    wait_to_start(cluster, 6 + PODS)
    wait_until(lambda: first.metrics().total("podsluice_pulls_total"), equals=6 + PODS)

    def is_stored():
        learned = {host: known.capacity for host, known in stored(cluster).items()}
        return learned == capacities_exported(first)

    settles_at(is_stored, True, seconds=1)
    learned = stored(cluster)
    small, large = learned[SMALL], learned[LARGE]
    assert small.capacity <= 4 < large.capacity
    assert large.reason.startswith("raised from ")

    metrics = first.metrics()
    assert metrics.total("podsluice_pulls_total", registry=LARGE) == PODS
    assert metrics.total("podsluice_pull_seconds_sum", registry=LARGE) >= PODS * 0.99
    failures = "podsluice_pull_failures_total"
    assert metrics.total(failures, registry=SMALL, **{"class": "overload"}) >= 1
    assert metrics.total(failures, registry=LARGE) == 0

    expected = {f"pulls/{host}": (known.capacity, known.reason) for host, known in learned.items()}

    def in_the_budgets_status():
        entries = cluster.get(LEARNED).get("status", {}).get("capacities", ())
        return {each["allowance"]: (each["capacity"], each["reason"]) for each in entries}

    wait_until(in_the_budgets_status, equals=expected)

    first.terminate()
    second = wait_until(lambda: podsluice.leader() is not first and podsluice.leader())
    cluster.kubelets.configure(manual=True)
    cluster.registry.configure(SMALL, limit=PODS)
    roll_out(cluster, "api", SMALL, small.capacity + 2)
    roll_out(cluster, "api", LARGE, large.capacity + 2)

    def in_flight():
        metrics = second.metrics("podsluice_pulls_in_flight")
        return [metrics.total("podsluice_pulls_in_flight", registry=h) for h in (SMALL, LARGE)]

    settles_at(in_flight, [small.capacity, large.capacity])
    assert capacities_exported(second) == {SMALL: small.capacity, LARGE: large.capacity}

    budgets = json.loads(cluster.cli("status", "-o", "json").stdout)["budgets"]
    assert {b["allowance"]: (b["capacity"], b["capacityReason"]) for b in budgets} == expected
    assert all(budget["limit"] == budget["capacity"] for budget in budgets)
    waiting = cluster.recorder.gated(app="api-small")[0]
    explained = cluster.cli("explain", waiting.name, "-n", cluster.namespace).stdout
    assert small.reason in " ".join(explained.split())


def test_without_the_right_to_read_events_pulls_are_timed_from_pod_status(cluster, proxy):
    cluster.kubelets.configure(pull_time=1.0)
    cluster.kubelets.add_nodes(12)
    proxy.inject(Refuse(403), method="GET", path="/events$")
    podsluice = cluster.install([paced(100), LEARNED], reconciler_kubeconfig=proxy.kubeconfig)
    roll_out(cluster, "web", LARGE, 12)
    wait_until(lambda: capacities_exported(podsluice.reconciler).get(LARGE, 0) > 4)
    assert podsluice.reconciler.log().count("pulls are timed from pod status") == 1
