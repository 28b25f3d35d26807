"""What moved between two reports, and which of it explains their outcomes."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args

from msgspec import Struct

from gpumon.engines.registry import parse_command
from gpumon.report import words
from gpumon.report.totals import engine_gpus, ledger_sizes, phase_times
from gpumon.schema import Item, Report, Value

Group = Literal["run", "flags", "ledger", "figures", "phases"]

_NOT_MEMORY = ("not_memory", "unknown", "killed")
_FILLS_THE_REST: tuple[Item, ...] = ("kv", "free")  # these follow from the other lines
_NOTICEABLE_GIB = 0.05


class Row(Struct, frozen=True):
    """One figure of both runs. Sizes are GiB and times are seconds; None is unknown, or not set."""

    group: Group
    name: str
    a: Value
    b: Value


class Diff(Struct, frozen=True, kw_only=True):
    schema: int = 1
    summary: str
    explanation: tuple[str, ...]
    ranked: bool  # the likeliest reason comes first; only where one run had memory trouble and the other had none
    rows: tuple[Row, ...]
    a: Report
    b: Report


def compare(a: Report, b: Report) -> Diff:
    rows = tuple(
        row
        for group, first, second in zip(get_args(Group), _figures(a), _figures(b), strict=True)
        for row in _rows(group, first, second)
    )
    troubled = [report for report in (a, b) if in_trouble(report)]
    ranked = len(troubled) == 1 and troubled[0].diagnosis.cause not in _NOT_MEMORY
    if ranked:
        explanation = _explain(a, b, troubled[0])
    else:
        explanation = [*setting_changes(a, b), *(text for _, _, text in _ledger_moves(a, b))]
    return Diff(summary=_summary(a, b), explanation=tuple(explanation), ranked=ranked, rows=rows, a=a, b=b)


def setting_changes(a: Report, b: Report) -> list[str]:
    """The flags, the model and the engine, where both runs show them and they differ."""
    return [*(text for _, text in _flag_moves(a, b)), *_model_move(a, b), *_engine_move(a, b)]


def _figures(report: Report) -> tuple[Mapping[Any, Value], ...]:
    gpus = engine_gpus(report)
    run: dict[str, Value] = {
        "outcome": report.outcome,
        "cause": report.diagnosis.cause,
        "engine": report.engine,
        "version": report.version,
        "model": report.model,
        "gpu": gpus[0].name if gpus else None,
    }
    figures: dict[str, Value] = {
        "capacity_gib": report.capacity_gib,
        "budget_gib": report.budget_gib,
        "free_at_start_gib": report.facts.free_at_start_gib,
        "peak_gib": max((gpu.peak_gib for gpu in gpus if gpu.peak_gib is not None), default=None),
        "kv_needed_gib": report.facts.kv_needed_gib,
        "kv_tokens": report.facts.kv_tokens,
    }
    return run, _flags(report), ledger_sizes(report), figures, phase_times(report)


def _rows(group: Group, a: Mapping[str, Value], b: Mapping[str, Value]) -> Iterator[Row]:
    for name in get_args(Item) if group == "ledger" else {**a, **b}:
        if a.get(name) is not None or b.get(name) is not None:
            yield Row(group, name, a.get(name), b.get(name))


def _flags(report: Report) -> dict[str, Value]:
    """Those that bear on memory, and the rest of the command's."""
    try:
        given = parse_command(shlex.split(report.command)).flags if report.command else {}
    except ValueError:
        given = {}
    return {**given, **report.flags}


def in_trouble(report: Report) -> bool:
    return report.outcome == "failed" or report.diagnosis.cause == "kv_pressure"


def _summary(a: Report, b: Report) -> str:
    first, second = _fate(a), _fate(b)
    return f"Both {first}." if first == second else f"A {first}; B {second}."


def _fate(report: Report) -> str:
    if report.outcome == "failed":
        return words.status_text(report).replace("FAILED", "failed")
    if report.diagnosis.cause == "kv_pressure":
        return "served, short of cache"
    if report.outcome == "serving" or any(phase.name == "serving" for phase in report.phases):
        return "served"
    return {"starting": "had not finished starting", "stopped": "stopped"}.get(report.outcome, "showed no outcome")


def _explain(a: Report, b: Report, troubled: Report) -> list[str]:
    """Every change, ranked by how directly it bears on the cause of the one run that had trouble."""
    healthy = a if troubled is b else b
    cause = troubled.diagnosis.cause
    remedies = {change.flag: change.direction for fix in troubled.diagnosis.fixes for change in fix.changes}
    good, bad = _flags(healthy), _flags(troubled)
    # A longer context explains nothing if the healthy run's cache would have held it.
    cache, needed = healthy.facts.kv_available_gib, troubled.facts.kv_needed_gib
    context_is_innocent = bool(cache and needed and cache >= needed)

    ranked: list[tuple[int, str]] = []
    for flag, text in _flag_moves(a, b):
        undone = flag in remedies and _direction(bad.get(flag), good.get(flag)) in (remedies[flag], None)
        ranked.append((1 if undone and not (flag == "--max-model-len" and context_is_innocent) else 4, text))
    ranked += [(2, text) for text in _model_move(a, b)]  # ahead of the ledger lines that it moved
    for name, growth, text in _ledger_moves(a, b):
        harmful = (growth if troubled is b else -growth) * (-1 if name == "capacity" else 1) > 0
        if name in _FILLS_THE_REST or not harmful:
            ranked.append((5, text))
        else:
            ranked.append((0 if name == "capacity" or (name, cause) == ("others", "gpu_in_use") else 2, text))
    ranked += [(3, text) for text in _engine_move(a, b)]
    return [text for _, text in sorted(ranked, key=lambda pair: pair[0])]


def _direction(old: Value, new: Value) -> str | None:
    if isinstance(old, int | float) and isinstance(new, int | float) and not isinstance(old, bool):
        return "raise" if new > old else "lower"
    return None


def _flag_moves(a: Report, b: Report) -> Iterator[tuple[str, str]]:
    first, second = _flags(a), _flags(b)
    for flag in {**first, **second}:
        old, new = first.get(flag), second.get(flag)
        # Without a run's command, a flag that it does not show may be unknown rather than unset.
        if old != new and (old is not None or a.command) and (new is not None or b.command):
            yield flag, f"{flag} {words.flag_value_text(flag, old)} → {words.flag_value_text(flag, new)}"


def _model_move(a: Report, b: Report) -> Iterator[str]:
    if a.model and b.model and a.model != b.model:
        yield f"the model {a.model} → {b.model}"


def _engine_move(a: Report, b: Report) -> Iterator[str]:
    if a.engine and b.engine and (a.engine != b.engine or (a.version and b.version and a.version != b.version)):
        yield f"the engine {words.engine_text(a)} → {words.engine_text(b)}"


def _ledger_moves(a: Report, b: Report) -> list[tuple[str, float, str]]:
    """Each line's name, growth from A to B, and phrase; the largest move first."""
    first, second = ledger_sizes(a, assumed=False), ledger_sizes(b, assumed=False)
    pairs: list[tuple[str, str, float | None, float | None]] = [
        (item, label, first.get(item), second.get(item))
        for item, label in words.ITEM_LABELS.items()
        if item != "others"
    ]
    if first and second:  # a ledger leaves this line out when nobody else is there
        pairs.append(("others", "other processes", first.get("others", 0.0), second.get("others", 0.0)))
    pairs.append(("capacity", "the GPU's capacity", a.capacity_gib, b.capacity_gib))
    moves = [
        (name, new - old, f"{label} {words.gib_text(old)} → {words.gib_text(new)}")
        for name, label, old, new in pairs
        if old is not None and new is not None and abs(new - old) >= _NOTICEABLE_GIB
    ]
    return sorted(moves, key=lambda move: -abs(move[1]))
