"""Finds the card that a name or a size stands for."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpumon.model import card_table
from gpumon.schema import CardPlan
from gpumon.units import GIB

Vendor = Literal["nvidia", "amd", "intel", "huawei"]


class Card(Struct, frozen=True):
    name: str
    total: int
    unified: bool = False
    compute: tuple[int, int] | None = None  # CUDA's compute capability
    vendor: Vendor | None = None
    nominal_gb: float = 0


def _cards(sizes: card_table.Sizes, vendor: Vendor, compute: tuple[int, int] | None = None) -> Iterator[Card]:
    for name, (nominal_gb, gib) in sizes.items():
        yield Card(name, int(gib * GIB), name.startswith(card_table.UNIFIED), compute, vendor, nominal_gb)


_CATALOGUE = (
    *(card for compute, sizes in card_table.NVIDIA_BY_COMPUTE.items() for card in _cards(sizes, "nvidia", compute)),
    *_cards(card_table.AMD, "amd"),
    *_cards(card_table.INTEL, "intel"),
    *_cards(card_table.HUAWEI, "huawei"),
)
CARDS = tuple(sorted(_CATALOGUE, key=lambda card: card.total))

_OPTIONAL_WORDS = {"rtx", "rx", "jetson", "agx", "radeon", "ai", "arc", "ascend"}
_VARIANTS = {"laptop", "ti", "nano", "nx", "ada"}  # words that make it another card, with another size
_SIZE = re.compile(r"\b(?:\dg\.)?(\d{1,4}(?:\.\d+)?) ?g(?:i?b)?\b")
_MIG = re.compile(r"\b\dg\.(\d{1,3}) ?gb\b", re.IGNORECASE)
_VIRTUAL = re.compile(r"-(?:\d-)?(\d{1,3})[QCAB]\b")  # a vGPU profile, such as L40S-24Q
_COUNT = re.compile(r"\s*(\d{1,4}) ?[x×*] ?(\S.*)|(.*\S) [x×*] ?(\d{1,4})\s*", re.IGNORECASE)
_RUN_TOGETHER = re.compile(r"(?<=\d{4})(?=ti|super|d\b|ada|xt)|(?<=rtx)\B|(?<=\d00)(?=nvl|sxm|pcie)|(?<=\b\dx)\B")
_MIG_SHARE, _VIRTUAL_SHARE = 0.98, 0.985


@lru_cache(256)
def find_card(text: str) -> Card | None:
    """The card that `h100`, `RTX 5080 16GB` or `NVIDIA A100-SXM4-40GB` names. A stated size wins over the name."""
    words, stated = _read_name(text)
    named = _named(words)
    card = next((card for card in named if card.nominal_gb == stated), named[0]) if named else Card("", 0)
    if part := _slice_gib(text):
        return replace(card, name=text.strip(), total=int(part[1] * GIB), nominal_gb=part[0])
    if not named:
        return replace(card_of_size(int(stated * GIB)), name=text.strip()) if stated else None
    if stated is None or stated == card.nominal_gb:
        return card if stated or words & _VARIANTS <= _read_name(card.name)[0] else None
    total = int(card.total * stated / card.nominal_gb) if card.unified else card_of_size(int(stated * GIB)).total
    return replace(card, name=text.strip(), total=total, nominal_gb=stated)


def other_sizes(text: str) -> list[Card]:
    """The cards that a name may mean besides the one assumed, such as the 40 GB one for a bare `A100`."""
    words, stated = _read_name(text)
    assumed = find_card(text)
    if stated or assumed is None or _slice_gib(text):
        return []
    own = _read_name(assumed.name)[0]
    return [card for card in CARDS if card != assumed and _read_name(card.name)[0] - {"nvl"} == own - ({"nvl"} - words)]


def common_cards(vendor: Vendor | None = None) -> list[Card]:
    """The smallest first. NVIDIA's where the vendor is unknown."""
    return [card for card in map(find_card, card_table.COMMON) if card and card.vendor == (vendor or "nvidia")]


def smallest_that_works(plans: Sequence[CardPlan]) -> CardPlan | None:
    """By the memory of all its GPUs together, and then by their number. One that fits comes before one that may."""

    def size(plan: CardPlan) -> tuple[bool, float, int]:
        card = find_card(plan.gpu)
        return plan.verdict != "fits", plan.count * (card.nominal_gb if card else math.inf), plan.count

    return min((plan for plan in plans if plan.verdict in ("fits", "may_fit")), key=size, default=None)


def split_count(text: str) -> tuple[int | None, str]:
    """`2xH100` and `H100 x2` are two of `H100`."""
    match = _COUNT.fullmatch(text)
    if match is None or (match[1] and len(match[1]) > 3):  # 7900 XTX
        return None, text.strip()
    return int(match[1] or match[4]), (match[2] or match[3]).strip()


def card_of_size(size: int) -> Card:
    """A card sold as this size. A size that is no whole number of GiB is taken for a total already measured."""
    nominal = size / GIB
    if size % GIB:
        return Card(f"{nominal:.4g} GiB GPU", size, nominal_gb=nominal)
    # The median, since ECC takes a sixteenth of a few cards and nothing of most.
    totals = [
        card.total for card in CARDS if card.nominal_gb == nominal and card.vendor == "nvidia" and not card.unified
    ]
    total = sorted(totals)[(len(totals) - 1) // 2] if totals else int(max(size * 0.985 - GIB / 4, size * 0.9))
    return Card(f"{nominal:g}GB GPU", total, nominal_gb=nominal)


def _named(words: frozenset[str]) -> list[Card]:
    """The cards with the longest name that these words hold."""
    matches = [(len(needed), card) for card in _CATALOGUE if (needed := _read_name(card.name)[0]) <= words]
    longest = max((length for length, _ in matches), default=0)
    return [card for length, card in matches if length == longest]


def _slice_gib(text: str) -> tuple[int, float] | None:
    """The nominal and the real size of a MIG or vGPU profile."""
    mig, virtual = _MIG.search(text), _VIRTUAL.search(text)
    if mig and (nominal := int(mig[1])):
        return nominal, card_table.MIG_GIB.get(nominal, nominal * _MIG_SHARE)
    return (nominal, nominal * _VIRTUAL_SHARE) if virtual and (nominal := int(virtual[1])) else None


@lru_cache(512)
def _read_name(text: str) -> tuple[frozenset[str], float | None]:
    """The words that tell one card from another, and the size in GB if one is stated."""
    name = re.sub(r"[^a-z\d.]+", " ", text.lower())
    name = _RUN_TOGETHER.sub(" ", name)
    for other, usual in card_table.OTHER_NAMES.items():
        name = re.sub(rf"\b(?:{other})\b", usual, name)
    sizes = [float(size) for size in _SIZE.findall(name) if float(size)]
    words = set(_SIZE.sub("", name).split()) - _OPTIONAL_WORDS
    if any(re.fullmatch(r"[rwb]\d+", word) for word in words):
        words.discard("pro")  # an R9700 or a B70 needs none
    return frozenset(words), sizes[-1] if sizes else None
