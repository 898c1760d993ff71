"""How a workload replaces its pods, read from its manifest."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from podsluice.engine.workloads.fields import Fields
from podsluice.engine.workloads.workload import Workload
from podsluice.model.amounts import Amount, parse_amount
from podsluice.policy.problems import quoted, suggestion

_NONE, _ONE = Amount(0), Amount(1)
_QUARTER, _ALL = Amount(25, True), Amount(100, True)


@dataclass(frozen=True, slots=True)
class Strategy:
    max_surge: Amount
    max_unavailable: Amount
    rounds_unavailable_up: bool = False
    partition: Amount = _NONE
    """How many pods stay as they are."""
    min_ready_seconds: int = 0
    caveat: str = ""
    """Completes a sentence that begins with the workload."""

    def room(self, replicas: int) -> tuple[int, int]:
        """How many pods there may be above the replicas, and how many fewer may be available."""
        surge = self.max_surge.of(replicas, round_up=True)
        unavailable = self.max_unavailable.of(replicas, round_up=self.rounds_unavailable_up)
        return surge, unavailable if surge else max(unavailable, 1)


class _Form(NamedTuple):
    """Where under `spec` a built-in kind keeps its strategy, and what it means if it is silent."""

    default: Strategy
    section: str = ""
    types: tuple[str, ...] = ()


_ROLLING = Strategy(_QUARTER, _QUARTER)
_ONE_BY_ONE = Strategy(_NONE, _ONE, rounds_unavailable_up=True)
_RECREATE = Strategy(_NONE, _ALL)
_ON_DELETE = Strategy(
    _NONE, _ONE, partition=_ALL, caveat="replaces a pod only when it is deleted, so none is here"
)
_SET_TYPES = ("RollingUpdate", "OnDelete")
_FORMS = {
    "Deployment": _Form(_ROLLING, "strategy", types=("RollingUpdate", "Recreate")),
    "StatefulSet": _Form(
        replace(_ONE_BY_ONE, rounds_unavailable_up=False), "updateStrategy", types=_SET_TYPES
    ),
    "DaemonSet": _Form(_ONE_BY_ONE, "updateStrategy", types=_SET_TYPES),
    "ReplicaSet": _Form(_ON_DELETE),
    "ReplicationController": _Form(_ON_DELETE),
}
_FIELDS = {"maxSurge": "max_surge", "maxUnavailable": "max_unavailable", "partition": "partition"}


def strategy_of(workload: Workload) -> Strategy:
    """Raises InputError."""
    spec = Fields(workload.document, workload.spec, tuple(workload.spec_path))
    form = _FORMS.get(workload.like, _Form(_RECREATE))
    strategy = _as_written(spec.at(form.section), form) if form.section else form.default
    if workload.update_caveat:
        strategy = replace(strategy, caveat=f"is updated here without {workload.update_caveat}")
    return replace(
        strategy,
        min_ready_seconds=spec.count("/spec.minReadySeconds", 0),
        rounds_unavailable_up=strategy.rounds_unavailable_up or workload.rounds_unavailable_up,
    )


def _as_written(section: Fields, form: _Form) -> Strategy:
    name = section.text("type") or "RollingUpdate"
    if name not in form.types:
        raise section.at("type").error(f"unknown type {quoted(name)}", suggestion(name, form.types))
    if name in ("Recreate", "OnDelete"):
        return _RECREATE if name == "Recreate" else _ON_DELETE
    numbers = section.at("rollingUpdate")
    given: dict[str, Any] = {
        field: parse_amount(numbers.amount(key, 0))
        for key, field in _FIELDS.items()
        if numbers.at(key).value is not None
    }
    return replace(form.default, **given)
