"""Takes a line apart: what carried it, who logged it and when, and the message."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from msgspec import Struct

from gpumon.decode.conventions import LEVEL, PLACE, TIME, conventions


class Parts(Struct):
    message: str = ""
    indent: int = 0  # the blanks that stood before the message
    carrier: str = ""  # the prefixes that docker, a CI system and the like added
    container: str = ""
    node: str = ""
    rank: str = ""
    pid: int | None = None
    prefix_pid: int | None = None  # of the process that passed the line on, which may be the writer's parent
    logged: bool = False  # it has a logger's header
    origin: str = ""  # the level and place in the source, which each line of one message repeats
    stamp: str = ""  # the engine's
    outer_stamp: str = ""  # the carrier's
    bar: str = ""  # a progress bar that the line was glued to

    @property
    def prefixed(self) -> bool:
        """Whether the line itself says which process wrote it."""
        return self.logged or self.pid is not None or bool(self.rank)

    @property
    def stream(self) -> tuple[str, str]:
        return self.container, self.node

    def speaks_for(self, later: "Parts") -> bool:
        """Whether this line says more about who is writing than a later one of its stream does."""
        return self.logged or (self.prefixed and not later.prefixed)


DATED = rf"\d{{4}}[-/]\d\d[-/]\d\d(?:T| {{1,4}}){TIME}(?:Z| ?[-+]\d\d:?\d\d| UTC)?"
NAMED_DAY = rf"(?:[A-Z][a-z]{{2}} )?[A-Z][a-z]{{2}} [ \d]?\d {TIME}(?: \d{{4}}(?=\]))?"
RANK = r"[DTPE]P\d{1,5}"
_PROCESS = (
    r"(?:\(|(?=[\w:.#-]+ pid=))"  # a paste may start behind the bracket
    r"(?:(?P<process>[\w:.#-]+(?:,? (?!pid=)[\w:.#=-]+){0,4}),? )?pid=(?P<process_id>\d{1,10})"
    r"(?:, ip=(?P<ip>[\w.:]+))?\) ?"
)
_OTHER_HEADER = re.compile(
    rf"(?:{LEVEL}[ .:…]+)?\[(?P<place>[\w./-]+\.(?:py|rs)(?::\d+)?)\] ?"  # an engine's, shortened by hand
    rf"|\[?[IWEF]\d{{3,4}} {TIME} +(?:\d+ )?{PLACE}\] ?(?:\[\d+/\d+(?:_\d+)?\] )?"  # torch
    rf"|(?:[-|] )?(?:[\w.]+ [-|] )?{LEVEL} +[-|] (?:[\w.]+:(?:[\w<>]+:)?\d+ - |[a-z_]+\.[\w.]+ [-|] )?"
    rf"|{LEVEL}:(?:[a-z_][\w.]*|{DATED}):(?! )|\[{LEVEL}\]:? "  # Python's logging
    rf"| ?{LEVEL}(?::(?: +|$)| +(?:{PLACE}(?::| --) |[a-z_]+(?:(?:\.|::)[a-z_0-9]+)+: )?)"  # uvicorn, Ray, Dynamo
)
_LAYER = re.compile(
    rf"{_PROCESS}"
    rf"|\[(?:(?P<torch_rank>rank\d+)|(?P<rank>{RANK}(?: {RANK})*))\]: ?"
    rf"|(?:(?:{LEVEL}|DEFAULT|NOTICE) +)?\[?(?P<dated>{DATED})\]?"
    r"(?: std(?:out|err) [FP](?: |$)| [\w.-]+ (?:[\w.@()/-]+\[\d+\]|kernel): ?|:? |$)"  # CRI, journalctl -o short-iso
    rf"|(?P<syslog>{NAMED_DAY}) [\w.-]+ [\w.@()/-]+(?:\[\d+\])?: ?"
    rf"|\[(?P<bracketed>{NAMED_DAY}|{TIME})\] ?"  # dmesg -T, Jenkins
    r"|\[ *\d+\.\d{6}\] (?:[\w.-]+ (?:[\w.@-]+\[\d+\]|kernel): )?"  # dmesg
    rf"|(?!{LEVEL} |std(?:out|err) |[\d.]+ )(?:\d+\|)?(?P<compose>[A-Za-z0-9][\w.@-]*) +\|(?: |$)"
    r"|\[(?:pod/(?P<pod>[\w.-]+/[\w.-]+)|resource\.labels\.\w+: (?P<labelled>[\w.-]+))\] ?"
    r"| {0,3}(?P<task>\d{1,4}):(?: |$)"  # srun --label
    r"|(?:[\w./-]+\.(?:log|txt|out|err):(?:\d+:)?|\d+[:-](?=[\[(A-Z]))"  # grep
    r"|_bk;t=\d+|##\[\w+\]|\[default\d+\]:|\(raylet(?:, ip=[\w.:]+)?\) |#\d+ \d+\.\d+ "
    r"| {0,3}>(?: |$|(?=[>(\[A-Z]))| *`+(?=[^`]{12})| +\| |E {3}"  # Markdown, exception groups, pytest
    r"| {0,3}(?:[▏▎▍▌┃❯»⎿]|│(?!.*│ *$))(?: |$)"  # the bar that a chat or a terminal draws beside a quotation
    r"| +(?=[(\[]|[A-Z]{4,8}[ :]|\d{4}-\d\d|[\w.-]+ +\| )"  # a whole log, indented
)
_ACTIONS_STAMP = re.compile(rf"(?<= {{4}})\d{{4}}-\d\d-\d\dT{TIME}Z ")  # `gh run view --log` puts job and step first
_BAR_TAIL = re.compile(r"(?:it/s|s/it|B/s)(?:, [^\]]{0,200})?\] *(?=[^ ])")
_REPEATED = re.compile(r" ?\[repeated \d+x across cluster\].*")
_MAX_LAYERS = 12
_MAX_UNKNOWN_PREFIX = 200


@cache
def _headers() -> list[re.Pattern[str]]:
    return [re.compile(engine.header) for engine in conventions()]


def any_header() -> str:
    """A pattern without groups for the header of any engine."""
    return "(?:{})".format("|".join(re.sub(r"\(\?P<\w+>", "(?:", engine.header) for engine in conventions()))


@cache
def _header_ahead() -> re.Pattern[str]:
    process = r"\([\w =-]{1,80} pid=\d+\) "
    return re.compile(rf"(?:{process})?{any_header()}|(?<![A-Za-z,] ){process}")  # not in the middle of a sentence


def header_at(text: str, at: int) -> re.Match[str] | None:
    for pattern in _headers():
        if header := pattern.match(text, at):
            return header
    return None


def are_known_prefixes(text: str, end: int) -> bool:
    """Whether all that stands before `end` has a form listed here."""
    return any(not text[min(at, end) : max(at, end)].strip() for at in (0, *(each.end() for each in _layers(text))))


def writers(text: str) -> list[re.Match[str]]:
    """The known prefixes at the start of `text` that name a container, a task or a process."""
    return [layer for layer in _layers(text) if any(layer.group("process_id", "compose", "pod", "labelled", "task"))]


def _layers(text: str) -> Iterator[re.Match[str]]:
    at = 0
    while not header_at(text, at) and (layer := _LAYER.match(text, at)):
        yield layer
        at = layer.end()


@lru_cache(maxsize=1024)  # the reader of files and the decoder ask in turn; neither changes the answer
def take_apart(text: str) -> Parts:
    parts = Parts()
    at = _read_prefixes(text, 0, parts)
    if not parts.logged:
        at = _read_past_unknown(text, at, parts)
    rest = text[at:]
    if "across cluster]" in rest:
        rest = _REPEATED.sub("", rest)
    message = rest.lstrip()
    parts.indent = len(rest) - len(message)
    parts.message = message.rstrip("` ") if "`" in parts.carrier else message.rstrip()
    return parts


def _read_prefixes(text: str, at: int, parts: Parts) -> int:
    for _ in range(_MAX_LAYERS):
        if header := header_at(text, at):
            _read_header(header, parts)
            return header.end()
        layer = _LAYER.match(text, at)
        if layer is None:
            break
        # Blanks lead a prefix only in an indented log; before anything else they are the message's own.
        end = layer.end()
        if layer[0].isspace() and not _starts_prefix(text, end):
            break
        _read_layer(layer, parts)
        at = end
    if header := _OTHER_HEADER.match(text, at):
        parts.logged = True
        parts.origin = header["place"] or ""
        return header.end()
    return at


def _starts_prefix(text: str, at: int) -> bool:
    return bool(header_at(text, at) or _LAYER.match(text, at) or _OTHER_HEADER.match(text, at))


def _read_header(header: re.Match[str], parts: Parts) -> None:
    found = header.groupdict()
    parts.logged = True
    parts.stamp = found["stamp"]
    if place := found.get("place"):
        parts.origin = (found.get("level") or "") + place
    rank, pid = found.get("rank"), found.get("pid")
    if rank or pid:
        parts.rank, parts.pid = (rank or "").strip(), int(pid) if pid else None


def _read_process(prefix: re.Match[str], parts: Parts) -> None:
    parts.rank, parts.node = prefix["process"] or "", prefix["ip"] or parts.node
    parts.pid = parts.prefix_pid = int(prefix["process_id"])


def _read_layer(layer: re.Match[str], parts: Parts) -> None:
    kind = layer.lastgroup
    if layer["process_id"]:
        _read_process(layer, parts)
    elif kind == "torch_rank":
        parts.rank = parts.rank or layer[kind]
    elif kind == "rank":
        parts.rank, parts.pid = layer[kind], None
    else:
        if kind in ("dated", "syslog", "bracketed"):
            parts.outer_stamp = layer[kind]
        elif kind in ("compose", "pod", "labelled"):
            parts.container = parts.container or layer[kind]
        elif kind == "task":
            parts.node = layer[kind]
        if not parts.prefixed:
            parts.carrier = layer.string[: layer.end()]


def _read_past_unknown(text: str, at: int, parts: Parts) -> int:
    """Looks for the start of a log line further on: after a progress bar, or after a prefix of no known form."""
    if not parts.carrier and (stamp := _ACTIONS_STAMP.search(text, at, at + _MAX_UNKNOWN_PREFIX)):
        at = _read_prefixes(text, stamp.start(), parts)
        if parts.logged:
            return at
    tail = _BAR_TAIL.search(text, at) if "/s" in text or "s/it" in text else None
    ahead = None if tail else _header_ahead().search(text, at, at + _MAX_UNKNOWN_PREFIX)
    start = tail.end() if tail else ahead.start() if ahead else at
    skipped = text[at:start]
    if not skipped or "'" in skipped or '"' in skipped or skipped.startswith("+") or re.search("Error[:(]", skipped):
        return at  # nothing was found, or the line quotes another
    if tail or "%" in skipped:
        parts.bar = skipped.strip()
    return _read_prefixes(text, start, parts)
