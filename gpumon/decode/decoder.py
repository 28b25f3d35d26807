"""Lines to events."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ahocorasick_rs import AhoCorasick

from gpumon.decode.event import Event
from gpumon.decode.patterns import Found
from gpumon.decode.prefixes import Parts, take_apart
from gpumon.decode.quotes import is_access_line, is_quotation, is_quoted_at, is_source_line
from gpumon.decode.tables import Row, bundled_rows, triggers
from gpumon.decode.wrapping import MAX_WRAPPED_LINES, Matched, OpenMessage
from gpumon.records import Line

REACH = 40  # how many lines back the owner of a line without a prefix is looked for

_ENDINGS = frozenset({"error", "fatal", "stop", "exit"})
_LIVE_SOURCES = ("stdout", "stderr")
_MAX_TIMEOUTS = 5


class _Source:
    """What is remembered of one stream or file."""

    def __init__(self) -> None:
        # Lines are taken apart only when a later one needs them. An entry has its owner once that is known.
        self.recent: deque[tuple[Line, Parts | None]] = deque(maxlen=8 * REACH)
        self.open: dict[tuple[str, str], OpenMessage] = {}

    def context(self, line: Line, parts: Parts) -> tuple[Parts, bool]:
        """Whose line this is, and whether it is the source code beneath a frame."""
        owner = parts if parts.logged else None
        is_source = None if parts.indent else False
        for earlier, its_owner in reversed(self.recent):
            distance = abs(line.number - earlier.number)
            if distance > REACH or (owner and is_source is not None):
                break
            before = take_apart(earlier.text)
            if before.stream != parts.stream:
                continue
            if is_source is None:
                # The lines of live streams share one numbering; in a file, those between may have been skipped.
                is_source = (distance <= 1 or line.source in _LIVE_SOURCES) and is_source_line(parts, before)
            if owner is None and (its_owner or before.speaks_for(parts)):
                owner = its_owner or before
        # Ray's prefix names the process, but only the engine's own lines name its rank.
        if owner is None or (parts.prefixed and (parts.pid is None or parts.pid != owner.prefix_pid)):
            owner = parts
        return owner, bool(is_source)


class Decoder:
    def __init__(self, rows: Sequence[Row] | None = None) -> None:
        self.problems: list[str] = []
        self._rows = tuple(bundled_rows() if rows is None else rows)
        self._keywords, self._rows_of = _index(self._rows)
        self._sources: defaultdict[str, _Source] = defaultdict(_Source)
        self._disabled: set[Row] = set()
        self._timeouts: Counter[Row] = Counter()

    def feed(self, line: Line) -> Sequence[Event]:
        source = self._sources[line.source]
        try:
            hits = self._keywords.find_matches_as_indexes(line.text + "\n", True)
        except UnicodeError:  # a lone surrogate, which no framed line holds
            hits = []
        if not hits and not source.open:
            source.recent.append((line, None))
            return ()
        parts = take_apart(line.text)
        owner = None
        events: list[Event] = []
        waiting: Matched = {}
        if hits:
            owner, is_source = (parts, False) if parts.logged and not parts.indent else source.context(line, parts)
            if not is_source and not is_quotation(parts):
                events, waiting = self._decode(line, parts, owner, self._candidates(hits, parts))
        source.recent.append((line, owner))
        if source.open:
            events = self._continue(source, line, parts) + events
        # A line in the middle of a message may hold a keyword by chance; that must not end the message.
        if owner and waiting and (parts.stream not in source.open or any(v is not None for v in waiting.values())):
            source.open[parts.stream] = OpenMessage(line, parts, owner, waiting)
        return events

    def _candidates(self, hits: list[tuple[int, int, int]], parts: Parts) -> Sequence[Row]:
        positions = self._rows_of[hits[0][0]]
        if len(hits) > 1:
            positions = sorted({position for hit in hits for position in self._rows_of[hit[0]]})
        rows = [self._rows[position] for position in positions]
        if is_access_line(parts.message):  # a client chooses its text, so only a row that asks for one may read it
            return [row for row in rows if " HTTP/" in row.keywords[0]]
        return rows

    def _decode(self, line: Line, parts: Parts, owner: Parts, rows: Sequence[Row]) -> tuple[list[Event], Matched]:
        """The line's events, and what each row that wraps has matched so far."""
        events = []
        waiting: Matched = {}
        for message in (parts.bar, parts.message) if parts.bar else (parts.message,):
            matches = []
            for row in rows:
                found = self._search(row, message)
                if found:
                    matches.append((row, found.values))
                if row.wraps:
                    waiting[row] = found.values if found else None
            explained = len(matches) > 1 and any(row.kind in _ENDINGS and not row.fallback for row, _ in matches)
            for row, values in matches:
                if explained and row.fallback:
                    waiting.pop(row, None)
                else:
                    events.append(_event(row, values, message, line, parts, owner))
        return events, waiting

    def _continue(self, source: _Source, line: Line, parts: Parts) -> list[Event]:
        """The events that replace those of an open message, now that it has one more line."""
        for stream, message in list(source.open.items()):
            if abs(line.number - message.line.number) > MAX_WRAPPED_LINES:
                del source.open[stream]
        first = source.open.get(parts.stream)
        if first is None:
            return []
        if not first.takes(line, parts):
            del source.open[parts.stream]
            return []
        return [
            _event(row, values, joined, first.line, first.parts, first.owner)
            for row, joined, values in first.extend(line, parts, self._search)
        ]

    def _search(self, row: Row, message: str) -> Found | None:
        if row in self._disabled:
            return None
        try:
            found = row.search(message)
        except TimeoutError:
            self._timeouts[row] += 1
            if self._timeouts[row] == _MAX_TIMEOUTS:
                self._disable(row, "its pattern is too slow")
            return None
        except Exception as error:  # a fault in one row must not cost the others
            self._disable(row, str(error))
            return None
        return None if found and row.kind in _ENDINGS and is_quoted_at(message, found.start) else found

    def _disable(self, row: Row, why: str) -> None:
        self._disabled.add(row)
        self.problems.append(f"{row.label} is switched off: {why}")


@lru_cache(maxsize=4)
def _index(rows: tuple[Row, ...]) -> tuple[AhoCorasick, list[list[int]]]:
    """A matcher of the rows' literals, and the positions of the rows that each literal calls for."""
    by_literal = triggers(rows)
    position = {row: index for index, row in enumerate(rows)}
    return AhoCorasick(list(by_literal)), [[position[row] for row in each] for each in by_literal.values()]


def _event(row: Row, values: dict[str, Any], message: str, line: Line, parts: Parts, owner: Parts) -> Event:
    node = parts.node or ("" if line.source in _LIVE_SOURCES else line.source)
    return Event(
        row.event, row.table, row.kind, row.phase, values, line.number, line.t, message,
        owner.rank, owner.pid, node, parts.container, parts.origin,
    )  # fmt: skip
