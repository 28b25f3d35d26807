"""Holds the keys in the trainers' tables against each framework's published source."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from audit.findings import Finding
from audit.packages import Release, unpacked
from gpumon.engines.trainers.framework import Framework
from gpumon.engines.trainers.job import framework_named


class Source(NamedTuple):
    table: str
    releases: tuple[Release, ...]  # that define its keys together, its own first
    traces: str = ""  # a mark that selects this release's spellings


_TRANSFORMERS, _TRL = Release("transformers", "5.23.0"), Release("trl", "1.20.0")

# slime, NeMo-RL and EasyR1 publish no wheel.
SOURCES = (
    Source("verl", (Release("verl", "0.9.1"),)),
    Source("verl", (Release("verl", "0.9.1"),), "megatron_workers"),
    Source("trl", (_TRL, _TRANSFORMERS)),
    Source("trl.SERVER", (Release("trl", "0.18.0"),)),
    Source("unsloth", (Release("unsloth_zoo", "2026.10.9"), _TRL, _TRANSFORMERS)),
    Source("swift", (Release("ms_swift", "4.6.0"), _TRANSFORMERS)),
    Source("openrlhf", (Release("openrlhf", "0.11.2"),)),
    Source("openrlhf", (Release("openrlhf", "0.9.0"),), "LLMRayActor"),
    Source("skyrl", (Release("skyrl", "0.5.0"),)),
    Source("skyrl", (Release("skyrl_train", "0.3.1"),), "skyrl_train/workers"),
    Source("areal", (Release("areal", "1.0.4"),)),
    Source("areal", (Release("areal", "1.0.4"),), "vllm/"),
)
PACKAGES = tuple(dict.fromkeys(source.releases[0].package for source in SOURCES))

_WHOLE_CONFIGS = ("**/_generated_ppo*.yaml", "**/ppo_base_config.yaml")
_DEFINED = re.compile(r"""(?m)^[ \t]*(\w+)[ \t]*[:=]|["'](--[\w.-]+|[A-Z_]+)["']""")


def audit_trainer(package: str, sources: Path, version: str | None = None) -> Iterator[Finding]:
    """With a version, that release stands in for the latest one listed."""
    listed = [source for source in SOURCES if source.releases[0].package == package]
    for source in listed:
        own, *others = source.releases
        if version and own != listed[0].releases[0]:
            continue
        own = Release(package, version or own.version)
        folders = [unpacked(release, sources) for release in (own, *others)]
        for key in missing_keys(framework_named(source.table), source.traces, folders):
            yield Finding("flags", f"{key} is in the table for {source.table}, but not defined", own)


def missing_keys(framework: Framework, traces: str, folders: list[Path]) -> list[str]:
    """A dotted key must be a path in the whole config, where one is published; else each part must be a field."""
    files = [path for folder in folders for path in folder.rglob("*.py")]
    names = {field or flag for path in files for field, flag in _DEFINED.findall(path.read_text(errors="replace"))}
    configs = [yaml.safe_load(path.read_text()) for pattern in _WHOLE_CONFIGS for path in folders[0].glob(pattern)]
    paths = {path for config in configs for path in _paths(config)}

    def is_defined(key: str) -> bool:
        if key.startswith("--"):
            return key in names or (framework.style == "valued_flags" and key.removeprefix("--") in names)
        return key in paths if paths and "." in key else names.issuperset(key.split("."))

    spellings = framework.spellings(traces)
    return sorted({name for key in framework.keys if (name := spellings.get(key, key)) and not is_defined(name)})


def _paths(config: Mapping[str, Any], above: str = "") -> Iterator[str]:
    for name, value in config.items():
        yield f"{above}{name}"
        if isinstance(value, dict):
            yield from _paths(value, f"{above}{name}.")
