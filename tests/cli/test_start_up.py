"""What keeps `explain` quick on a short log, where most of its time goes on imports."""

import ast
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from msgspec import Struct

import gpumon
from tests.report.samples import write_log

NOT_FOR_A_BARE_LOG = {
    *("huggingface_hub", "importlib.metadata", "prometheus_client", "psutil", "pynvml", "rich", "textual", "yaml"),
    *("gpumon.check", "gpumon.deploy", "gpumon.report.svg", "gpumon.tui"),
    *("gpumon.sources.engine", "gpumon.sources.installed", "gpumon.sources.machine"),
    *("gpumon.diagnose.plan", "gpumon.diagnose.training", "gpumon.engines.sglang.engine"),
}


def test_a_bare_log_imports_nothing_that_it_does_not_need(tmp_path):
    script = "import sys; from gpumon.cli.main import main; main(); print(*sys.modules)"
    log = write_log(tmp_path / "failed.log", length=65536)
    *report, modules = subprocess.check_output([sys.executable, "-c", script, "explain", log], text=True).splitlines()
    assert report[0] == "FAILED while sizing the cache"
    assert not NOT_FOR_A_BARE_LOG & set(modules.split())


def test_the_keywords_of_each_replace_are_fields_of_one_struct():
    """Structs are far cheaper to define than dataclasses, but mypy does not check this for them."""
    modules = [
        import_module(name) for _, name, _ in pkgutil.walk_packages(gpumon.__path__, "gpumon.") if "__" not in name
    ]
    kinds = [kind for module in modules for kind in vars(module).values() if isinstance(kind, type(Struct))]
    fields = [set(kind.__struct_fields__) for kind in kinds]
    calls = [
        (path.name, node.lineno, {keyword.arg for keyword in node.keywords if keyword.arg})
        for path in Path(gpumon.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "replace"
    ]
    assert calls
    assert not [(file, line) for file, line, keywords in calls if not any(keywords <= each for each in fields)]
