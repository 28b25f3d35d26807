from gpumon.report.termination_log import write_termination_log
from gpumon.schema import Diagnosis, Report


def report(summary):
    return Report(outcome="failed", diagnosis=Diagnosis("context_too_long", summary))


def test_it_is_never_created(tmp_path):
    write_termination_log(report("Too long."), tmp_path / "log")
    assert not list(tmp_path.iterdir())


def test_the_verdict_goes_before_what_the_engine_wrote(tmp_path):
    (path := tmp_path / "log").write_text("the engine's own\n")
    write_termination_log(report("Too long."), path)
    assert path.read_text() == "gpumon: FAILED (context_too_long)\nToo long.\nthe engine's own\n"


def test_it_is_cut_to_the_kubelets_limit_between_characters(tmp_path):
    (path := tmp_path / "log").touch()
    write_termination_log(report("x" + "→" * 5000), path)
    assert 4093 < path.stat().st_size <= 4096 and path.read_text().endswith("→")
