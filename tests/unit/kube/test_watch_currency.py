"""How a watch knows that it is current: after a restore, behind a backlog, and at a takeover."""

import pytest
from urllib3.exceptions import ProtocolError, ReadTimeoutError

from podsluice.kube.paths import NODES
from tests.support.scripted_api import as_usual, no_answer, stream
from tests.unit.kube.test_watch import Watched, event

SILENT = ReadTimeoutError(None, "", "silent")


@pytest.fixture
def watched(api):
    return Watched(api)


def stream_lengths(api):
    seconds = [int(r.params["timeoutSeconds"]) for r in api.requests if r.verb == "WATCH"]
    return ["long" if length >= 300 else length for length in seconds]


def sleep(clock, seconds):
    return lambda: clock.sleep(seconds)


def test_streams_are_long_but_for_one_after_a_failure(api, clock, watched):
    watched.run(stream(sleep(clock, 60)), no_answer, stream(sleep(clock, 15)))
    assert stream_lengths(api) == ["long", "long", 15, "long"]


def test_a_quiet_stream_is_not_stale_until_its_bookmark_is_overdue(api, clock, caplog, watched):
    seen = []

    def note():
        seen.append(watched.watch.silent_for)

    watched.run(stream(sleep(clock, 60), note, sleep(clock, 20), note, SILENT), stream(note))
    assert (seen, stream_lengths(api)[:2]) == ([0, 15, 15], ["long", 15])


def test_silence_is_suspect_sooner_while_events_are_due(api, clock, watched):
    def check():
        watched.watch.check(events_are_due=True)

    quiet = stream(sleep(clock, 16), check, ProtocolError("shut down"))
    busy = stream(sleep(clock, 14), watched.store_moves_on, event("ADDED", "b", 5))
    watched.run(quiet, stream(sleep(clock, 15)), busy)
    assert stream_lengths(api) == ["long", 15, 15, "long"]


@pytest.mark.parametrize("end", [[ProtocolError("reset")], []], ids=["broken", "clean"])
def test_a_store_that_went_back_is_listed_again(watched, end):
    requests = watched.run(stream(event("ADDED", "lost", 50), *end))
    assert (requests, watched.names) == (["list", "1", "list", "1"], ["a"])


def test_a_restore_is_found_after_a_look_that_failed(api, clock, watched):
    api.script("GET", NODES, as_usual, no_answer)
    requests = watched.run(stream(event("ADDED", "lost", 50)), stream(sleep(clock, 15)))
    assert (requests, stream_lengths(api)[1]) == (["list", "1", "50", "list", "1"], 15)


def test_a_backlog_shows_as_staleness_and_is_skipped_by_a_list(clock, watched):
    seen = []

    def tick():
        clock.sleep(10)
        watched.watch.check(sample_every=10)

    def note():
        seen.append(watched.watch.silent_for)

    steps = [step for v in range(2, 7) for step in (event("MODIFIED", "a", v), note, tick)]
    requests = watched.run(stream(watched.store_moves_on, sleep(clock, 1), *steps))
    assert (seen, requests) == ([0, 0, 10, 20], ["list", "1", "list", "101"])
    assert watched.watch.silent_for == 0


def test_a_busy_watch_that_keeps_up_is_not_stale(api, clock, watched):
    def tick():
        api.version += 2
        clock.sleep(10)
        watched.watch.check(sample_every=10)

    def is_current():
        assert watched.watch.silent_for == 0

    steps = [s for v in range(4, 20, 2) for s in (tick, event("MODIFIED", "a", v), is_current)]
    assert watched.run(stream(*steps, watched.store_moves_on)) == ["list", "1", "18"]


class Takeover:
    def __init__(self, watched, list_seconds=0):
        self.watch, self.api, self.done, self.touches = watched.watch, watched.api, [], []
        self.api.script("GET", NODES, lambda serve: self.api.clock.sleep(list_seconds) or serve())
        self.watch.list_now()

    def event_at(self, seconds, version):
        line = (
            b'{"type":"MODIFIED","object":{"metadata":{"name":"a","resourceVersion":"%d"}}}'
            % version
        )
        self.api.clock.at(self.api.clock.elapsed + seconds, lambda: self.watch._handle(line))

    def catch_up(self):
        began = self.api.clock.elapsed
        self.watch.catch_up(lambda: self.done.append(True), lambda: self.touches.append(True))
        return self.api.clock.elapsed - began


def test_a_takeover_waits_for_the_watch_to_pass_the_store(api, watched):
    takeover = Takeover(watched)
    api.version = 9
    takeover.event_at(0.05, 8)
    takeover.event_at(0.15, 9)
    assert takeover.catch_up() == pytest.approx(0.15, abs=0.03)
    assert (takeover.done, takeover.touches) == ([True], [])


def test_a_takeover_causes_an_event_where_a_list_would_be_slow(api, watched):
    takeover = Takeover(watched, list_seconds=40)
    api.version = 9
    takeover.event_at(0.3, 10)
    assert takeover.catch_up() < 0.5
    assert (takeover.done, takeover.touches) == ([True], [True])


@pytest.mark.parametrize(("list_seconds", "longest_wait"), [(0, 0.3), (40, 5.6)])
def test_a_takeover_with_a_late_watch_falls_back_on_a_list(
    api, watched, list_seconds, longest_wait
):
    takeover = Takeover(watched, list_seconds)
    api.version = 9
    takeover.event_at(0.1, 8)
    assert (takeover.catch_up() < longest_wait, takeover.done) == (True, [])
    takeover.watch.list_now()
    assert takeover.done == [True]


@pytest.mark.parametrize("fault", ["restored", "no answer"])
def test_a_takeover_lists_when_revisions_prove_nothing(api, watched, fault):
    api.version = 50
    takeover = Takeover(watched)
    api.version = 20
    if fault == "no answer":
        api.script("GET", NODES, no_answer)
    takeover.catch_up()
    assert takeover.done == []
    takeover.watch.list_now()
    assert takeover.done == [True]


def test_what_a_stream_gives_after_we_end_it_costs_no_list(clock, caplog, watched):
    def end_it():
        watched.watch.check(events_are_due=True)

    still_encrypted = b'{"type":"ADDED","obj\x17\x03\x03\xfe\n'
    assert watched.run(stream(sleep(clock, 16), end_it, still_encrypted)) == ["list", "1", "1"]
    assert "failed" not in caplog.text
