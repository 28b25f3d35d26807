"""python -m audit [NAME[==VERSION]...]: exits with 1 if any list holds something."""

import os
import sys
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from audit import findings
from audit.claims import Claims, claims_of
from audit.findings import Contents, Finding, Subject
from audit.packages import AuditError, Package, Release, read_packages, unpacked
from audit.trainers import PACKAGES, audit_trainer

_HEADINGS: dict[Subject, str] = {
    "messages": "Messages that no row reads",
    "flags": "Flags and defaults that a release does not share",
    "functions": "Functions that are not there",
}
_TEXT_SHOWN = 200


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m audit", description="Lists what gpumon misses in the engines' source.")
    parser.add_argument("names", metavar="NAME[==VERSION]", nargs="*", help="default: every package's spread")
    names, packages = parser.parse_args(argv).names, read_packages()
    sources = Path(os.environ.get("AUDIT_SOURCES") or ".audit")
    found: list[Finding] = []
    try:
        for name in names or (*packages, *PACKAGES):
            trainer, _, release = name.partition("==")
            if trainer in PACKAGES:
                found += audit_trainer(trainer, sources, release)
                continue
            package, version = _chosen(name, packages)
            found += audit(package, claims_of(package.name), sources, version)
    except AuditError as error:
        parser.exit(2, f"{error}\n")
    print(*outline(found), sep="\n")
    return int(bool(found))


def audit(package: Package, claims: Claims, sources: Path, version: str | None = None) -> list[Finding]:
    """Of the package's spread; or of one release, which is then compared with the spread's latest."""

    def read(version: str) -> Contents:
        release = Release(package.name, version)
        return Contents.read(release, unpacked(release, sources), package)

    releases = [read(each) for each in ([version] if version else package.releases)]
    found = [finding for contents in releases for finding in findings.in_release(contents, claims)]
    if version is None:
        found += findings.in_no_release(releases, claims)
    elif releases[0].release.number > Release(package.name, package.releases[-1]).number:
        found += findings.lost(read(package.releases[-1]), releases[0], claims)
    return [finding for finding in found if not findings.is_ignored(finding, package)]


def outline(found: Sequence[Finding]) -> Iterator[str]:
    """Each finding once, with the releases that have it and its place in the last of them."""
    for subject, heading in _HEADINGS.items():
        alike = defaultdict[str, list[Finding]](list)
        for finding in found:
            if finding.subject == subject:
                alike[finding.text].append(finding)
        yield f"{heading}: {len(alike) or 'none'}"
        for text, (*earlier, last) in alike.items():
            yield f"  {text[:_TEXT_SHOWN]}"
            if last.release:
                releases = ", ".join(dict.fromkeys(str(each.release) for each in (*earlier, last)))
                yield f"    {releases}" + (f": {last.file}:{last.line}" if last.file else "")


def _chosen(name: str, packages: Mapping[str, Package]) -> tuple[Package, str | None]:
    name, _, version = name.partition("==")
    if name not in packages:
        raise AuditError(f"{name!r} is not audited; the packages are {', '.join((*packages, *PACKAGES))}")
    return packages[name], version or None


if __name__ == "__main__":
    sys.exit(main())
