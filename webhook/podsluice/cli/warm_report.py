"""What `podsluice warm` prints. The JSON is a public interface: add fields, and change none."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import typer

from podsluice.engine.warming.node_choice import Choice
from podsluice.engine.warming.run import Progress, WarmRun
from podsluice.model.text import counted, first_few, printable

_MOST_NODES_NAMED = 20


class ProgressLines:
    """Call it at will. It prints a line on stderr when the counts have changed, but not often."""

    def __init__(self, run: WarmRun) -> None:
        self._run, self._last, self._next_at = run, "", 0.0
        self._interval = 1.0 if sys.stderr.isatty() else 5.0

    def __call__(self) -> None:
        run = self._run
        line = (
            f"{sum(len(progress.warmed) for progress in run.workloads):,} of "
            f"{sum(len(progress.choice.cold) for progress in run.workloads):,} warmed, "
            f"{len(run.active) - len(run.gated):,} pulling, {len(run.gated):,} at the gate, "
            f"{sum(len(progress.failed) for progress in run.workloads):,} failed"
        )
        if line != self._last and not run.is_over and time.monotonic() >= self._next_at:
            self._last, self._next_at = line, time.monotonic() + self._interval
            typer.echo(line, err=True)


def warnings(choices: Iterable[Choice]) -> Iterator[str]:
    """Where the command may succeed and yet leave pulls to the rollout."""
    for target, fitting, warm, _ in choices:
        title = target.workload.title
        if not fitting:
            yield f"no Ready node fits {title}"
        if not target.images:
            yield f"{title} names no image that may be pulled"
        for image, policy in target.pull_policies.items():
            if warm and policy == "Always" and "@" not in image:
                yield (
                    f"{title}: nodes that hold {image} are skipped, even if the tag has moved "
                    "since; use a new tag or a digest"
                )


def as_json(run: WarmRun, *, dry_run: bool) -> dict[str, Any]:
    return {
        "dryRun": dry_run,
        "error": run.error or None,
        "workloads": list(map(_workload_json, run.workloads)),
    }


def summary(run: WarmRun, *, dry_run: bool) -> Iterator[str]:
    for progress in run.workloads:
        target, fitting, warm, cold = progress.choice
        if not target.images:
            yield printable(f"{target.workload.title}: no image to pull; nothing to do")
            continue
        if not cold:
            done = "nothing to do"
        elif dry_run:
            done = f"would warm {counted(len(cold), 'node')}: {_some(cold)}"
        else:
            done = f"warmed {len(progress.warmed):,} of {counted(len(cold), 'node')}"
        fit = f"fits {counted(fitting, 'node')}, {len(warm):,} warm already"
        yield printable(f"{target.workload.title}: {fit}; {done}")


def failures(run: WarmRun) -> Iterator[str]:
    if run.error:
        yield f"error: {run.error}"
    for progress in run.workloads:
        by_reason: dict[str, list[str]] = {}
        for node, reason in progress.failed.items():
            by_reason.setdefault(reason, []).append(node)
        title = progress.choice.target.workload.title
        for reason, nodes in by_reason.items():
            yield f"error: {title}: could not warm {_some(sorted(nodes))}: {reason}"


def _workload_json(progress: Progress) -> dict[str, Any]:
    target, fitting, warm, cold = progress.choice
    workload = target.workload
    return {
        "kind": workload.kind,
        "namespace": workload.namespace,
        "name": workload.name,
        "role": workload.role,
        "images": target.images,
        "fittingNodes": fitting,
        "alreadyWarm": sorted(warm),
        "toWarm": sorted(cold),
        "warmed": sorted(progress.warmed),
        "failed": [{"node": n, "reason": why} for n, why in sorted(progress.failed.items())],
    }


def _some(nodes: list[str]) -> str:
    hint = " (-o json names all)" if len(nodes) > _MOST_NODES_NAMED else ""
    return first_few(nodes, _MOST_NODES_NAMED) + hint
