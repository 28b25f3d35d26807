"""The engine's output, with the lines that gpumon understood picked out."""

import re
from functools import lru_cache
from itertools import islice

from rich.style import Style

from gpumon.decode.prefixes import take_apart
from gpumon.report.words import count_text
from gpumon.run.log import Log, LogEntry
from gpumon.tui import theme
from gpumon.tui.log_cursor import LogFilter
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, fit, heading, joined, span, wrap

_MARKS = {None: (" ", theme.MUTED), "frame": (" ", theme.MUTED), "error": ("✖", theme.BAD), "fatal": ("✖", theme.BAD)}
_DECODED = ("•", theme.TEXT)
_LONGEST = 1000  # characters; more than any row shows
_ROOM_FOR_PREFIXES = 130  # columns
_MATCH = theme.WARNING + theme.PILL


class LogPanel(Panel):
    NAME = "log"

    _end = 0  # the index after the last line in view
    _found: tuple[Log, tuple[int, ...], int | None] | None = None

    def heights(self, width: int) -> tuple[int, ...]:
        return (3, 5, 8, 12)

    def step(self, rows: int) -> None:
        """The first step, in either direction, chooses the last line in view."""
        state, chosen, step = self.state, self.state.log_cursor.index, 1 if rows > 0 else -1
        if chosen is None:
            chosen, rows, step = min(self._end, len(state.run.log)), min(rows, -1), -1
        passed = list(islice(state.log_filter.shown(state.run.log, chosen + step, step), abs(rows)))
        state.point_at_line(passed[-1] if passed else chosen)

    def draw(self, width: int, height: int) -> list[Row]:
        log, chosen, room = self.state.run.log, self.state.log_cursor.index, height - 1
        if not len(log):
            return [heading("Log", [], width), [span("No output so far.", theme.MUTED)]]
        digits = len(str(self.state.log_cursor.last_number))
        opened = [] if chosen is None else self._in_full(log[chosen], digits, width, max(room * 2 // 3, min(room, 2)))
        count = room - max(len(opened) - 1, 0)
        self._end = min(self._resting_end(log) if chosen is None else max(self._end, chosen + 1), len(log))
        in_view = _in_view(log, log.seen, self.state.log_filter, self._end, chosen, count)
        self._end = in_view[-1] + 1 if in_view else self._end
        rows = [self._heading(log, width)]
        for at in in_view:
            rows += opened if at == chosen else [self._brief(log[at], digits, width)]
        return rows

    def _resting_end(self, log: Log) -> int:
        """After a failure the view rests on its evidence, not on the cascade that follows."""
        report = self.state.report
        if report is None or report.outcome != "failed" or not (evidence := report.diagnosis.evidence):
            return len(log)
        if self._found is None or self._found[:2] != (log, evidence) or not self._still_there(log, self._found[2]):
            self._found = (log, evidence, self.state.log_cursor.find(lambda entry: entry.line.number in evidence, -1))
        return len(log) if self._found[2] is None else self._found[2] + 1

    def _still_there(self, log: Log, index: int | None) -> bool:
        return index is None or self._is_evidence(log[index])

    def _is_evidence(self, entry: LogEntry) -> bool:
        return self.state.report is not None and entry.line.number in self.state.report.diagnosis.evidence

    def _heading(self, log: Log, width: int) -> Row:
        notes = [count_text(self.state.log_cursor.last_number, "line")]
        if log.seen > len(log):
            notes.append(f"{log.seen - len(log):,} from the middle not kept")
        if self.state.log_filter.decoded_only:
            notes.append("only those decoded")
        if self.state.search:
            notes.append(f"/{self.state.search}")
        more = _any_shown(log, log.seen, self.state.log_filter, self._end)
        below = [span(f"{len(log) - self._end:,} below", theme.MUTED)] if more else []
        return heading("Log", joined([span(note, theme.MUTED)] for note in notes), width, below)

    def _brief(self, entry: LogEntry, digits: int, width: int) -> Row:
        """Unless the log has the room, without the prefixes that would push the message out of sight."""
        lead, text = self._lead(entry, digits, False), entry.line.text[:_LONGEST]
        if not (self.expanded and width >= _ROOM_FOR_PREFIXES):
            parts = take_apart(text)
            speaker = " ".join(filter(None, (parts.container, parts.node, parts.rank)))
            lead += [span(f"{speaker} ", theme.MUTED)] if speaker and (width > 90 or speaker[-1].isdigit()) else []
            text = " " * min(parts.indent, 4) + (parts.message or parts.bar)
        return lead + self._text(entry, text[:width])

    def _in_full(self, entry: LogEntry, digits: int, width: int, most: int) -> list[Row]:
        """The chosen line, wrapped."""
        rows = wrap(self._text(entry, entry.line.text[: width * most]), width, self._lead(entry, digits, True))[:most]
        return [[span(text, (style or Style()) + theme.SELECTED) for text, style, _ in fit(row, width)] for row in rows]

    def _lead(self, entry: LogEntry, digits: int, chosen: bool) -> Row:
        mark, style = _MARKS.get(entry.kind, _DECODED)
        if self._is_evidence(entry) and mark != "✖":
            mark, style = "◆", theme.WARNING
        number = theme.ACCENT + theme.PILL if chosen else theme.MUTED if entry.kind else theme.FAINT
        return [span(f"{entry.line.number:>{digits}}", number), span(f" {mark} ", style)]

    def _text(self, entry: LogEntry, text: str) -> Row:
        style, search = _MARKS.get(entry.kind, _DECODED)[1], self.state.search
        pieces = re.split(f"({re.escape(search)})", text, flags=re.IGNORECASE) if search else [text]
        return [span(piece, _MATCH if at % 2 else style) for at, piece in enumerate(pieces) if piece]


# A filter may pass over thousands of lines, so these two are only worked out again when `seen` has moved.
@lru_cache(maxsize=1)
def _in_view(log: Log, seen: int, lines: LogFilter, end: int, chosen: int | None, count: int) -> list[int]:
    """The last `count` lines before `end`, unless that would leave out the chosen one, or leave rows empty."""
    indices = sorted({*islice(lines.shown(log, end - 1, -1), count), *([] if chosen is None else [chosen])})
    if chosen is not None and len(indices) > count:
        indices = [chosen] if indices[0] == chosen else indices[1:]
    later = lines.shown(log, indices[-1] + 1 if indices else end, 1)
    return [*indices, *islice(later, max(count - len(indices), 0))]


@lru_cache(maxsize=1)
def _any_shown(log: Log, seen: int, lines: LogFilter, start: int) -> bool:
    return next(lines.shown(log, start, 1), None) is not None
