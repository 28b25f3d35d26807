"""Quotes the lines that a diagnosis rests on."""

from collections.abc import Iterator

from gpumon.records import Line
from gpumon.report.document import Block, Excerpt, Paragraph
from gpumon.run.run import Run
from gpumon.schema import Report

_LONGEST_QUOTE = 420  # enough for every figure in torch's out-of-memory message
_OPENING = 20  # characters
_COMPARED = 60  # characters; a message may go on over the next lines


def evidence(report: Report, run: Run | None) -> Iterator[Block]:
    diagnosis = report.diagnosis
    quotes = _quotes(report, run) if run and diagnosis.evidence else []
    by_file: dict[str, list[tuple[int | None, str]]] = {}
    for line in quotes:
        file = line.source if _is_one_of_several_files(line) else ""
        by_file.setdefault(file, []).append((line.number, _shortened(_completed(line.text, diagnosis.error))))
    if diagnosis.error and not any(
        diagnosis.error[:_COMPARED] in _completed(line.text, diagnosis.error) for line in quotes
    ):
        by_file.setdefault("", []).append((None, _shortened(diagnosis.error)))
    for file, lines in by_file.items():
        yield Excerpt(lines, file)
    quoted = {line.number for line in quotes}
    if rest := [str(number) for number in diagnosis.evidence if number not in quoted]:
        yield Paragraph(f"See line{'s' * (len(rest) > 1)} {', '.join(rest)} of the log.", "muted")


def _quotes(report: Report, run: Run) -> list[Line]:
    """A number alone does not name a line: each file counts from 1, and a progress bar may share its line."""
    numbers, launch = set(report.diagnosis.evidence), run.launch(report.run)
    messages = {(event.line, event.message[:_COMPARED]) for event in launch.events if event.line in numbers}
    kept = (run.log[index].line for index in range(len(run.log)))
    candidates = [line for line in kept if line.number in numbers]
    sure = [line for line in candidates if any(at == line.number and text in line.text for at, text in messages)]
    found = {line.number for line in sure}
    others = {line.number: line for line in candidates if not _is_one_of_several_files(line)}
    return sorted([*sure, *(line for at, line in others.items() if at not in found)], key=lambda line: line.number)


def _completed(text: str, error: str | None) -> str:
    """With the rest of the error, if this line ends in its beginning."""
    at = text.find(error[:_OPENING]) if error else -1
    return text[:at] + error if error and at >= 0 and error.startswith(text[at:].rstrip()) else text


def _is_one_of_several_files(line: Line) -> bool:
    return line.source not in ("", "stdout", "stderr")


def _shortened(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE].rsplit(' ', 1)[0]} …"
