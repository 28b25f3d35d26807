"""Edits of generated files of each form. SEEDS=1000 in the environment tries more."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from gpumon.engines.registry import parse_command
from gpumon.sources.flag_file import FlagFile
from tests.deploy.files import contents, fix, opened, put
from tests.deploy.generated import FORMS, MODEL, SECRET, VALUES, after, cases, generate

SEEDS = int(os.environ.get("SEEDS", 20))


@pytest.fixture
def each_case(folder, monkeypatch):
    def each_case(form):
        for seed, flags, wanted in cases(form, SEEDS):
            (folder / str(seed)).mkdir()
            monkeypatch.chdir(folder / str(seed))
            yield seed, flags, wanted

    return each_case


def memory_flags(command):
    return {flag: value for flag, value in command.flags.items() if flag in VALUES}


def is_within(short, long):
    """Whether `long` is `short` with one stretch put in."""
    start = len(os.path.commonprefix([short, long]))  # noqa: RUF071
    return len(long) > len(short) and long.endswith(short[start:])


@pytest.mark.parametrize("form", FORMS)
def test_new_values_change_no_other_byte(form, each_case):
    for seed, flags, _ in each_case(form):
        new = {flag: random.Random(seed).choice(VALUES[flag]) for flag in flags}
        files = generate(form, seed, flags)
        file = opened(files)
        assert (file.command().model, memory_flags(file.command())) == (MODEL, flags), files
        file.write(fix(new))
        expected = generate(form, seed, new)
        if ".env" in files and contents(files)[".env"].count("=") > files[".env"].count(b"="):
            continue  # a default is overridden there instead, which the next test reads back
        assert {name: Path(name).read_bytes() for name in files} == expected, seed


@pytest.mark.parametrize("form", FORMS)
def test_reading_back_gives_the_new_flags_and_patch_gives_the_same_files(form, each_case):
    for seed, flags, wanted in each_case(form):
        files = generate(form, seed, flags)
        file, change = opened(files), fix(wanted)
        offer = file.patched_fix(change)
        file.write(change)
        written = contents(files)
        assert memory_flags(FlagFile(next(iter(files))).command()) == after(flags, wanted), (seed, written)
        assert all(text.count("#") == files[name].count(b"#") for name, text in written.items() if form != "systemd")
        if offer.patch is None:
            assert "already" in offer.note or "secret" in offer.note, (seed, offer.note)
            continue
        put(files)
        subprocess.run(["patch", "-s", "-p0", "-F0"], input=offer.patch.encode(), check=True)
        assert contents(files) == written and SECRET not in offer.patch, seed


@pytest.mark.parametrize("form", FORMS)
def test_a_new_flag_or_variable_is_one_insertion_with_the_files_line_ends(form, each_case):
    for seed, flags, _ in each_case(form):
        files, name = generate(form, seed, flags), "--cpu-offload-gb" if seed % 2 or form == "config" else "MAX_JOBS"
        opened(files).write(fix({name: 2}))
        ((old, new),) = [
            (files[each].decode(), text) for each, text in contents(files).items() if files[each].decode() != text
        ]
        command = FlagFile(next(iter(files))).command()
        assert {**command.flags, **command.env}[name] in (2, "2") and is_within(old, new), (seed, new)
        assert new.count("\r") == (new.count("\n") if "\r" in old else 0)


def test_bash_gives_the_engine_what_gpumon_reads(each_case, folder):
    put({str(folder / "bin/vllm"): "#!/bin/sh\nprintf '%s\\n' \"$@\"\n"})
    (folder / "bin/vllm").chmod(0o755)
    for seed, flags, wanted in each_case("script"):
        opened(generate("script", seed, flags)).write(fix(wanted))
        words = subprocess.check_output(["bash", "serve.sh"], env={"PATH": f"{folder}/bin:/usr/bin:/bin"}, text=True)
        assert parse_command(["vllm", *words.splitlines()]).flags == after(flags, wanted), seed
