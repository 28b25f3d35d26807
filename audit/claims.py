"""What gpumon reads, offers and assumes of one package. An engine's claims are gathered from its folder."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from audit.packages import Release
from gpumon.decode.tables import Row, bundled_rows
from gpumon.engines import registry
from gpumon.engines.common_levers import COMMON_LEVERS
from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.sglang import defaults as sglang
from gpumon.engines.sites import COMMON_SITES
from gpumon.engines.vllm import defaults as vllm
from gpumon.model.cards import common_cards
from gpumon.schema import Value


@dataclass(frozen=True)
class Claims:
    rows: list[Row]  # that may read its messages
    foreign_rows: list[Row]  # that must not, since they would name another engine
    flags: set[str]  # whose kind gpumon knows, each of some release
    named: set[str]  # flags that its code names, each of some release
    frames: set[str]  # patterns for "file:function", each of some release
    offered: Callable[[Release], set[str]]  # flags and variables that a fix may set there
    defaults: Callable[[Release], Mapping[str, set[float]]]  # by flag, the values assumed on any card


def claims_of(engine: str) -> Claims:
    syntax, dialect = registry.syntax_of(engine), registry.dialect_of(engine)
    levers = [lever for lever in registry.declared(engine, "levers") + COMMON_LEVERS if lever.kind != "action"]
    clues = (*dialect.phase_clues, *dialect.phase_hints, *registry.declared(engine, "sites"), *COMMON_SITES)
    code = "".join(path.read_text() for path in (Path(registry.__file__).parent / engine).glob("*.py"))
    return Claims(
        rows=[row for row in bundled_rows() if row.table == engine or row.table not in registry.ENGINES],
        foreign_rows=[row for row in bundled_rows() if row.table != engine and row.table in registry.ENGINES],
        flags={*syntax.flags, *syntax.aliases},
        named=set(re.findall(r"(?<![\w-])--[a-z][a-z\d-]*[a-z\d](?![\w{-])", code)),
        frames={pattern for _, pattern in clues},
        offered=lambda release: {lever.flag for lever in levers if lever.since <= release.number < lever.until},
        defaults=_assumed_defaults,
    )


def _assumed_defaults(release: Release) -> Mapping[str, set[float]]:
    assumed = defaultdict[str, set[float]](set)
    for card in common_cards():
        on = ModelOnCard(None, None, {}, card, release.number, {}, ())
        for flags in _DEFAULTS[release.package](on, release.number):
            for flag, value in flags.items():
                if isinstance(value, int | float):
                    assumed[flag].add(value)
    return assumed


def _vllm_defaults(on: ModelOnCard, release: tuple[int, ...]) -> Iterator[Mapping[str, Value]]:
    yield vllm.default_flags(on, {}, "v0" if release < (0, 8) else "profiled")


def _sglang_defaults(on: ModelOnCard, release: tuple[int, ...]) -> Iterator[Mapping[str, Value]]:
    for ranks in (1, 2, 4, 8, 16):
        yield sglang.default_flags(on, {"--tp-size": ranks}, sglang.era_of(release))


_DEFAULTS = {"vllm": _vllm_defaults, "sglang": _sglang_defaults}
