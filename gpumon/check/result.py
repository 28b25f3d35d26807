"""What `gpumon check` decides. As JSON it is a public contract, like the report."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from gpumon.schema import Change, Fix, Report

Status = Literal["passed", "failed", "undecided"]
CheckName = Literal[
    "launch", "recording", "max-peak", "min-headroom", "min-kv-tokens", "max-preemptions", "baseline", "fits-on"
]

EXIT_STATUS: dict[Status, int] = {"passed": 0, "failed": 1, "undecided": 2}


class Judgement(Struct, frozen=True):
    check: CheckName
    status: Status
    summary: str
    fixes: tuple[Fix, ...] = ()
    subject: str | None = None  # the ledger line or the card, where one check judges several

    @property
    def name(self) -> str:
        return f"{self.check} {self.subject}" if self.subject else self.check


class SmallestCard(Struct, frozen=True):
    as_it_is: str | None
    with_changes: str | None  # only where that is a smaller one
    changes: tuple[Change, ...] = ()
    missing: tuple[str, ...] = ()


class CheckedLaunch(Struct, frozen=True):
    file: str
    status: Status
    judgements: tuple[Judgement, ...]
    smallest_card: SmallestCard | None
    report: Report

    @property
    def name(self) -> str:
        return f"{self.file}, launch {self.report.run}" if self.report.runs > 1 else self.file


class CheckResult(Struct, frozen=True, kw_only=True):
    schema: int = 1
    status: Status
    launches: tuple[CheckedLaunch, ...]


def worst(statuses: Iterable[Status]) -> Status:
    """A failure stands whatever else is unknown, so it outranks what could not be decided."""
    seen = set(statuses)
    return "failed" if "failed" in seen else "undecided" if "undecided" in seen else "passed"
