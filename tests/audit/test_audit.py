"""On a made-up engine, so nothing is downloaded."""

import subprocess
import zipfile
from dataclasses import replace

import msgspec
import pytest

from audit.__main__ import audit, main, outline
from audit.claims import Claims, claims_of
from audit.findings import alternatives
from audit.packages import AuditError, Ignored, Package, Release, read_packages, unpacked
from audit.source import read_source
from gpumon.decode.tables import parse_table
from gpumon.engines.registry import ENGINES

OPTIONS = """
class Settings:
    share: float = Field(default=0.9)
    batch: Annotated[int, Arg(aliases=["-b"])] = None
    hidden: Annotated[int, Arg(no_cli=True)] = 0

def resolve(self, parser, large):
    parser.add_argument("--eager", action="store_true")
    self.batch = 8192 if large else 2048
"""
WORKER = """
raise SystemExit("the source must never be run")

def load_model(size):
    logger.info("Weights took %.2f GiB", size)
    logger.debug("Memory in use: %d", size)
    logger.info("Hello")
"""
PACKAGE = Package("toy", ("1.0",), ("toy/options.py",), ("toy/options.py",))
CLAIMS = Claims(
    rows=parse_table("toy", "[[line]]\nevent = 'weights'\nkeyword = 'Weights'\npattern = 'took {size:GiB} GiB'"),
    foreign_rows=parse_table("rival", "[[line]]\nevent = 'ready'\nkeyword = 'Up and running'"),
    flags={"--share", "--batch", "-b", "--eager"},
    named={"--share"},
    frames={r"worker\.py:load_model$|^weights$"},
    offered=lambda release: {"--batch"},
    defaults=lambda release: {"--share": {0.9}, "--batch": {2048, 8192}},
)


@pytest.fixture
def release(tmp_path):
    def write(version="1.0", options=OPTIONS, worker=WORKER):
        folder = tmp_path / f"toy-{version}" / "toy"
        folder.mkdir(parents=True)
        (folder / "options.py").write_text(options)
        (folder / "worker.py").write_text(worker)
        return folder.parent

    return write


@pytest.fixture
def texts(tmp_path):
    def run(version=None, claims=CLAIMS, package=PACKAGE):
        return [finding.text for finding in audit(package, claims, tmp_path, version)]

    return run


def test_claims_that_hold_leave_the_lists_empty(release, texts):
    release()
    assert texts() == []


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ('logger.warning_once("%d%% of %s", a, b)', "{}% of {}"),
        ('raise errors.Full(f"only {free / 2:.1f} " "GiB")', "Full: only {} GiB"),
        ('assert a, "no {} left".format(b)', "AssertionError: no {} left"),
        ('text = "Pool: "\ntext += f"{size} rows"\nlogger.info(text)', "Pool: {} rows"),
    ],
)
def test_a_message_is_found_as_it_would_be_printed(release, code, text):
    assert [message.text for message in read_source(release(worker=code)).messages] == [text]


def test_a_message_whose_figure_the_row_no_longer_gets_is_listed_with_its_place(release, tmp_path):
    release(worker=WORKER.replace("%.2f GiB", "%.2f GB"))
    lines = list(outline(audit(PACKAGE, CLAIMS, tmp_path)))
    assert lines[:3] == ["Messages that no row reads: 1", "  Weights took {} GB", "    toy-1.0: toy/worker.py:5"]


def test_a_message_that_would_give_the_launch_to_another_engine_is_listed(release, texts):
    release(worker=WORKER.replace("Hello", "Up and running"))
    assert texts() == ["Taken for another engine's: Up and running"]


def test_an_entry_hides_a_shortage_only_if_it_says_so(release, texts):
    release(worker=f'{WORKER}    logger.info("Pool ready")\n    raise ValueError("The pool is full")\n')
    for shortages, left in ((False, ["ValueError: The pool is full"]), (True, [])):
        entry = Ignored("Why.", file=("worker",), shortages=shortages)
        assert texts(package=msgspec.structs.replace(PACKAGE, messages=(entry,))) == left


def test_flags_defaults_and_functions_that_are_not_there_are_listed(release, texts):
    release()
    claims = replace(
        CLAIMS,
        flags={"--share", "--batch", "--eager-prefill"},
        frames={":(load_model|warm_up)$"},
        offered=lambda release: {"--hidden"},
        defaults=lambda release: {"--share": {0.8}},
    )
    assert texts(claims=claims) == [
        "--hidden is offered, but the release lacks it",
        "--eager is unknown, and could be taken as short for --eager-prefill",
        "--share is assumed to default to 0.8, which the release never sets",
        "--share can default to 0.9, which is never assumed",
        "--eager-prefill is in no release",
        ":(warm_up)$ is in no release",
    ]


def test_a_new_release_is_compared_with_the_latest_known(release, texts):
    release()
    release("1.1", OPTIONS.replace("--eager", "--no-graphs"), WORKER.replace("load_model", "load"))
    assert texts("1.1") == ["--eager is gone since toy-1.0", r"worker\.py:load_model$ is gone since toy-1.0"]


def test_each_branch_of_a_pattern_is_tried_alone():
    assert alternatives(r"(?:a|b)[|(]\|(c)?|d") == {r"(?:a)[|(]\|(c)?", r"(?:b)[|(]\|(c)?", "d"}


def test_only_a_wheels_python_files_are_unpacked_and_a_failed_download_leaves_nothing(tmp_path, monkeypatch):
    def pip(argv, **_):
        if argv[-1] != "toy==1.0":
            return subprocess.CompletedProcess(argv, 1, "", "ERROR: No matching distribution\n")
        with zipfile.ZipFile(f"{argv[-2]}/toy.whl", "w") as wheel:
            wheel.writestr("toy/a.py", "")
            wheel.writestr("toy/kernels.so", "")
        return subprocess.CompletedProcess(argv, 0)

    monkeypatch.setattr(subprocess, "run", pip)
    assert [path.name for path in unpacked(Release("toy", "1.0"), tmp_path).glob("*/*")] == ["a.py"]
    with pytest.raises(AuditError, match="No matching distribution"):
        unpacked(Release("toy", "9"), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["toy-1.0"]


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_has_a_table_and_claims(engine):
    package, claims = read_packages()[engine], claims_of(engine)
    latest = Release(engine, package.releases[-1])
    assert claims.defaults(latest) and claims.frames
    offered = {flag for version in package.releases for flag in claims.offered(Release(engine, version))}
    assert offered and {flag for flag in offered if flag.startswith("--")} <= claims.flags
    assert all(entry.reason and (entry.file or entry.text) for entry in package.messages + package.flags)


def test_an_unknown_package_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["tgi"])
    assert "not audited" in capsys.readouterr().err
