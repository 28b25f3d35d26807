"""Common GPUs and the memory that CUDA or HIP reports for them.

That total is the nominal size less the driver's reserve and any ECC. It varies a little between machines, so each
figure is the lowest seen in engines' logs or, for a card that none was seen for, an estimate that errs low.
"""

import re
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Literal

from gpumon.units import GIB

Vendor = Literal["nvidia", "amd"]


@dataclass(frozen=True)
class Card:
    name: str
    total: int
    unified: bool = False
    compute: tuple[int, int] | None = None  # CUDA's compute capability
    vendor: Vendor | None = None
    nominal_gb: float = 0


def _nvidia(name: str, nominal_gb: int, gib: float, major: int, minor: int, *, unified: bool = False) -> Card:
    return Card(name, int(gib * GIB), unified, (major, minor), "nvidia", nominal_gb)


def _amd(name: str, nominal_gb: int, gib: float) -> Card:
    return Card(name, int(gib * GIB), vendor="amd", nominal_gb=nominal_gb)


# Where a name comes in several sizes, the first is what the bare name means.
_CATALOGUE = (
    _nvidia("T4", 16, 14.56, 7, 5),
    _nvidia("V100 16GB", 16, 15.7, 7, 0),
    _nvidia("V100 32GB", 32, 31.7, 7, 0),
    _nvidia("A10", 24, 21.9, 8, 6),
    _nvidia("A10G", 24, 21.9, 8, 6),
    _nvidia("A30", 24, 23.4, 8, 0),
    _nvidia("A40", 48, 44.34, 8, 6),
    _nvidia("A100 80GB", 80, 79.15, 8, 0),
    _nvidia("A100 40GB", 40, 39.3, 8, 0),
    _nvidia("A800 80GB", 80, 79.1, 8, 0),
    _nvidia("L4", 24, 21.99, 8, 9),
    _nvidia("L20", 48, 44.3, 8, 9),
    _nvidia("L40", 48, 44.3, 8, 9),
    _nvidia("L40S", 48, 44.34, 8, 9),
    _nvidia("H100 80GB", 80, 79.10, 9, 0),
    _nvidia("H100 NVL", 94, 93.0, 9, 0),
    _nvidia("H800", 80, 79.1, 9, 0),
    _nvidia("H20 96GB", 96, 94.9, 9, 0),
    _nvidia("H20 141GB", 141, 139.7, 9, 0),
    _nvidia("H200", 141, 139.72, 9, 0),
    _nvidia("GH200 96GB", 96, 94.4, 9, 0),
    _nvidia("B200", 180, 178.3, 10, 0),
    _nvidia("GB200", 186, 183.9, 10, 0),
    _nvidia("B300", 288, 267.5, 10, 3),
    _nvidia("GB300", 288, 276.4, 10, 3),
    _nvidia("RTX 2080 Ti", 11, 10.5, 7, 5),
    _nvidia("RTX 3060", 12, 11.6, 8, 6),
    _nvidia("RTX 3070", 8, 7.6, 8, 6),
    _nvidia("RTX 3080", 10, 9.6, 8, 6),
    _nvidia("RTX 3080 Ti", 12, 11.6, 8, 6),
    _nvidia("RTX 3090", 24, 23.56, 8, 6),
    _nvidia("RTX 3090 Ti", 24, 23.5, 8, 6),
    _nvidia("RTX 4060", 8, 7.6, 8, 9),
    _nvidia("RTX 4060 Ti 8GB", 8, 7.6, 8, 9),
    _nvidia("RTX 4060 Ti 16GB", 16, 15.5, 8, 9),
    _nvidia("RTX 4070", 12, 11.5, 8, 9),
    _nvidia("RTX 4070 Ti", 12, 11.5, 8, 9),
    _nvidia("RTX 4070 Ti SUPER", 16, 15.58, 8, 9),
    _nvidia("RTX 4080", 16, 15.5, 8, 9),
    _nvidia("RTX 4090", 24, 23.51, 8, 9),
    _nvidia("RTX 4090 Laptop", 16, 15.5, 8, 9),
    _nvidia("RTX 5060 Ti 8GB", 8, 7.5, 12, 0),
    _nvidia("RTX 5060 Ti 16GB", 16, 15.4, 12, 0),
    _nvidia("RTX 5070", 12, 11.4, 12, 0),
    _nvidia("RTX 5070 Ti", 16, 15.4, 12, 0),
    _nvidia("RTX 5080", 16, 15.4, 12, 0),
    _nvidia("RTX 5090", 32, 31.32, 12, 0),
    _nvidia("RTX 5090 Laptop", 24, 22.36, 12, 0),
    _nvidia("RTX A4000", 16, 15.6, 8, 6),
    _nvidia("RTX A5000", 24, 23.5, 8, 6),
    _nvidia("RTX A6000", 48, 47.3, 8, 6),
    _nvidia("RTX 6000 Ada", 48, 47.3, 8, 9),
    _nvidia("RTX PRO 6000", 96, 94.9, 12, 0),
    _nvidia("GB10", 128, 119.6, 12, 1, unified=True),
    _nvidia("Jetson Thor", 128, 119.6, 11, 0, unified=True),
    _nvidia("Jetson AGX Orin 64GB", 64, 61.3, 8, 7, unified=True),
    _amd("RX 7900 XTX", 24, 23.9),
    _amd("MI210", 64, 63.9),
    _amd("MI250", 64, 63.9),  # each of its two dies is a device
    _amd("MI300X", 192, 191.98),
    _amd("MI325X", 256, 255.9),
    _amd("MI350X", 288, 287.9),
    _amd("MI355X", 288, 287.98),
)
CARDS = tuple(sorted(_CATALOGUE, key=lambda card: card.total))

_OTHER_NAMES = {
    "dgx spark": "gb10",
    "h20 3e": "h20 141gb",
    "mi250x": "mi250",
    "mi300": "mi300x",
    "mi30x": "mi300x",
    "mi35x": "mi350x",
    "mobile": "laptop",
    "v100s": "v100 32gb",
}
_OPTIONAL_WORDS = {"rtx", "rx", "jetson", "agx"}
# Words that make it another card, with another size.
_VARIANTS = {"laptop", "ti", "nano", "nx"}
_SIZE = re.compile(r"\b(?:\dg\.)?(\d{1,4}(?:\.\d+)?) ?g(?:i?b)?\b")  # MIG's 3g.40gb too
_RUN_TOGETHER = re.compile(r"(?<=\d{4})(?=ti|super|d\b|ada)|(?<=rtx)\B|(?<=\d00)(?=nvl|sxm|pcie)|(?<=\b\dx)\B")


def find_card(text: str) -> Card | None:
    """The card that `h100`, `RTX 5080 16GB` or `NVIDIA A100-SXM4-40GB` names. A stated size wins over the name."""
    words, stated = _read_name(text)
    matches = [(len(needed), card) for card in _CATALOGUE if (needed := _read_name(card.name)[0]) <= words]
    if not matches:
        return replace(card_of_size(int(stated * GIB)), name=text.strip()) if stated else None
    longest = max(length for length, _ in matches)
    named = [card for length, card in matches if length == longest]
    card = next((card for card in named if card.nominal_gb == stated), named[0])
    if stated is None or stated == card.nominal_gb:
        return card if stated or words & _VARIANTS <= _read_name(card.name)[0] else None
    if card.name.startswith("GH200") and stated == 480:  # the driver's name gives the CPU's memory
        return card
    sized = card_of_size(int(stated * GIB))
    total = int(card.total * stated / card.nominal_gb) if card.unified else sized.total
    return replace(card, name=text.strip(), total=total, nominal_gb=stated)


def card_of_size(size: int) -> Card:
    """A card sold as this size. A size that is no whole number of GiB is taken for a total already measured."""
    nominal = size / GIB
    if size % GIB:
        return Card(f"{nominal:.4g} GiB GPU", size, nominal_gb=nominal)
    # The median, since ECC takes a sixteenth of a few cards and nothing of most.
    totals = [
        card.total for card in CARDS if card.nominal_gb == nominal and card.vendor == "nvidia" and not card.unified
    ]
    total = median_low(totals) if totals else int(max(size * 0.985 - GIB / 4, size * 0.9))
    return Card(f"{nominal:g}GB GPU", total, nominal_gb=nominal)


def _read_name(text: str) -> tuple[set[str], float | None]:
    """The words that tell one card from another, and the size in GB if one is stated."""
    name = re.sub(r"[^a-z\d.]+", " ", text.lower())
    name = _RUN_TOGETHER.sub(" ", name)
    for other, usual in _OTHER_NAMES.items():
        name = re.sub(rf"\b{other}\b", usual, name)
    sizes = [float(size) for size in _SIZE.findall(name) if float(size)]
    return set(_SIZE.sub("", name).split()) - _OPTIONAL_WORDS, sizes[-1] if sizes else None
