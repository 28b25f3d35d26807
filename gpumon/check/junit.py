"""A check's result as JUnit XML: a suite for each launch, and a test for each judgement."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gpumon.check.outline import judgement_text
from gpumon.check.result import CheckResult, Judgement
from gpumon.report.markup import xml_text


def render_junit(result: CheckResult) -> str:
    everything = [judgement for launch in result.launches for judgement in launch.judgements]
    root = Element("testsuites", _counts(everything), name="gpumon check")
    for launch in result.launches:
        name = xml_text(launch.name)
        suite = SubElement(root, "testsuite", _counts(launch.judgements), name=name)
        for judgement in launch.judgements:
            case = SubElement(suite, "testcase", classname=name, name=xml_text(judgement.name))
            if judgement.status == "passed":
                detail = SubElement(case, "system-out")
            else:  # never "skipped", which CI systems show as a pass
                tag = "failure" if judgement.status == "failed" else "error"
                detail = SubElement(case, tag, message=xml_text(judgement.summary), type=judgement.status)
            detail.text = "\n".join(map(xml_text, judgement_text(judgement).split("\n")))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _counts(judgements: Sequence[Judgement]) -> dict[str, str]:
    statuses = [judgement.status for judgement in judgements]
    counts = {"tests": len(statuses), "failures": statuses.count("failed"), "errors": statuses.count("undecided")}
    return {name: str(count) for name, count in counts.items()}
