import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from msgspec.structs import replace

import gpumon
from gpumon.report.json_format import render_json
from gpumon.report.json_schema import json_schema
from gpumon.schema import Plan
from tests.report.samples import full_report

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs" / "report.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
RECORDINGS = [path for path in sorted((ROOT / "recordings").glob("*.*")) if path.suffix not in (".py", ".md")]


def as_json(report):
    return json.loads(render_json(report))


def test_the_published_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    assert json_schema() == SCHEMA, "run: python -m gpumon.report.json_schema > docs/report.schema.json"


def test_a_report_with_every_part_is_valid():
    VALIDATOR.validate(as_json(replace(full_report(), plan=Plan("fits", "It fits.", 1, (1, 2), (1, 2), (1.0, 2.0)))))


def test_added_keys_and_values_are_valid():
    report = as_json(full_report())
    report["power_w"] = report["facts"]["later"] = 70
    report["diagnosis"]["cause"] = report["diagnosis"]["phase"] = report["ledger"][0]["item"] = "something_new"
    VALIDATOR.validate(report)


def test_a_missing_key_or_a_wrong_type_is_not():
    report = as_json(full_report())
    del report["diagnosis"]["fixes"]
    report["facts"]["kv_tokens"] = "many"
    assert sorted(error.validator for error in VALIDATOR.iter_errors(report)) == ["anyOf", "required"]


def test_there_are_recordings_to_replay():
    assert RECORDINGS


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_every_bundled_recording_gives_valid_reports(path):
    report = gpumon.explain(path)
    assert report.outcome != "unknown"
    for number in range(1, report.runs + 1):
        VALIDATOR.validate(as_json(gpumon.explain(path, run=number)))
