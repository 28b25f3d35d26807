"""Edited files, as the tools that own their forms read them. Run with `make test-deployments`."""

import json
import shlex
import shutil
import subprocess

import pytest

from gpumon.engines.registry import parse_command
from gpumon.sources.engine.trial import Trial
from gpumon.sources.flag_file import FlagFile
from tests.deploy.files import fix, opened, put
from tests.deploy.generated import after, cases, generate

pytestmark = pytest.mark.deployments

CASES = 60


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


def compose_services(*options):
    config = subprocess.run([tool("docker-compose"), *options, "config", "--format", "json"], capture_output=True)
    assert config.returncode == 0, config.stderr
    return json.loads(config.stdout)["services"]


def engine_flags(service):
    words = service["command"]
    if service.get("entrypoint"):
        words = shlex.split(words[0].partition("vllm serve")[2].replace("\\\n", ""))
    return parse_command(["vllm", "serve", *words]).flags


@pytest.mark.parametrize(("seed", "flags", "wanted"), list(cases("compose", CASES)))
def test_compose_takes_the_override_and_the_edit_alike(seed, flags, wanted):
    put(generate("compose", seed, flags))
    before, argv, change = compose_services(), ["docker-compose", "up"], fix({**wanted, "MAX_JOBS": 2})
    trial = Trial(FlagFile(None, argv), argv)
    tried = compose_services(*trial.prepare(change.changes)[1:-1])
    trial.close()
    assert compose_services() == before
    FlagFile("compose.yaml").write(change)
    written = compose_services()
    for services in (tried, written):
        found = engine_flags(services["llm"])
        assert {flag: found[flag] for flag in found if flag != "--model"} == after(flags, wanted)
        assert services["llm"]["environment"] == {**before["llm"].get("environment", {}), "MAX_JOBS": "2"}
        assert services.get("ui") == before.get("ui")


@pytest.mark.parametrize(
    "command",
    [
        r"""m --a 'b\c' "d\"e\f" g\ h "" --i={"j":1}""",
        "m --seed 1 > log --port 2",
        "m --seed 1 \\\n --port 2",
        "m # --seed 1",
        'm ${A:-${B:-1 2}} ${C:+x} ${D-y} ${E:-z} $$F ${G} ${H:-{\\"a\\":1}}',
    ],
)
def test_a_command_is_split_as_compose_splits_it(command):
    service = {"image": "vllm/vllm-openai", "command": command}
    file = opened({"compose.yaml": json.dumps({"services": {"llm": service}}), ".env": 'C=1\nD=\nE=\nG="${C} #2" # 3'})
    assert list(file.service.command.argv[2:]) == [
        word.replace("$$", "$") for word in compose_services()["llm"]["command"]
    ]


@pytest.mark.parametrize(("seed", "flags", "wanted"), list(cases("systemd", CASES // 2)))
def test_systemd_finds_no_new_fault_in_an_edited_unit(seed, flags, wanted, folder):
    def faults():
        verify = subprocess.run([tool("systemd-analyze"), "verify", folder / "llm.service"], capture_output=True)
        return verify.returncode, len([line for line in verify.stderr.splitlines() if b"llm.service" in line])

    file = opened(generate("systemd", seed, flags))
    before = faults()
    file.write(fix({**wanted, "MAX_JOBS": 2}))
    assert faults() == before and before[0] == 0


@pytest.mark.parametrize(("seed", "flags", "wanted"), list(cases("script", CASES)))
def test_bash_takes_an_edited_script(seed, flags, wanted):
    opened(generate("script", seed, flags)).write(fix({**wanted, "MAX_JOBS": 2}))
    assert subprocess.run([tool("bash"), "-n", "serve.sh"]).returncode == 0
