"""A check's result as GitHub Actions' annotations."""

from collections.abc import Iterator

from gpumon.check.outline import judgement_text
from gpumon.check.result import CheckResult
from gpumon.decode.text import plain

_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = str.maketrans({"%": "%25", "\n": "%0A", ":": "%3A", ",": "%2C"})


def annotations(result: CheckResult) -> Iterator[str]:
    """A workflow command for each judgement that did not pass. An undecided one fails the job, so it is an error."""
    for launch in result.launches:
        for judgement in launch.judgements:
            if judgement.status != "passed":
                title = _lines(f"gpumon {judgement.name} {judgement.status} ({launch.name})").translate(_IN_PROPERTY)
                yield f"::error title={title}::{_lines(judgement_text(judgement)).translate(_IN_MESSAGE)}"


def _lines(text: str) -> str:
    return "\n".join(map(plain, text.split("\n")))
