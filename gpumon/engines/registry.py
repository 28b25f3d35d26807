"""The engines that gpumon knows. Each file of an engine's folder is imported only when it is asked for."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

from gpumon.command.command import Command
from gpumon.command.syntax import Syntax
from gpumon.decode.conventions import Conventions
from gpumon.decode.event import Event
from gpumon.engines.dialect import Dialect
from gpumon.run.hints import Hints
from gpumon.run.launch import Launch
from gpumon.run.run import Run

# Each names a folder here and a table in parsers/. SGLang comes first because it calls vLLM's kernels, so its
# tracebacks may hold frames of both.
ENGINES = ("sglang", "vllm")


@cache
def declared(engine: str, subject: str) -> Any:
    """`SUBJECT` in the engine's `subject.py`."""
    return getattr(import_module(f"gpumon.engines.{engine}.{subject}"), subject.upper())


def syntax_of(engine: str) -> Syntax:
    syntax: Syntax = declared(engine, "syntax")
    return syntax


def syntaxes() -> list[Syntax]:
    return [syntax_of(engine) for engine in ENGINES]


def conventions() -> list[Conventions]:
    return [declared(engine, "conventions") for engine in ENGINES]


def dialect_of(engine: str) -> Dialect:
    dialect: Dialect = declared(engine, "dialect")
    return dialect


def parse_command(argv: Sequence[str], config_flags: Mapping[str, Any] | None = None) -> Command:
    return Command.parse(argv, syntaxes(), config_flags)


def new_run(hints: Hints | None = None) -> Run:
    return Run({engine: partial(_interpret, engine) for engine in ENGINES}, hints)


def _interpret(engine: str, event: Event, launch: Launch) -> Event:
    return dialect_of(engine).interpret(event, launch)
