"""Learns a prefix of no known form from the lines that show where it ends, and strips it from all of them.

A line shows that when a landmark follows the prefix: an engine's header, a frame, an exception.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise

from gpumon.decode.conventions import LEVEL
from gpumon.decode.prefix_forms import LONGEST, TOKEN, Form, Sample, kinds_of
from gpumon.decode.prefixes import any_header, are_known_prefixes, header_at, take_apart
from gpumon.decode.quotes import is_quotation
from gpumon.decode.tables import bundled_rows

_WINDOWS, _WINDOW = 8, 100  # so many runs of so many lines of a block are learnt from
_CONVINCING = 20  # headers with nothing unknown before them, after which no prefix is looked for
_MOST_STACKED = 3
_DRIFT = 16  # characters by which the prefixes of one file may differ in length
_MOST_LINES = 0.6  # the share of lines that must have a prefix for which the evidence is weak
_ALL_LINES = 0.9


class PrefixLearner:
    """Takes the blocks of one file in turn."""

    def __init__(self) -> None:
        self._layers: list[Callable[[str], str]] = []
        self._headers = 0

    def strip(self, data: bytes) -> bytes:
        """The same object, if there is nothing to strip."""
        if not self._layers and self._headers < _CONVINCING:
            self._learn(_sampled_lines(data))
        if not self._layers:
            return data
        lines = data.decode(errors="surrogateescape").split("\n")
        for layer in self._layers:
            lines = list(map(layer, lines))
        return "\n".join(lines).encode(errors="surrogateescape")

    def _learn(self, lines: list[str]) -> None:
        for _ in range(_MOST_STACKED):
            layer = _line_numbers(lines) or self._outermost(lines)
            if layer is None:
                return
            self._layers.append(layer)
            lines = [text for text in map(layer, lines) if text.strip()] or [""]

    def _outermost(self, lines: list[str]) -> Callable[[str], str] | None:
        samples = [sample for line in lines if (sample := _sample(line))]
        self._headers += sum(sample.sure for sample in samples)
        unknown = [each for each in samples if each.lead] or _by_keywords(lines, samples)
        forms = _forms([*unknown, *_variants(unknown, lines)], lines)
        return partial(_stripped, forms) if forms else None


def _sampled_lines(data: bytes) -> list[str]:
    if data.count(b"\n") <= _WINDOWS * _WINDOW:
        lines = data.split(b"\n")
    else:
        starts = [0, *(data.find(b"\n", len(data) * part // _WINDOWS) + 1 for part in range(1, _WINDOWS))]
        lines = [line for at in starts for line in data[at : at + 500 * _WINDOW].split(b"\n", _WINDOW)[:-1]]
        lines += data[-500 * _WINDOW :].rsplit(b"\n", _WINDOW)[1:]
    texts = (line[: 2 * LONGEST].decode(errors="replace").lstrip("\ufeff") for line in lines)
    return [text for text in texts if text.strip("\0\r ")]


@cache
def _landmarks() -> re.Pattern[str]:
    process = r"\((?:[\w:.#=, -]{1,80} )?pid=\d+(?:, ip=[\w.:]+)?\) ?|\[rank\d+\]: ?"
    return re.compile(
        rf"(?<![\w.])(?:(?:{process})*(?:(?P<header>{any_header()})|(?P<frame> ? ?File \"[^\"]*\", line \d))"
        rf"|(?P<process>{process})|Traceback \(most|[\w.]*(?:Error|Exception): |INFO: {{5}}"
        rf'|{LEVEL}[ .:…]+\[[\w./-]+\.py[]:]|\{{"(?=.*\}}\s*$))'
    )


def has_landmark(text: str) -> bool:
    return _landmarks().search(text, 0, LONGEST) is not None


def _sample(line: str) -> Sample | None:
    """Without a lead, if the line's prefixes are all known."""
    found = _landmarks().search(line, 0, LONGEST)
    if found is None:
        return None
    if found["process"] and are_known_prefixes(line, found.start()):  # Ray's, say, which may carry another prefix
        found = _landmarks().search(line, found.end(), LONGEST)
        if found is None:
            return None
    sure = bool(found["header"] or found["frame"])
    if found["header"] and _is_bare_stamp(found["header"]):  # which a carrier may have written, too
        later = _landmarks().search(line, found.end() - 1, LONGEST)
        if later and (later.start() <= found.end() or later["header"] or later["frame"] or later["process"]):
            found, sure = later, False
    lead = line[: found.start()]
    if are_known_prefixes(line, len(lead)):
        return Sample("", line, sure)
    return Sample(lead, line, sure) if _may_be_prefix(lead) and not is_quotation(take_apart(line)) else None


def _is_bare_stamp(text: str) -> bool:
    """Whether this is an engine's header that gives the time and nothing else."""
    match = header_at(text, 0)
    said = [name for name, value in match.groupdict().items() if value] if match and match[0] == text else []
    return said == ["stamp"]


def _may_be_prefix(lead: str) -> bool:
    """A progress bar is none, and neither is text that opens a quotation."""
    return not re.search(r"\d%(?:\|| [A-Z])|it/s|s/it|\r", lead) and not {*"'\"{[("}.intersection(kinds_of(lead))


def _line_numbers(lines: Sequence[str]) -> Callable[[str], str] | None:
    """`grep -n` numbers lines as `srun --label` numbers tasks, but they never fall. A file's name may be first."""
    lines = [line for line in lines if line != "--"]
    first = next(filter(None, (re.match(r"(?:([^\s:]+):| *)\d{1,9}:(?!\d\d(?!\d))", line) for line in lines)), None)
    if first is None:
        return None
    name = f"{re.escape(first[1])}[:-]" if first[1] else " *"
    numbered = re.compile(rf"\A\ufeff?{name}(\d{{1,9}})[:-]")
    matches = [match for line in lines if (match := numbered.match(line))]
    spaced = not first[1] and all(not match.string[match.end() :][:1].strip() for match in matches)  # as srun's are
    rises = sum(int(before[1]) + spaced <= int(after[1]) for before, after in pairwise(matches))
    if rises < max(1 + spaced, _ALL_LINES * (len(lines) - 1)):
        return None
    return partial(re.compile(numbered.pattern + " ?" * spaced).sub, "")


def _variants(samples: Sequence[Sample], lines: Sequence[str]) -> list[Sample]:
    """Lines with no landmark whose prefix has a field more or less, but ends alike and at about the same place."""
    if not samples:
        return []
    lead, _, sure = samples[0]
    tokens = list(re.finditer(TOKEN, lead.rstrip()))
    last = next((token for token in reversed(tokens[1:]) if len(token[0].strip()) > 2), None)
    if last is None:
        return []
    ending, known = lead[last.start() :], {sample.line for sample in samples}
    ends = {line: line.find(ending, max(0, last.start() - _DRIFT), len(lead) + _DRIFT) for line in lines}
    found = [Sample(line[: at + len(ending)], line, sure) for line in lines if (at := ends[line]) > 0]
    return [each for each in found if each.line not in known] if len(found) >= _ALL_LINES * len(lines) else []


def _by_keywords(lines: Sequence[str], samples: Sequence[Sample]) -> list[Sample]:
    """For a fragment with no landmark: what stands before the start of a message that the tables know."""
    if samples or not 1 < len(lines) <= _WINDOW:
        return []
    keywords = [keyword for row in bundled_rows() for keyword in row.keywords]
    found = []
    for line in lines:
        at = min((line.index(keyword) for keyword in keywords if keyword in line), default=0)
        start = len(line.rstrip()) - len(take_apart(line).message)
        if at > start and line[at].isupper() and not line[at - 1].isalnum() and _may_be_prefix(line[:at]):
            found.append(Sample(line[:at], line, sure=False))
    return found


def _forms(samples: Sequence[Sample], lines: Sequence[str]) -> list[Form]:
    """The outermost prefixes that the lines bear out. Whatever stands behind them is for another round."""
    by_kinds = defaultdict(list)
    for sample in samples:
        by_kinds[kinds_of(sample.lead)].append(sample)
    commonest = [kinds for kinds, _ in Counter({k: len(v) for k, v in by_kinds.items()}).most_common(8) if kinds]
    candidates: list[Form] = []
    for kinds in sorted(commonest, key=len):
        if not any(form.match(by_kinds[kinds][0].line) for form in candidates):
            candidates.append(_widest(Form(kinds, by_kinds[kinds]), lines))
    share = sum(form.share(lines) for form in candidates)
    forms = [form for form in candidates if _is_borne_out(form, lines, share)]
    for form in forms:
        form.learn_replicas(lines)
        if not _landmarks().match(form.samples[0].line):
            form.bare_start = _landmarks()
    return forms


def _widest(form: Form, lines: Sequence[str]) -> Form:
    """The form, or a start of it that more lines have."""
    form.pervasive = form.punctuated and form.share(lines, familiar=False) >= _ALL_LINES
    share, (lead, line, _) = form.share(lines), form.samples[0]
    indent = len(lead) - len(lead.lstrip())
    for count, token in reversed(list(enumerate(re.finditer(TOKEN, lead.strip())))):
        if token.lastgroup == "blank" and share < 1:
            if are_known_prefixes(line, indent + token.end()) or _is_bare_stamp(lead[: token.end()]):
                break
            start = Form(form.kinds[:count], form.samples)
            if start.share(lines) > max(_ALL_LINES, share):
                form, share = start, start.share(lines)
    return form


def _is_borne_out(form: Form, lines: Sequence[str], share_of_all: float) -> bool:
    share, (lead, line, _) = form.share(lines), form.samples[0]
    if any(sample.sure for sample in form.samples):
        return share * len(lines) > 1.5 or share_of_all >= _MOST_LINES
    if take_apart(line).stamp:
        return share >= _ALL_LINES and len(form.samples) >= min(2, len(lines) / 20)
    if re.fullmatch(r"[A-Z](?:[A-Za-z]+[:,]? +)+", lead) and share * len(lines) < len(form.samples) + 0.5:
        return False  # a sentence that leads up to an error
    return share_of_all >= _ALL_LINES or (share_of_all >= _MOST_LINES and share >= _MOST_LINES / 3)


def _stripped(forms: Sequence[Form], line: str) -> str:
    line = line.lstrip("\ufeff")
    for form in forms:
        if (stripped := form.stripped(line)) is not None:
            return stripped
    return line
