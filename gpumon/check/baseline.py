"""Judges a launch against an earlier one, ledger line by ledger line."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpumon.check.result import Judgement
from gpumon.engines.figures import OWN_SHARE
from gpumon.report.diff import setting_changes
from gpumon.report.totals import ledger_sizes
from gpumon.report.words import ITEM_LABELS, gib_text
from gpumon.schema import Item, Report

_ROUNDING_GIB = 0.0101  # engines log two decimals
_MORE_IS_BETTER: tuple[Item, ...] = ("kv", "free")
_ALWAYS_LOGGED: tuple[Item, ...] = ("draft", "state", "graphs")  # so a baseline without the line had none
_MOVE_WITH_LOAD: tuple[Item, ...] = ("overhead", "activations", "free")  # in a ledger that follows the samples


def judge_baseline(report: Report, baseline: Report, tolerance: float) -> Iterator[Judgement]:
    before, after = ledger_sizes(baseline, assumed=False), ledger_sizes(report, assumed=False)
    others = before.pop("others", 0)  # not the engine's doing
    if "overhead" in before and "others" not in after and others <= OWN_SHARE * (baseline.capacity_gib or 0):
        before["overhead"] += others  # release 0.1 booked the engine's own context there
    if baseline.outcome not in ("serving", "stopped") or not before:
        reason = "has no ledger" if not before else f"is not of a good launch: its outcome is {baseline.outcome}"
        yield Judgement("baseline", "undecided", f"The baseline {reason}.")
        return
    lines = [item for item in ITEM_LABELS if item in before or (item in after and item in _ALWAYS_LOGGED)]
    if any((entry.item, entry.origin) == ("free", "sampled") for entry in baseline.ledger):
        lines = [item for item in lines if item not in _MOVE_WITH_LOAD]
    judgements = [_judge_line(item, before.get(item, 0.0), after.get(item), tolerance) for item in lines]
    if tokens := baseline.facts.kv_tokens:
        judgements.append(_judge_tokens(tokens, report.facts.kv_tokens, tolerance))
    first_failure = next((judgement for judgement in judgements if judgement.status == "failed"), None)
    for judgement in judgements:
        advice = _advice(baseline, report) if judgement is first_failure else ""
        yield replace(judgement, summary=judgement.summary + advice)


def _advice(baseline: Report, report: Report) -> str:
    if changes := ", ".join(setting_changes(baseline, report)):
        return f" Changed since the baseline: {changes}. Undo that, or renew the baseline."
    return " If that is intended, renew the baseline."


def _judge_line(item: Item, old: float, new: float | None, tolerance: float) -> Judgement:
    if new is None:
        summary = f"The figure for {ITEM_LABELS[item]} is missing; the baseline has {gib_text(old)}."
        return Judgement("baseline", "undecided", summary, subject=item)
    worse_by = old - new if item in _MORE_IS_BETTER else new - old
    moved = f"{gib_text(old)} → {gib_text(new)}"
    if worse_by <= max(abs(old) * tolerance / 100, _ROUNDING_GIB):
        return Judgement("baseline", "passed", moved, subject=item)
    share = f" ({worse_by / old:.1%})" if old > 0 else ""
    summary = f"{moved}: {gib_text(worse_by)} {'more' if new > old else 'less'}{share}; {tolerance:g}% is allowed."
    return Judgement("baseline", "failed", summary, subject=item)


def _judge_tokens(old: int, new: int | None, tolerance: float) -> Judgement:
    if new is None:
        summary = f"The cache's size in tokens is missing; the baseline has {old:,}."
        return Judgement("baseline", "undecided", summary, subject="kv_tokens")
    moved = f"{old:,} → {new:,} tokens"
    if (old - new) * 100 <= old * tolerance:
        return Judgement("baseline", "passed", moved, subject="kv_tokens")
    summary = f"{moved}: {old - new:,} fewer ({1 - new / old:.1%}); {tolerance:g}% is allowed."
    return Judgement("baseline", "failed", summary, subject="kv_tokens")
