"""Judges whether a launch would fit on another card."""

from msgspec.structs import replace

from gpumon.check.result import Judgement, SmallestCard, Status
from gpumon.diagnose.examination import examine
from gpumon.diagnose.transfer import on_card
from gpumon.model.cards import Card, common_cards
from gpumon.run.run import Run
from gpumon.schema import Fix, Verdict

# A job that needs other flags would die if it were moved as it is.
_STATUSES: dict[Verdict, Status] = {
    "fits": "passed",
    "may_fit": "failed",
    "cannot_fit": "failed",
    "unknown": "undecided",
}


def judge_card(run: Run, number: int, card: Card) -> Judgement:
    transfer = on_card(run, number, card)
    summary = transfer.summary
    if transfer.kv_tokens is not None and f"{transfer.kv_tokens:,}" not in summary:
        summary += f" The cache would hold about {transfer.kv_tokens:,} tokens."
    if transfer.missing:
        summary += f" Missing: {'; '.join(transfer.missing)}."
    fixes = (Fix(transfer.changes, "estimated", ""),) if transfer.changes else ()
    if "only memory" not in summary.lower():
        summary += " Only memory was judged."
    return Judgement("fits-on", _STATUSES[transfer.verdict], summary, fixes, card.name)


def smallest_card(run: Run, number: int) -> SmallestCard:
    """Of the common cards from the maker of the one that it ran on."""
    own = examine(run, run.launch(number)).evidence.platform.card
    found = SmallestCard(None, None)
    for card in common_cards(own.vendor if own else None):
        transfer = on_card(run, number, card)
        if transfer.verdict == "fits":
            return replace(found, as_it_is=card.name, missing=())
        if transfer.verdict == "may_fit" and not found.with_changes:
            found = replace(found, with_changes=card.name, changes=transfer.changes)
        elif transfer.verdict == "unknown":
            found = replace(found, missing=transfer.missing or (transfer.summary,))
    return found
