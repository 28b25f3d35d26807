"""The published JSON schema. To renew it: python -m gpumon.report.json_schema > docs/report.schema.json"""

import sys
from typing import Any

import msgspec

from gpumon.report.json_format import render_json
from gpumon.schema import Report

# The keys of the first release, which every report of schema 1 has. One that is added later is not required,
# or older reports would stop validating.
_ALWAYS_THERE = {
    "Report": "schema engine version model runs outcome exit_status phases facts ledger findings gpus "
    "processes diagnosis",
    "Facts": "weights_gib kv_available_gib kv_needed_gib kv_tokens graphs_gib gpu_total_gib free_at_start_gib "
    "oom_request_gib",
    "Diagnosis": "cause phase summary error evidence missing fixes avoid",
    "Fix": "changes basis cost ledger command",
    "Change": "kind flag direction from to",
    "Finding": "id summary changes",
    "Plan": "verdict summary kv_bytes_per_token",
}


def json_schema() -> dict[str, Any]:
    definitions = _opened(msgspec.json.schema(Report)["$defs"])
    for name, keys in _ALWAYS_THERE.items():
        definitions[name]["required"] = keys.split()
    report = definitions.pop("Report")
    report["properties"]["schema"] = {"const": 1}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **report,
        "title": "gpumon report",
        "description": "Keys and enumeration values may be added, never removed or changed in meaning. "
        "An enumeration is therefore a string, with today's values as its examples.",
        "$defs": dict(sorted(definitions.items())),
    }


def _opened(node: Any) -> Any:
    """Enumerations made open. Defaults are dropped: a report spells out every key."""
    if isinstance(node, list):
        return [_opened(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "enum" in node:
        return {"type": "string", "examples": sorted(node["enum"])}
    return {key: _opened(item) for key, item in node.items() if key != "default"}


if __name__ == "__main__":
    sys.stdout.write(render_json(json_schema()))
