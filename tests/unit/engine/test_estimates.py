import statistics
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podsluice.engine.reports.estimates.census import Census
from podsluice.engine.reports.estimates.outlook import Estimate, Outlook, outlook_of
from podsluice.engine.reports.explain import explain, explain_pods
from podsluice.engine.reports.news import Standing, is_due
from podsluice.engine.reports.workloads import estimate_text, event_note, workload_report
from podsluice.model.workloads import WorkloadName, WorkloadSize
from tests.support.estimates import SCENARIOS, guesses
from tests.support.world import NOT_FOUND, World, budget, policy

APP = WorkloadName("shop", "ReplicaSet", "app")


def finish(world, names, seconds=60):
    released_at = world.now
    world.now += seconds
    for name in names:
        world.run_on(name, f"node-of-{name}")
        world.change(name, released_at=released_at, started_at=world.now, ready_at=world.now)
    return world.plan()


def outlook(world, size=None):
    census = Census(list(world.state.pods.values()), world.now)
    return outlook_of(world.state, census, {APP: size} if size else {})


def report(world, size=None):
    found = outlook(world, size)
    [workload] = [each for each in found.census.workloads if each.name == APP]
    return workload_report(world.state, found, workload, with_place=True)


@pytest.mark.parametrize("name", SCENARIOS)
def test_after_two_waves_the_median_error_is_small(name):
    made = guesses(*SCENARIOS[name], jitter=0.1)
    assert statistics.median(guess.error for guess in made) < 0.15


def test_it_is_unknown_until_a_pod_has_started_and_then_counts_the_waves():
    world = World(policy(2))
    names = world.add(8)
    first = world.plan()
    assert report(world).eta_seconds is None
    finish(world, first)
    found = report(world)
    assert found.eta_low_seconds < found.eta_seconds == 180 < found.eta_high_seconds
    last = explain_pods(world.state, outlook(world), [world.state.pods[names[-1]]])
    assert last.eta_seconds == 120


def test_pods_that_a_rolling_update_has_yet_to_make_are_counted():
    world = World(policy(9))
    world.add(2)
    finish(world, world.plan())
    world.add(2)
    world.plan()
    found = report(world, WorkloadSize(40, to_update=40, at_once=2))
    assert (found.pods["done"], found.total, found.eta_seconds) == (2, 40, 19 * 60)


@pytest.mark.parametrize("trouble", ["limit of 0", "refused", "unschedulable", "hangs"])
def test_it_is_unknown_when_pacing_does_not_decide(trouble):
    world = World(policy(1, slotTimeout="1h"))
    world.add(5)
    [second] = finish(world, world.plan())
    assert report(world).eta_seconds == 240
    if trouble == "limit of 0":
        world.use(policy(0))
    elif trouble == "refused":
        world.bind(second, "n", pull_error=NOT_FOUND)
    elif trouble == "unschedulable":
        world.change(second, has_gate=False, unschedulable=True)
    else:
        world.wait(600)
    world.plan()
    assert report(world).eta_seconds is None


@pytest.mark.parametrize(("per", "warns"), [("5m", False), ("20m", True)])
def test_a_progress_deadline_is_missed_by_a_gap_and_not_by_the_total(per, warns):
    world = World(policy(9, maxWait="Never"), budget(rate={"pods": 1, "per": per}))
    world.add(6)
    finish(world, world.plan())
    found = report(world, WorkloadSize(6, 6, progress_deadline=600, progressed_at=world.now))
    assert 600 < found.eta_seconds < found.eta_high_seconds < 1.15 * found.eta_seconds
    assert (found.deadline_warning is not None) == warns


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 4)), max_size=5),
    st.sampled_from(["Owner", "Namespace"]),
)
def test_the_place_in_a_budgets_line_is_the_order_of_release(workloads, fair_by):
    world, names = World(policy(50), budget(maxInFlight=0, fairBy=fair_by)), []
    for number, (namespace, count) in enumerate(workloads):
        fields = {"namespace": namespace, "priority": int(number == 1), "image": f"w{number}:1"}
        names += world.add(count, owner=f"w{number}", **fields)
    world.plan()
    places = {name: explain(world.state, world.state.pods[name], world.now).place for name in names}
    assert all((place.of, place.budget) == (len(names), "shared") for place in places.values())
    world.use(policy(50), budget(maxInFlight=50, fairBy=fair_by))
    assert [places[name].position for name in world.plan()] == list(range(1, len(names) + 1))


def test_a_workloads_event_names_nothing_of_another_tenant():
    shared = budget(maxInFlight=1, perRegistry=True, groupBy="pod.labels['db']")
    world = World(policy(9), shared)
    theirs = {"owner": "rival", "namespace": "rival", "image": ["rival:1", "rival.example/a:1"]}
    world.add(3, labels={"db": "orders"}, **theirs)
    world.add(1, labels={"db": "rival"}, **theirs)
    world.plan()
    world.add(2, labels={"db": "orders"})
    world.plan()
    found = report(world)
    assert "of 4 in budget shared/docker.io[orders]" in event_note(found)
    assert "rival" not in repr(found)


def test_events_follow_news_soon_progress_slowly_and_outlive_their_expiry():
    told = Standing(0, ("Budget", "hub"), Estimate(9000, 8000, 10000), False, None, (1,))

    def first_due(left=9000, **changes):
        news = (
            told._replace(at=at, estimate=Estimate(left - at, 0, 0), **changes)
            for at in range(3600)
        )
        return next(new.at for new in news if is_due(told, new))

    assert first_due(cause=("GroupFull", "pace")) == first_due(left=12000) == 30
    assert first_due(progress=(2,)) == 120
    assert first_due() == 1800


def test_a_range_is_rounded_outwards():
    assert estimate_text(Estimate(310, 263, 357)) == "4m to 6m"
    assert estimate_text(Estimate(0, 0, 0)) == "at most 1s"


def test_a_long_estimate_gives_way_often_and_comes_out_the_same():
    world = World(policy(2, maxWait="Never"))
    world.add(1200)
    finish(world, world.plan())
    in_census, in_projection = Mock(), Mock()
    census = Census(list(world.state.pods.values()), world.now, give_way=in_census)
    found = Outlook(census, {})
    found.read(world.state, census.workloads)
    found.project(in_projection)
    assert in_census.call_count == 6
    assert in_projection.call_count > 500
    assert found.end_of(census.workloads[0]).likely == report(world).eta_seconds


@pytest.mark.parametrize("reason", ["Paused by admin: a test", "Paused by admin: a test."])
def test_an_events_reason_ends_in_one_full_stop(reason):
    world = World(policy(1))
    world.add(2)
    world.plan()
    found = report(world)
    found.reason = reason
    assert "Paused by admin: a test. " in event_note(found)
