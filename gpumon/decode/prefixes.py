"""Takes a line apart: what carried it, who logged it and when, and the message."""

import re
from functools import lru_cache

from msgspec import Struct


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
    origin: str = ""  # vLLM's level and place in the source, which each line of one message repeats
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


_LEVEL = r"(?:INFO|ERROR|WARNING|DEBUG|CRITICAL|WARN|FATAL|TRACE)"
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATED = rf"\d{{4}}[-/]\d\d[-/]\d\d(?:T| {{1,4}}){_TIME}(?:Z| ?[-+]\d\d:?\d\d| UTC)?"
_NAMED_DAY = rf"(?:[A-Z][a-z]{{2}} )?[A-Z][a-z]{{2}} [ \d]?\d {_TIME}(?: \d{{4}}(?=\]))?"
_PLACE = r"[\w./<>-]+:\d+"
_PROCESS = r"\((?:(?P<process>[\w:.#-]+(?: rank=\d+)?) )?pid=(?P<pid>\d{1,10})(?:, ip=(?P<ip>[\w.:]+))?\) ?"

_ENGINE_HEADER = (
    rf"(?:{_PROCESS})?(?:"
    rf"(?P<level>{_LEVEL}) +(?P<vllm>\d\d-\d\d {_TIME}) +(?:\[?(?P<place>{_PLACE})\] ?)?"
    rf"|\[(?P<sglang>\d{{4}}-\d\d-\d\d {_TIME})(?P<ranks>(?: [A-Z][A-Z_]*\d{{1,10}})*)\] ?"
    rf"(?:{_LEVEL}(?:: +| {_PLACE}: ))?)"
)
_HEADER = re.compile(_ENGINE_HEADER)
_HEADER_AHEAD = re.compile(
    rf"(?:\([\w =-]{{1,80}}pid=\d+\) )?{_LEVEL} +\d\d-\d\d {_TIME} |\[\d{{4}}-\d\d-\d\d {_TIME}[] ]"
    r"|(?<![A-Za-z,] )\([\w-]+(?: rank=\d+)? pid=\d+\) "  # not in the middle of a sentence
)
_OTHER_HEADER = re.compile(
    rf"(?:{_LEVEL}[ .:…]+)?\[(?P<place>[\w./-]+\.(?:py|rs)(?::\d+)?)\] ?"  # vLLM's, shortened by hand
    rf"|\[?[IWEF]\d{{3,4}} {_TIME} +(?:\d+ )?{_PLACE}\] ?(?:\[\d+/\d+(?:_\d+)?\] )?"  # torch
    rf"|(?:[-|] )?(?:[\w.]+ [-|] )?{_LEVEL} +[-|] (?:[\w.]+:(?:[\w<>]+:)?\d+ - |[a-z_]+\.[\w.]+ [-|] )?"
    rf"|{_LEVEL}:[a-z_][\w.]*:(?! )|\[{_LEVEL}\]:? "  # Python's logging
    rf"| ?{_LEVEL}(?::(?: +|$)| +(?:{_PLACE}(?::| --) |[a-z_]+(?:(?:\.|::)[a-z_0-9]+)+: )?)"  # uvicorn, Ray, Dynamo
)
_LAYER = re.compile(
    rf"{_PROCESS}"
    rf"|\[(?P<torch_rank>rank\d+)\]: ?"
    rf"|(?:(?:{_LEVEL}|DEFAULT|NOTICE) +)?\[?(?P<dated>{_DATED})\]?"
    r"(?: std(?:out|err) [FP](?: |$)| [\w.-]+ (?:[\w.@()/-]+\[\d+\]|kernel): ?|:? |$)"  # CRI, journalctl -o short-iso
    rf"|(?P<syslog>{_NAMED_DAY}) [\w.-]+ [\w.@()/-]+(?:\[\d+\])?: ?"
    rf"|\[(?P<bracketed>{_NAMED_DAY}|{_TIME})\] ?"  # dmesg -T, Jenkins
    r"|\[ *\d+\.\d{6}\] (?:[\w.-]+ (?:[\w.@-]+\[\d+\]|kernel): )?"  # dmesg
    rf"|(?!{_LEVEL} )(?:\d+\|)?(?P<compose>[A-Za-z0-9][\w.@-]*) +\|(?: |$)"
    r"|\[(?:pod/(?P<pod>[\w.-]+/[\w.-]+)|resource\.labels\.\w+: (?P<labelled>[\w.-]+))\] ?"
    r"| {0,3}(?P<task>\d{1,4}):(?: |$)"  # srun --label
    r"|(?:[\w./-]+\.(?:log|txt|out|err):(?:\d+:)?|\d+[:-](?=[\[(A-Z]))"  # grep
    r"|_bk;t=\d+|##\[\w+\]|\[default\d+\]:|\(raylet(?:, ip=[\w.:]+)?\) |#\d+ \d+\.\d+ "
    r"| {0,3}>(?: |$|(?=[>(\[A-Z]))| *`+(?=[^`]{12})| +\| |E {3}"  # Markdown, exception groups, pytest
    r"| +(?=[(\[]|[A-Z]{4,8}[ :]|\d{4}-\d\d|[\w.-]+ +\| )"  # a whole log, indented
)
_ACTIONS_STAMP = re.compile(rf"(?<= {{4}})\d{{4}}-\d\d-\d\dT{_TIME}Z ")  # `gh run view --log` puts job and step first
_BAR_TAIL = re.compile(r"(?:it/s|s/it|B/s)(?:, [^\]]{0,200})?\] *(?=[^ ])")
_REPEATED = re.compile(r" ?\[repeated \d+x across cluster\].*")
_MAX_LAYERS = 12
_MAX_UNKNOWN_PREFIX = 200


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
        if header := _HEADER.match(text, at):
            _read_header(header, parts)
            return header.end()
        layer = _LAYER.match(text, at)
        if layer is None:
            break
        # Blanks lead a prefix only in an indented log; before anything else they are the message's own.
        if layer[0].isspace() and not any(p.match(text, layer.end()) for p in (_HEADER, _LAYER, _OTHER_HEADER)):
            break
        _read_layer(layer, parts)
        at = layer.end()
    if header := _OTHER_HEADER.match(text, at):
        parts.logged = True
        parts.origin = header["place"] or ""
        return header.end()
    return at


def _read_header(header: re.Match[str], parts: Parts) -> None:
    _, pid, _, level, vllm_stamp, place, sglang_stamp, ranks = header.groups()
    parts.logged = True
    parts.stamp = vllm_stamp or sglang_stamp
    if pid:
        _read_process(header, parts)
    if place:
        parts.origin = level + place
    elif ranks:
        rank, _, pid = ranks.partition(" PID")
        parts.rank, parts.pid = rank.strip(), int(pid) if pid.isdigit() else None


def _read_process(prefix: re.Match[str], parts: Parts) -> None:
    parts.rank, parts.node = prefix["process"] or "", prefix["ip"] or parts.node
    parts.pid = parts.prefix_pid = int(prefix["pid"])


def _read_layer(layer: re.Match[str], parts: Parts) -> None:
    kind = layer.lastgroup
    if layer["pid"]:
        _read_process(layer, parts)
    elif kind == "torch_rank":
        parts.rank = parts.rank or layer[kind]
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
    ahead = None if tail else _HEADER_AHEAD.search(text, at, at + _MAX_UNKNOWN_PREFIX)
    start = tail.end() if tail else ahead.start() if ahead else at
    skipped = text[at:start]
    if not skipped or "'" in skipped or '"' in skipped or skipped.startswith("+") or "Error" in skipped:
        return at  # nothing was found, or the line quotes another
    if tail or "%" in skipped:
        parts.bar = skipped.strip()
    return _read_prefixes(text, start, parts)
