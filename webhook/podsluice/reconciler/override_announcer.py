"""Leaves a log line and an Event when an expedite, a pause or a bypass begins or ends."""

import logging
from dataclasses import replace

from podsluice.engine.cache.state import ClusterState
from podsluice.engine.overrides import Action, Override, Overrides, attribution
from podsluice.kube.api_errors import is_retryable
from podsluice.kube.client import Api, ApiError
from podsluice.kube.cluster_sync import LiveCluster
from podsluice.kube.events import PodEvent, write_event
from podsluice.kube.leader_election import Term
from podsluice.kube.retry_queue import RetryQueue
from podsluice.kube.stored_overrides import key_of
from podsluice.model.durations import NEVER, format_time
from podsluice.model.marks import STATE_CONFIG_MAP
from podsluice.serving.supervisor import Supervisor

log = logging.getLogger(__name__)

_EVENTS_PER_SECOND = 10
_STARTED = {Action.EXPEDITE: "Expedited", Action.PAUSE: "Paused", Action.BYPASS: "Bypassed"}


class OverrideAnnouncer:
    """A new leader logs those in force again. Their Events have the same names, so none repeats."""

    def __init__(self, api: Api, cluster: LiveCluster) -> None:
        self._api, self._cluster = api, cluster
        self._events: RetryQueue[tuple[PodEvent, Term]] = RetryQueue(
            _EVENTS_PER_SECOND, cluster.clock
        )
        self._seen: tuple[Overrides, Term] | None = None
        self._in_force: dict[str, Override] = {}
        self._next_end = NEVER

    def follow(self, state: ClusterState, term: Term, now: float) -> None:
        if self._seen == (state.overrides, term) and now < self._next_end:
            return
        before = self._in_force if self._seen and self._seen[1] is term else {}
        stored = {key_of(override): override for override in state.overrides}
        self._seen = state.overrides, term
        self._in_force = {key: each for key, each in stored.items() if each.is_in_force(now)}
        self._next_end = min((each.until for each in self._in_force.values()), default=NEVER)
        for key, override in self._in_force.items():
            if override != before.get(key):
                text = f"{_STARTED[override.action]} {override.subject} {override.terms}"
                self._announce(override, _STARTED[override.action], text, term)
        for key, override in before.items():
            if key not in self._in_force:
                self._announce_end(override, stored.get(key), term, now)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.start("overrides", lambda: self._events.serve(self._write))

    def stop(self) -> None:
        self._events.close()

    def _announce_end(self, was: Override, stored: Override | None, term: Term, now: float) -> None:
        end = stored if stored and stored.ended else replace(was, by="", reason="")
        expired = not end.ended and (stored or was).until <= now
        how = "has expired" if expired else f"was ended{attribution(end.by, end.reason)}"
        text = f"The {was.action} of {was.subject} {how}"
        self._announce(replace(end, until=was.until), f"{was.action.capitalize()}Ended", text, term)

    def _announce(self, override: Override, reason: str, text: str, term: Term) -> None:
        target, until = override.target, format_time(override.until)
        details = {"namespace": override.namespace, "by": override.by, "reason": override.reason}
        workload = {"workload": target.name.short} if target else {}
        log.info("%s", text, extra={"action": override.action, **details, **workload})
        action, identity = override.action.capitalize(), f"{key_of(override)} {until} {text}"
        if target:
            about = override.namespace, target.name.name, target.uid
            kind = target.api_version, target.name.kind
        else:
            home = self._cluster.installation.system_namespace
            about, kind = (home, STATE_CONFIG_MAP, self._cluster.shared_uid), ("v1", "ConfigMap")
        event = PodEvent(*about, action, reason, text, False, identity, *kind)
        self._events.add(identity, (event, term))

    def _write(self, job: tuple[PodEvent, Term]) -> None:
        event, term = job
        try:
            write_event(self._api, event, self._cluster.clock.now())
        except ApiError as error:
            log.warning("cannot write an Event: %s", error, extra={"namespace": event.namespace})
            if is_retryable(error) and term.holds:
                self._events.add(event.identity, job, self._events.back_off(event.identity))
