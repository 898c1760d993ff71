"""Whether this cluster needs podsluice, in plain words."""

from collections.abc import Iterator
from enum import StrEnum

import msgspec

from podsluice.engine.survey.analysis import Analysis
from podsluice.engine.survey.recording import INTERRUPTED
from podsluice.engine.survey.registries import RegistryLoad
from podsluice.model.text import counted

_FEW_FAILURES = 3
_MOST_REASONS = 8


class Answer(StrEnum):
    NEEDED = "needed"
    NOT_NEEDED = "notNeeded"
    UNKNOWN = "unknown"
    PACED = "paced"


class Verdict(msgspec.Struct):
    answer: Answer
    headline: str
    reasons: list[str]


def verdict_of(analysis: Analysis) -> Verdict:
    if INTERRUPTED in analysis.recording.progress.missing:
        partial = "The figures cover only the part that it had read. Run it again, to its end."
        return Verdict(
            Answer.UNKNOWN, "There is no telling: the survey was interrupted.", [partial]
        )
    answer, headline, reasons = _judge(analysis)
    return Verdict(answer, headline, [*reasons[:_MOST_REASONS], *_about_bursts(analysis)])


def _judge(analysis: Analysis) -> tuple[Answer, str, list[str]]:
    loads = analysis.loads
    held = [start for start in analysis.starts if start.was_held]
    harm = [text for load in loads for text in _harm(load)]
    if held:
        headline = f"podsluice paced {len(held):,} of {counted(len(analysis.starts), 'pod')}."
        proofs = [text for load in loads for text in _proof(load, analysis.window[1])]
        return Answer.PACED, headline, [*proofs, *harm]
    if any(load.capacity.value for load in loads):
        return Answer.NEEDED, "podsluice would help: pulls overloaded a registry.", harm
    if not analysis.recording.progress.has_events:
        return Answer.UNKNOWN, "There is no telling without the right to read Events.", harm
    if not any(load.downloads.peak for load in loads) and not harm:
        advice = "Survey again within an hour of a large rollout, or watch one with --for."
        return Answer.UNKNOWN, "There is no telling yet: no image was downloaded.", [advice]
    stormy = {storm.load.name: storm.load for storm in analysis.storms}
    doubts = [
        f"{name} served {counted(load.downloads.peak, 'pull')} at once, and too few ran at a lower "
        "load to show whether that slowed them. Pull one of those images on one more node while "
        "the cluster is quiet, and survey again."
        for name, load in stormy.items()
        if load.downloads.peak and not load.capacity.is_unsaturated
    ]
    if harm or doubts:
        return Answer.UNKNOWN, "It is not clear whether podsluice would help.", harm + doubts
    peak = counted(max(load.downloads.peak for load in loads), "pull")
    seen = f"No registry slowed down or refused a pull for overload, with up to {peak} at once."
    caution = "A larger rollout than these may differ. Survey again after one."
    return Answer.NOT_NEEDED, "You do not need podsluice for pulls like these.", [seen, caution]


def _harm(load: RegistryLoad) -> Iterator[str]:
    capacity, overloads = load.capacity, _overloads(load)
    if capacity.refuses_past:
        yield (
            f"{load.name} failed {counted(overloads, 'pull')} while about "
            f"{capacity.refuses_past:,} were under way. Pacing avoids those failures, and the "
            "back-off after each."
        )
    elif overloads >= _FEW_FAILURES:
        yield (
            f"{load.name} failed {counted(overloads, 'pull')} with a 429, a 5xx, a reset or a "
            "time-out, also at a low load. That looks like a quota, which a budget's rate can keep "
            "to, or an outage, which pacing does not cure."
        )
    if found := capacity.throughput:
        yield (
            f"{load.name} serves about {counted(capacity.bandwidth or 1, 'pull')} at full speed, "
            f"and {round(found.concurrency):,} at once took {found.slowdown:.1f} times as long. "
            "Pacing gets the first pods Ready sooner, but adds no bandwidth for the last."
        )


def _proof(load: RegistryLoad, now: float) -> Iterator[str]:
    """Paced pods apart from the others, since the Events may still show a storm from before."""
    paced = load.traffic(now, held=True)
    if not 0 < paced.peak_pulls < paced.peak_demand:
        return
    text = (
        f"{load.name}, paced pods: up to {paced.peak_demand:,} nodes wanted to pull at once, up to "
        f"{paced.peak_pulls:,} did, and overload failed {counted(paced.overloads, 'pull')}."
    )
    others = load.traffic(now, held=False)
    if others.overloads or others.peak_pulls > paced.peak_pulls:
        text += (
            f" Other pods: up to {counted(others.peak_pulls, 'pull')} at once, and overload "
            f"failed {others.overloads:,}."
        )
    yield text


def _overloads(load: RegistryLoad) -> int:
    return sum(event.count for pull in load.pulls for event in pull.overloads)


def _about_bursts(analysis: Analysis) -> Iterator[str]:
    if not (peak := max((burst.peak for burst in analysis.bursts), default=0)):
        return
    where = " on nodes that had their images" if analysis.recording.progress.has_events else ""
    yield (
        f"Up to {peak:,} pods were starting at once{where}. If that strains a database or "
        "another service, a policy with until: Ready paces it."
    )
