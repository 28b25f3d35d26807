"""The form of a learnt prefix: how to know it on another line, and what to keep of it.

What it said of the time, the writer and (where there are several) the replica is put back as `prefixes` knows them.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gpumon.decode.conventions import LEVEL, TIME
from gpumon.decode.envelopes import stamp_text
from gpumon.decode.prefixes import DATED, NAMED_DAY, RANK, writers
from gpumon.decode.tables import bundled_rows

LONGEST = 1000  # characters of a prefix; Loki's labels may fill hundreds

STAMP = rf"{DATED}|{NAMED_DAY}|{TIME}|1\d{{9}}(?:\d{{3}}){{0,3}}(?:\.\d+)?\b"
_KINDS = {
    "stamp": STAMP,
    "square": r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]",
    "round": r"\([^()]*\)",
    "curly": r'\{(?:[^{}"]|"[^"]*")*\}',
    "quoted": r'"[^"]*"' r"|'[\w.:-]+'",
    "word": r"\w[\w.@/-]*",
    "blank": r"[ \t]+",
}
TOKEN = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()) + "|."
_VARYING = rf"(?i)\b(?:{LEVEL}|notice|default|(?:std)?(?:out|err)|[a-z])\b"  # from line to line of one stream
_DIGITS_ALIKE = bytes.maketrans(b"0123456789", b"1" * 10)


class Sample(NamedTuple):
    lead: str  # what stands before the landmark
    line: str
    sure: bool  # the landmark cannot be part of a sentence


class _Reading(NamedTuple):
    """What holds for all prefixes that differ only in their digits."""

    stamp: slice | None
    writers: list[slice]
    ranks: list[slice]


def kinds_of(lead: str) -> tuple[str, ...]:
    return tuple(token.lastgroup or token[0] for token in re.finditer(TOKEN, lead.strip()))


class Form:
    """Prefixes with the same sequence of words, brackets and punctuation."""

    def __init__(self, kinds: tuple[str, ...], samples: Sequence[Sample]) -> None:
        self.kinds, self.samples = kinds, samples
        self.pervasive = False  # nearly every line has the form, so that its words need not be familiar
        self.bare_start: re.Pattern[str] | None = None  # of a line that only looks as if it had the prefix
        self._naming: list[int] = []
        self._readings: dict[bytes, _Reading | None] = {}
        tokens = (f"({_KINDS[kind]})" if kind in _KINDS else re.escape(kind) for kind in kinds)
        ending = r"(?![\w.@/-])" if kinds[-1] == "word" else ""
        self._pattern = re.compile(rf"[ \t]*{''.join(tokens)}{ending}")
        self._fields = [at for at, kind in enumerate(kind for kind in kinds if kind in _KINDS) if kind != "blank"]
        self._familiar: list[set[str]] = [set() for _ in self._fields]
        self._gaps: dict[int, int] = {}  # the blanks after it, by its width: labels may be padded to a column
        for sample in samples:
            if match := self._pattern.match(sample.lead):
                for familiar, value in zip(self._familiar, self._values(match), strict=True):
                    familiar.add(_shape(value))
                rest = sample.lead[match.end() :]
                gap = len(rest) - len(rest.lstrip())
                self._gaps[match.end()] = min(gap, self._gaps.get(match.end(), gap))
        self._least_gap = min(self._gaps.values(), default=1)

    @property
    def punctuated(self) -> bool:
        return self.kinds[-1] not in ("word", "stamp")

    def share(self, lines: Sequence[str], *, familiar: bool = True) -> float:
        return sum(bool(self.match(line) if familiar else self._pattern.match(line)) for line in lines) / len(lines)

    def match(self, line: str) -> re.Match[str] | None:
        match = self._pattern.match(line, 0, LONGEST)
        if match is None or self.pervasive:
            return match
        known = [_shape(value) in seen for value, seen in zip(self._values(match), self._familiar, strict=True)]
        return match if 2 * sum(known) >= len(known) and (self.punctuated or known[-1]) else None

    def stripped(self, line: str) -> str | None:
        """None for a line without the prefix."""
        match = self._pattern.match(line, 0, LONGEST)
        if match is None:
            return None
        alike = match[0].encode(errors="replace").translate(_DIGITS_ALIKE)
        if alike not in self._readings:
            if len(self._readings) > 1000:
                self._readings.clear()
            is_bare = self.bare_start and self.bare_start.match(line)
            self._readings[alike] = _read(match[0]) if self.match(line) and not is_bare else None
        if (reading := self._readings[alike]) is None:
            return None
        kept = _known_stamp(line[reading.stamp]) if reading.stamp else ""
        if self._naming:
            name = "/".join(self._values(match)[at] for at in self._naming)
            kept = re.sub(r"[^\w.-]+", "-", name).strip("-._") + " | " + kept
        for writer in reading.writers:
            kept += line[writer].strip() + " "
        if reading.ranks:
            kept += f"[{' '.join(line[rank] for rank in reading.ranks)}]: "
        end = match.end()
        gap = end + self._gaps.get(end, self._least_gap)
        return kept + line[end:gap].lstrip(" \t") + line[gap:]

    def learn_replicas(self, lines: Sequence[str]) -> None:
        """A field names a replica if the same banner stands behind two of its values."""
        for keyword in (keyword for row in bundled_rows() if row.kind == "banner" for keyword in row.keywords):
            values = [self._values(match) for line in lines if keyword in line and (match := self.match(line))]
            for at, column in enumerate(zip(*values, strict=True)):
                if at not in self._naming and len({_name(value) for value in column} - {""}) > 1:
                    every = {self._values(match)[at] for line in lines if (match := self.match(line))}
                    self._naming += [at] * (2 * len(every) <= len(lines) and not re.search(TIME, column[0]))

    def _values(self, match: re.Match[str]) -> list[str]:
        groups = match.groups()
        return [groups[at] for at in self._fields]


@lru_cache(maxsize=1024)
def _shape(value: str) -> str:
    """Without what changes from line to line."""
    return re.sub(r"[\W_]*(?:[A-Za-z]*\d[A-Za-z0-9]*[\W_]*)+", "0", re.sub(_VARYING, "~", re.sub(STAMP, "0", value)))


def _name(value: str) -> str:
    name = re.sub(_VARYING, "", value)
    return name if re.search(r"[A-Za-z]{2}", name) else ""


def _read(prefix: str) -> _Reading:
    stamps = [slice(*stamp.span()) for stamp in re.finditer(rf"(?<![\w.])(?:{STAMP})", prefix)]
    ranks = [slice(*rank.span()) for rank in re.finditer(rf"\b{RANK}\b", prefix)]
    named = [slice(*each.span()) for each in writers(prefix + " ") if each["task"] or _name(each[0])]
    finest = max(reversed(stamps), key=lambda span: bool(re.search(r"[.,]\d", prefix[span])), default=None)
    return _Reading(finest, named, ranks)


def _known_stamp(stamp: str) -> str:
    stamp = stamp if ":" in stamp else stamp_text(stamp)
    return f"{stamp} " if stamp[:4].isdigit() else f"[{stamp}] "
