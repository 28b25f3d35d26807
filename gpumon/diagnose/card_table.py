"""One launch planned on several cards, and on several of each."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from gpumon.diagnose.analysis import Analysis
from gpumon.diagnose.plan import Outlook
from gpumon.diagnose.rehearsal import Rehearsal
from gpumon.engines.estimate import read_model
from gpumon.engines.figures import count_or
from gpumon.model.cards import Vendor, common_cards, find_card, smallest_that_works, split_count
from gpumon.run.run import Run
from gpumon.schema import CardPlan, Change

ALL = "all"

_COUNTS = (2, 4, 8)
_VENDOR_WORDS: dict[Vendor, tuple[str, ...]] = {
    "amd": ("rocm", "hip_visible", "/dev/kfd", "aiter"),
    "intel": ("xpu", "ze_affinity"),
    "huawei": ("ascend",),
}

Crowding = Callable[[Rehearsal], Rehearsal]  # puts the other engines of a deployment on the same card


class _Row(Struct, frozen=True, dict=True):
    gpu: str
    outlook: Outlook
    spread: tuple[Change, ...]  # that put the command on so many GPUs

    @property
    def count(self) -> int:
        return self.outlook.rehearsal.count or self.outlook.rehearsal.gpus_taken

    @cached_property
    def entry(self) -> CardPlan:
        """With the first fix that needs no other GPUs."""
        planning, plan = self.outlook.rehearsal.planning, self.outlook.plan
        more_gpus = {planning.tensor_flag, planning.pipeline_flag}
        fixes = (fix.changes for fix in self.outlook.fixes if fix.command and not fix.neighbour)
        needed = next((changes for changes in fixes if more_gpus.isdisjoint(each.flag for each in changes)), ())
        return CardPlan(self.gpu, self.count, plan.verdict, plan.likely, self.spread + needed)


def plan_cards(rehearsal: Rehearsal, names: Sequence[str], crowd: Crowding) -> tuple[Run, Analysis]:
    """The plan for the last card named, or with `all` for the smallest that works, and a row for each."""
    rows: dict[tuple[str, int], _Row] = {}
    for name in names:
        found = _common(rehearsal, crowd) if name.lower() == ALL else [_row(rehearsal, name, crowd)]
        named = [rows.setdefault((row.gpu, row.count), row) for row in found]
        smallest = smallest_that_works([row.entry for row in named])
        shown = next((row for row in named if row.entry is smallest), named[-1])
    analysis = shown.outlook.analysis()
    plan = replace(shown.outlook.plan, cards=tuple(row.entry for row in rows.values()))
    return shown.outlook.rehearsal.run, replace(analysis, report=replace(analysis.report, plan=plan))


def _common(rehearsal: Rehearsal, crowd: Crowding) -> Iterator[_Row]:
    """Each common card and, where one does not do, the fewest of it that do."""
    for card in common_cards(_vendor(rehearsal)):
        yield (first := _row(rehearsal, card.name, crowd))
        if first.outlook.verdict == "cannot_fit" and rehearsal.planning.tensor_flag not in rehearsal.command.flags:
            more = (_row(rehearsal, f"{number * first.count}x{card.name}", crowd) for number in _COUNTS)
            yield from islice((row for row in more if row.outlook.verdict in ("fits", "may_fit")), 1)


def _row(rehearsal: Rehearsal, text: str, crowd: Crowding) -> _Row:
    number, name = split_count(text)
    spread = _spread(rehearsal, number) if number else ()
    moved = replace(rehearsal.edited(spread), hints=replace(rehearsal.hints, gpu=name), machine=(), count=number)
    card = None if rehearsal.hints.gpu_memory else find_card(name)
    return _Row(card.name if card else name, Outlook(crowd(moved)), spread)


def _spread(rehearsal: Rehearsal, number: int) -> tuple[Change, ...]:
    """Tensor parallelism as far as the heads allow it, and a pipeline for the rest. The command's own sizes stand."""
    planning, flags = rehearsal.planning, rehearsal.command.flags
    ranks = number // rehearsal.gpus_taken
    if planning.tensor_flag in flags or ranks < 2:
        return ()
    shape = read_model(rehearsal.setup, rehearsal.hints).shape
    tensor = max(size for size in range(1, ranks + 1) if ranks % size == 0 and (not shape or shape.allows_tp(size)))
    stages = 1 if count_or(flags, planning.pipeline_flag, 1) > 1 else ranks // tensor
    sizes = {planning.tensor_flag: tensor, planning.pipeline_flag: stages}
    return tuple(Change("flag", flag, "raise", 1, size) for flag, size in sizes.items() if size > 1)


def _vendor(rehearsal: Rehearsal) -> Vendor | None:
    """As the image, the build or a variable gives it away. A model's name may say anything."""
    words = [word for word in rehearsal.argv if word != rehearsal.command.model]
    text = " ".join([*words, *rehearsal.env, rehearsal.setup.engine_version or ""]).lower()
    return next((vendor for vendor, signs in _VENDOR_WORDS.items() if any(sign in text for sign in signs)), None)
