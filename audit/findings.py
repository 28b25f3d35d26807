"""Where a package's releases and gpumon's claims about it part."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from audit.claims import Claims
from audit.messages import is_read, sounds_like_shortage, unread
from audit.options import Options, read_options
from audit.packages import Ignored, Package, Release
from audit.source import Source, read_source

Subject = Literal["messages", "flags", "functions"]

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])*\]|\((?:\?(?:[:=!]|<[=!]))?|.")


class Finding(NamedTuple):
    subject: Subject
    text: str
    release: Release | None = None  # None where it is about them all
    file: str = ""
    line: int = 0


class Contents(NamedTuple):
    release: Release
    source: Source
    options: Options

    @classmethod
    def read(cls, release: Release, folder: Path, package: Package) -> "Contents":
        return cls(release, read_source(folder), read_options(folder, package))


def in_release(contents: Contents, claims: Claims) -> Iterator[Finding]:
    release, source, options = contents
    for file in source.unparsed:
        yield Finding("messages", "This Python cannot parse the file", release, file)
    for message in unread(source.messages, claims.rows):
        yield Finding("messages", " ".join(message.text.split()), release, message.file, message.line)
    for message in (each for each in source.messages if is_read(each, claims.foreign_rows)):
        yield Finding("messages", f"Taken for another engine's: {message.text}", release, message.file, message.line)
    for flag in sorted(claims.offered(release) - options.flags - source.variables):
        yield Finding("flags", f"{flag} is offered, but the release lacks it", release)
    for flag in sorted(options.flags - claims.flags):
        if flag.startswith("--") and (longer := [known for known in claims.flags if known.startswith(flag)]):
            yield Finding("flags", f"{flag} is unknown, and could be taken as short for {min(longer)}", release)
    for flag, assumed in sorted(claims.defaults(release).items()):
        written = options.defaults[flag]
        for number in sorted(assumed - written):
            yield Finding("flags", f"{flag} is assumed to default to {number:g}, which the release never sets", release)
        for number in sorted(written - assumed):
            yield Finding("flags", f"{flag} can default to {number:g}, which is never assumed", release)


def in_no_release(spread: Sequence[Contents], claims: Claims) -> Iterator[Finding]:
    absent = set.intersection(*(_absent(contents, claims) for contents in spread))
    return (Finding(subject, f"{name} is in no release") for subject, name in sorted(absent))


def lost(known: Contents, new: Contents, claims: Claims) -> Iterator[Finding]:
    gone = _absent(new, claims) - _absent(known, claims)
    return (Finding(subject, f"{name} is gone since {known.release}", new.release) for subject, name in sorted(gone))


def is_ignored(finding: Finding, package: Package) -> bool:
    entries: Iterable[Ignored] = getattr(package, finding.subject)
    if finding.subject == "messages" and sounds_like_shortage(finding.text):
        entries = (entry for entry in entries if entry.shortages)
    version = finding.release.version if finding.release else ""
    return any(entry.covers(version, finding.file, finding.text) for entry in entries)


def _absent(contents: Contents, claims: Claims) -> set[tuple[Subject, str]]:
    functions = "\n".join(contents.source.functions)
    frames = {each for pattern in claims.frames for each in alternatives(pattern)}
    events = "\n".join(row.event for row in claims.rows)  # a clue may name one instead of a frame
    unmatched = (each for each in frames if not any(re.search(each, text, re.M) for text in (events, functions)))
    return {
        *(("functions", each) for each in unmatched),
        *(("flags", each) for each in (claims.flags | claims.named) - contents.options.flags),
    }


def alternatives(pattern: str) -> set[str]:
    """The pattern once for each branch of each `|`, so that one that matches cannot hide those that do not."""
    found: set[str] = set()
    open_groups = [[0]]  # for each, where its branches begin
    for token in _TOKEN.finditer(f"{pattern})"):
        if token[0].startswith("("):
            open_groups.append([token.end()])
        elif token[0] == "|":
            open_groups[-1].append(token.end())
        elif token[0] == ")":
            starts = open_groups.pop()
            branches = [pattern[start : end - 1] for start, end in zip(starts, [*starts[1:], token.end()], strict=True)]
            if len(branches) > 1 and not open_groups:
                return {each for branch in branches for each in alternatives(branch)}
            if len(branches) > 1:
                found.update(pattern[: starts[0]] + branch + pattern[token.start() :] for branch in branches)
    return found or {pattern}
