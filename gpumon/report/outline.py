"""A report as a document: what every format for people says, and in which order."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest

from gpumon.report import words
from gpumon.report.document import (
    Bar,
    Block,
    Command,
    Excerpt,
    Paragraph,
    Patch,
    Point,
    Section,
    Steps,
    Table,
    Title,
    Tone,
)
from gpumon.report.evidence import evidence
from gpumon.report.palette import ITEM_COLORS
from gpumon.report.plan_outline import plan_sections
from gpumon.report.totals import has_proportions, ledger_sizes, overflow_gib, stacked
from gpumon.run.run import Run
from gpumon.schema import EarlierLaunch, Finding, Fix, Phase, PhaseName, Report

_MOST_PHASES = 16
_MOST_PROCESSES = 12

_FOLLOWED_BY: dict[PhaseName, tuple[PhaseName, ...]] = {
    "start": ("weights", "shutdown"),
    "weights": ("draft", "profile", "compile", "kv_cache", "shutdown"),
}
_TONES: dict[str, Tone] = {
    "serving": "good",
    "failed": "bad",
    "unknown": "warning",
    "fits": "good",
    "may_fit": "warning",
    "cannot_fit": "bad",
}


def outline(report: Report, run: Run | None = None) -> list[Block]:
    """With the run, evidence is quoted and not only numbered, and the run's notices are told."""
    memory = Section(
        words.memory_title(report), _ledger(report) + ledger_remarks(report), aside=words.limits_text(report)
    )
    if report.plan:
        return [*opening(report, run, memory), *answer(report, run)]
    return [*opening(report), phases(report), memory, *answer(report, run)]


def opening(report: Report, run: Run | None = None, memory: Section | None = None) -> list[Block]:
    tone = _TONES.get(report.plan.verdict if report.plan else report.outcome, "normal")
    return [
        Title(words.status_text(report), tone, words.subject_text(report)),
        *(plan_sections(report.plan, run.hints.tokens if run else None, memory) if report.plan else []),
    ]


def phases(report: Report) -> Section:
    steps = list(_steps([phase for phase in report.phases if not _is_a_moment(phase, report)]))
    if len(steps) > _MOST_PHASES:
        steps[_MOST_PHASES - 4 : -3] = [f"({len(steps) - _MOST_PHASES + 1} more)"]
    # All that a fragment of a log shows is the phase that it failed in, and the title says that.
    told = report.outcome == "failed" and len(steps) == 1 and not words.phase_seconds(report.phases[0])
    return Section("Phases", [Steps(steps)] if steps and not told else [])


def _steps(phases: Sequence[Phase]) -> Iterator[str]:
    """Where a paste leaves out a phase that every start has, the time up to the next line is nobody's."""
    for phase, following in zip_longest(phases, phases[1:]):
        if following and following.name not in _FOLLOWED_BY.get(phase.name, (following.name,)):
            yield from (words.PHASE_LABELS[phase.name], "…")
        else:
            yield words.phase_text(phase)


def ledger_remarks(report: Report) -> list[Block]:
    remarks: list[Block] = []
    if excess := overflow_gib(report):
        about = "" if words.is_capacity_measured(report) or report.plan else "about "
        remarks.append(Paragraph(f"That is {about}{words.gib_text(excess)} more than the GPU has.", "bad"))
    if not report.plan and (remark := _about_the_weights(report)):
        remarks.append(Paragraph(remark, "muted"))
    if logged := _figures(report):
        remarks.append(Paragraph(words.sentence("; ".join(logged)), "muted"))
    if report.tightest and (rank := words.rank_text(report.tightest)):
        remarks.append(Paragraph(f"It ran out on {rank}." if report.tightest.ran_out else f"Tightest: {rank}."))
    return remarks


def _about_the_weights(report: Report) -> str | None:
    """Where no line gives their size."""
    origins = {entry.item: entry.origin for entry in report.ledger}
    if origins.get("weights") == "derived":
        if report.diagnosis.phase == "weights":
            return "The figure for the weights is all that torch had allocated by then."
        return "The figure for the weights includes what else was taken with them."
    unlisted = "weights" not in origins and {"kv", "overhead"} <= origins.keys()
    return "No line gives the weights, so they are among the unaccounted." if unlisted else None


def answer(report: Report, run: Run | None) -> list[Block]:
    diagnosis = report.diagnosis
    missing = [text for text in diagnosis.missing if not report.plan or text not in report.plan.summary]
    return [
        _cause(report, run),
        Section("Fixes", fix_points(diagnosis.fixes, report), aside="best first" if len(diagnosis.fixes) > 1 else ""),
        Section("Missing", [Point("•", text) for text in missing], aside="would sharpen the answer"),
        Section("Findings", [_finding(finding, diagnosis.fixes) for finding in report.findings]),
        Section("Earlier launches", list(_earlier(report.earlier))),
        Section("Peaks", list(_peaks(report))),
        Section("Notes", [Point("•", text) for text in notes(run)] if run else []),
    ]


def fix_points(fixes: Sequence[Fix], report: Report) -> list[Block]:
    return [
        Point(f"{number}.", words.fix_text(fix), "good", fix.basis, list(_fix_details(fix, report)))
        for number, fix in enumerate(fixes, 1)
    ]


def _figures(report: Report) -> list[str]:
    """The logged facts, but for those that are told elsewhere."""
    facts = report.facts
    booked, kv = ledger_sizes(report), facts.kv_available_gib
    sizes = (
        ("weights take {}", facts.weights_gib, booked.get("weights")),
        ("{} is available for KV", kv, booked.get("kv"))
        if kv is None or kv >= 0
        else ("the budget is {} short", -kv, None),
        ("one full-length request needs {}", facts.kv_needed_gib, None),
        ("graphs take {}", facts.graphs_gib, booked.get("graphs")),
        ("the GPU has {}", facts.gpu_total_gib, report.capacity_gib),
        ("{} was free at the start", facts.free_at_start_gib, report.capacity_gib),
        ("the allocation that failed was {}", facts.oom_request_gib, None),
    )
    tokens = [] if facts.kv_tokens is None else [f"the cache holds {facts.kv_tokens:,} tokens"]
    tokens = [text for text in tokens if not any(text in finding.summary.lower() for finding in report.findings)]
    return tokens + [
        text.format(words.gib_text(size))
        for text, size, told in sizes
        if size is not None and (told is None or abs(told - size) > 0.01) and not _is_in_summary(size, report)
    ]


def _is_in_summary(size: float, report: Report) -> bool:
    return f" {words.gib_text(size)}" in f" {report.diagnosis.summary}"


def notes(run: Run) -> list[str]:
    """What a reader should know about the input itself."""
    header = run.header
    told = [f"This is a {header.origin}, not a real run. {header.note}"] if header and header.origin != "real" else []
    return [*told, *run.hardware.gpu_problems, *dict.fromkeys(notice.text for notice in run.notices)]


def _ledger(report: Report) -> list[Block]:
    scale = max(sum(entry.gib for entry in report.ledger), report.capacity_gib or 0) or 1
    rows: list[Sequence[str | Bar]] = [
        (
            words.ITEM_LABELS[entry.item],
            words.gib_text(entry.gib),
            Bar(entry.gib / scale if has_proportions(report) else 0, ITEM_COLORS[entry.item]),
            words.origin_text(entry),
        )
        for entry in stacked(report.ledger)
    ]
    return [Table("<><<", ("Item", "Size", "", "Origin"), rows, headed=False)] if rows else []


def _cause(report: Report, run: Run | None) -> Section:
    diagnosis = report.diagnosis
    body: list[Block] = []
    if not report.plan or report.plan.summary != diagnosis.summary:
        body.append(Paragraph(diagnosis.summary))
    body += evidence(report, run)
    body += [Point("✗", words.avoid_text(avoid), "warning") for avoid in diagnosis.avoid]
    tone: Tone = "good" if diagnosis.cause == "none" else "bad" if report.outcome == "failed" else "warning"
    return Section(words.cause_label(diagnosis), body, tone)


def _fix_details(fix: Fix, report: Report) -> Iterator[Block]:
    if fix.cost:
        yield Paragraph(words.cost_text(fix.cost))
    if fix.note:
        yield Paragraph(words.sentence(fix.note))
    if fix.ledger and (predicted := words.ledger_text(stacked(fix.ledger))) != words.ledger_text(
        stacked(report.ledger)
    ):
        yield Paragraph(f"Predicted: {predicted}", "muted")
    for caption, command in words.commands_of(fix):
        yield from [Paragraph(caption)] * bool(caption)
        yield Command(command)
    if fix.patch:
        yield Patch(fix.patch)


def _earlier(launches: Sequence[EarlierLaunch]) -> Iterator[Block]:
    """Launches that ended alike, with nothing changed between them, are told once."""
    for _, alike in groupby(launches, key=lambda each: (each.outcome, each.summary, each.changes and each.run)):
        first, *repeats = alike
        body: list[Block] = [Paragraph(first.summary)]
        if first.error and first.error not in first.summary:
            body.append(Excerpt([(None, first.error)]))
        if first.changes:
            body.append(Paragraph(f"Changed for the next launch: {words.changes_text(first.changes)}", "good"))
        if first.cost:
            body.append(Paragraph(words.cost_text(first.cost)))
        name = f"Launch{'es' * bool(repeats)} {', '.join(str(each.run) for each in (first, *repeats))}"
        title = f"{name}: {words.CAUSE_LABELS[first.cause]}"
        yield Point("•", title, "bad" if first.outcome == "failed" else "normal", first.outcome, body)


def _finding(finding: Finding, fixes: Sequence[Fix]) -> Point:
    is_news = finding.changes and all(fix.changes != finding.changes for fix in fixes)
    advice = f" Try: {words.changes_text(finding.changes)}" if is_news else ""
    return Point("•", finding.summary + advice)


def _peaks(report: Report) -> Iterator[Block]:
    gpus = [
        (
            f"GPU {gpu.index}",
            gpu.name + (" (unified memory)" if gpu.unified else ""),
            words.gib_text(gpu.peak_gib),
            "" if gpu.total_gib is None else f"of {words.gib_text(gpu.total_gib)}",
        )
        for gpu in report.gpus
    ]
    on_gpus = sorted((row for row in report.processes if row.gpu is not None), key=lambda row: -(row.peak_gib or 0))
    processes = [
        (f"pid {row.pid}", row.name, words.gib_text(row.peak_gib), f"on GPU {row.gpu}, {row.role}")
        for row in on_gpus[:_MOST_PROCESSES]
    ]
    if gpus or processes:
        yield Table("<<><", ("", "Name", "Peak", ""), gpus + processes, headed=False)
    if len(on_gpus) > _MOST_PROCESSES:
        yield Paragraph(f"The JSON report lists {len(on_gpus) - _MOST_PROCESSES} more.", "muted")


def _is_a_moment(phase: Phase, report: Report) -> bool:
    """Between two other phases, an engine is said to warm up."""
    seconds = words.phase_seconds(phase)
    return phase.name == "warmup" and phase is not report.phases[-1] and seconds is not None and seconds < 1
