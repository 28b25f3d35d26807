"""What a plan says before its fixes: the likely start-up, and the table of cards."""

from collections.abc import Iterator, Sequence

from gpumon.model.cards import smallest_that_works
from gpumon.report import words
from gpumon.report.document import Bar, Block, Paragraph, Point, Section, Table
from gpumon.schema import CardPlan, Change, Likely, Plan

_VERDICTS = {"fits": "fits", "may_fit": "may fit", "cannot_fit": "cannot fit", "unknown": "unknown"}


def plan_sections(plan: Plan, tokens: int | None, memory: Section | None) -> list[Block]:
    """`tokens` is the length of a request, where the user gave one."""
    several = len(plan.cards) > 1
    return [
        Section("Cards", _cards(plan.cards, tokens) if several else []),
        Section("Plan", [Paragraph(plan.summary), *(Point("•", text, "muted") for text in plan.assumptions)]),
        *([Section("Likely memory per GPU", [*map(_as_planned, memory.body)], aside=memory.aside)] if memory else []),
        Section("Capacity", list(_capacity(plan, tokens)), aside="likely, and the range of nine starts in ten"),
    ]


def _as_planned(block: Block) -> Block:
    """In a planned ledger every figure is an estimate, and none is a remainder."""
    if not isinstance(block, Table):
        return block
    labels: dict[str | Bar, str] = {words.ITEM_LABELS["overhead"]: "activations, runtime"}
    rows = [(labels.get(label, label), *cells) for label, *cells, _origin in block.rows]
    return Table(block.align[:-1], block.header[:-1], rows, headed=False)


def _capacity(plan: Plan, tokens: int | None) -> Iterator[Block]:
    likely = plan.likely or Likely()
    requests = f"requests of {tokens:,} tokens" if tokens else "full-length requests"
    figures = (
        ("Cache", likely.kv_tokens, plan.kv_tokens, "{:,}", "tokens"),
        ("Longest context", likely.longest_context, plan.longest_context, "{:,}", "tokens"),
        ("At once", likely.concurrency, plan.concurrency, "{:,.1f}", requests),
    )
    rows = []
    for label, figure, ends, style, unit in figures:
        if figure is not None and ends and ends[1]:
            low, high = map(style.format, ends)
            rows.append((label, style.format(figure), unit, "" if low == high else f"{low} to {high}"))
    if rows and plan.kv_bytes_per_token:
        rows.append(("One token", f"{plan.kv_bytes_per_token:,}", "bytes a GPU", ""))
    if rows:
        yield Table("<><<", ("Figure", "Likely", "", "Range"), rows, headed=False)


def _cards(cards: Sequence[CardPlan], tokens: int | None) -> list[Block]:
    smallest = smallest_that_works(cards)
    rows = []
    for card in cards:
        likely = card.likely or Likely()
        rows.append(
            (
                "▸" if card is smallest else "",
                f"{card.count} × {card.gpu}",
                _VERDICTS[card.verdict],
                f"{likely.longest_context:,}" if likely.longest_context else "-",
                f"{int(likely.concurrency):,}" if likely.concurrency else "-",
                " ".join(map(_flag_text, card.changes)),
            )
        )
    header = ("", "GPUs", "Verdict", "Context", "Users", "Takes")
    length = f"{tokens:,} tokens" if tokens else "full length"
    legend = f"Context is the longest that fits, and Users how many requests of {length} fit at once."
    legend += " ▸ marks the smallest that works." if smallest else ""
    return [Table("<<<>><", header, rows), Paragraph(legend, "muted")]


def _flag_text(change: Change) -> str:
    """As it would be typed."""
    if change.kind != "flag" or change.new is None or change.new is False:
        return words.change_text(change)
    value = "" if change.new is True else words.flag_value_text(change.flag, change.new)
    return f"{change.flag} {value}".rstrip()
