"""What is found in files as people write them. The expected commands follow the tools' own rules."""

import pytest

from gpumon.errors import InputError
from gpumon.sources.flag_file import FlagFile
from tests.deploy.files import opened, put

POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: llm}\nspec:\n  containers:\n  - name: main\n"
LLM = "services:\n  llm:\n    image: vllm/vllm-openai:v0.12.0\n"


def shown(file):
    return file.shown(file.command().shell())


@pytest.mark.parametrize(
    ("script", "command"),
    [
        (
            "vllm serve m \\\n --seed 1 `# why` \\\n --port 2 > log 2>&1 --max-loras 3 &",
            "vllm serve m --seed 1 --port 2 --max-loras 3",
        ),
        ("vllm serve m \\\n  --seed 1 \\\n  # --port 2 \\\n  --max-loras 3", "vllm serve m --seed 1"),
        (
            'M=${1:-org/m}; P=${PORT-80}\n"$PY" -m vllm.entrypoints.openai.api_server --model "$M" --port $P "$@"',
            "python -m vllm.entrypoints.openai.api_server --model org/m --port 80",
        ),
        (
            'N=1\nwhile [[ $# -gt 0 ]]; do\n case "$1" in\n  -n|--n) N="$2"; shift 2;;\n  *) exit 1 ;;\n esac\ndone\nvllm serve m --seed $N',
            "vllm serve m --seed 1",
        ),
        (
            'if [ -z "$N" ]; then N=4; elif x; then N=5; fi\n[ "$N" = 4 ] && E=--enforce-eager\nvllm serve m --seed $N $E',
            "vllm serve m --seed 4 --enforce-eager",
        ),
        ("N=1; if nvidia-smi; then N=2; fi; vllm serve m --seed $N", "vllm serve m --seed $N"),
        (
            'start() {\n local n=$1\n vllm serve m --seed "$n"\n}\nfunction main { start 7; }\nmain "$@"',
            "vllm serve m --seed 7",
        ),
        ('case "$1" in\n start) vllm serve m;;\n stop) pkill -f "vllm serve";;\nesac', "vllm serve m"),
        (
            'CMD="vllm serve m"\nCMD="$CMD --seed 1"\nCMD+=" --port 2"\necho Running $CMD\neval $CMD',
            "vllm serve m --seed 1 --port 2",
        ),
        (
            'cmd=(sglang serve --model-path m)\n[[ -n "${TP:-}" ]] && cmd+=(--tp "$TP")\nexec "${cmd[@]}"',
            "sglang serve --model-path m",
        ),
        ('K=1\nvllm serve m ${K:+--seed "$K"} ${Q:+--quantization "$Q"} $EXTRA', "vllm serve m --seed 1"),
        ('A=()\nvllm serve m ${A[@]+"${A[@]}"} --seed 1', "vllm serve m --seed 1"),
        ("srun --gres=gpu:1 apptainer exec --nv -B /a:/a v.sif vllm serve m --seed 1", "vllm serve m --seed 1"),
        ('N=3\ntmux new -d -s llm "vllm serve m --seed $N 2>&1 | tee log"', "vllm serve m --seed 3"),
        ("source /opt/v/bin/activate\nexport MAX_JOBS=2\nA=1\nvllm serve m", "MAX_JOBS=2 /opt/v/bin/vllm serve m"),
        (
            "docker rm -f x || true\nsudo docker run -d --name x -e N=5 --entrypoint bash img -c 'vllm serve m --seed $N'",
            "vllm serve m --seed 5",
        ),
        (
            "X=$(python - <<'EOF'\nprint('it\\'s (')\nEOF\n)\nfor ((i=0; i<3; i++)); do sleep 1; done\nvllm serve m",
            "vllm serve m",
        ),
        (
            "X=$(case $Y in a) echo 1;; *) echo 2;; esac)\nwhile read -r l; do :; done < <(ls)\nvllm serve m --seed $((1<<2))",
            "vllm serve m --seed $((1<<2))",
        ),
        (
            'log() { echo "$@"; }\nlog vllm serve x\n[[ $A =~ ^(a|b)$ ]] || echo no\nuv run --with x vllm serve m',
            "vllm serve m",
        ),
        (
            "declare -A M=([a]=1 [b]=2)\ntrap 'kill $!' EXIT\nuntil curl x; do sleep 1; done\ntime vllm serve m",
            "vllm serve m",
        ),
        ("sbatch <<EOF\n#!/bin/bash\nvllm serve m --seed 1\nEOF\nvllm serve n", "vllm serve n"),
    ],
)
def test_a_script(script, command):
    assert shown(opened({"run.sh": script.encode()})) == command


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (
            {"c.yml": LLM + "    command: m --seed ${A:-${B:-6}} --port $P\n", ".env": "B=7\nP='8' # x\n"},
            "vllm serve m --seed 7 --port 8",
        ),
        (
            {
                "c.yml": LLM
                + "    entrypoint: /bin/sh\n    command: -c 'exec vllm serve m --seed $$N'\n    env_file: e\n",
                "e": "N=3",
            },
            "vllm serve m --seed 3",
        ),
        (
            {"compose.yaml": LLM + "    command: a\n", "compose.override.yaml": "services: {llm: {command: [b]}}"},
            "vllm serve b",
        ),
        (
            {"c.yml": "services: {llm: {extends: {file: b.yml, service: llm}}}", "b.yml": LLM + "    command: m\n"},
            "vllm serve m",
        ),
        (
            {"c.yml": "x-a: &a\n  image: vllm/vllm-openai\n  command: m\nservices:\n  llm:\n    <<: *a\n"},
            "vllm serve m",
        ),
        (
            {"c.yml": "services: {llm: {build: ., command: --model m --max-model-len 9}}"},
            "vllm serve --model m --max-model-len 9",
        ),
        (
            {"c.yml": LLM + "    entrypoint: [bash, /s/go.sh]\n    volumes: [./s:/s]\n", "s/go.sh": "vllm serve m"},
            "vllm serve m",
        ),
        (
            {
                "c.yml": LLM + "    command: --config /c.yaml\n    volumes: [./v.yaml:/c.yaml:ro]\n",
                "v.yaml": "model: m\nseed: 1",
            },
            "vllm serve --model m --seed 1",
        ),
        (
            {"p.yaml": POD + "    image: vllm/vllm-openai\n    args: [m, --seed, '${SEED}', --port, $$(P)]\n"},
            "vllm serve m --seed ${SEED} --port '$(P)'",
        ),
        (
            {
                "p.json": '{\n\t"apiVersion": "v1", "kind": "List", "items": [{"kind": "Job", "spec": {"containers": [{"command": ["vllm", "serve", "m"]}]}}]}'
            },
            "vllm serve m",
        ),
        (
            {
                "p.yaml": "apiVersion: serving.kserve.io/v1beta1\nkind: InferenceService\nspec:\n  predictor:\n    model:\n      modelFormat: {name: huggingface}\n      args: [--max_model_len=9]\n      storageUri: hf://org/m\n"
            },
            "vllm serve org/m --max_model_len=9",
        ),
        ({"v.yaml": "image:\n  repository: vllm/vllm-openai\n  command: [vllm, serve, /data/]\n"}, "vllm serve /data/"),
        (
            {
                "a.service": "[Service]\nEnvironment='X=--seed 1' N=2\nEnvironmentFile=a.env\nExecStart=-/bin/vllm serve m $X --port ${N}\n",
                "a.env": "N=3\n",
            },
            "/bin/vllm serve m --seed 1 --port 3",
        ),
        (
            {
                "a.service": "[Service]\nExecStart=/bin/vllm serve a\n",
                "a.service.d/o.conf": "[Service]\nExecStart=\nExecStart=/bin/vllm serve b\n",
            },
            "/bin/vllm serve b",
        ),
        (
            {
                "a.service": "[Service]\nEnvironment=N=2\nExecStart=/bin/bash -lc 'cd /a && exec gpumon -- vllm serve m --seed $N'\n"
            },
            "vllm serve m --seed 2",
        ),
        (
            {"a.service": "[Service]\nExecStart=/usr/bin/docker run --rm --name %n \\\n  vllm/vllm-openai m\n"},
            "vllm serve m",
        ),
        ({"a.service": "# SPDX-License-Identifier: MIT\n[Service]\nExecStart=/bin/vllm serve m"}, "/bin/vllm serve m"),
        ({"d/a.sh": "source my.env\nvllm serve $M", "d/my.env": "M=m"}, "vllm serve m"),
        ({"a.sh": "docker run $GPU_OPTIONS --rm vllm/vllm-openai m"}, "vllm serve m"),
        ({"a.sh": "docker exec -d box bash -c 'vllm serve m'"}, "vllm serve m"),
        ({"job.slurm": "#SBATCH -N1\nsrun bash go.sh 4\n", "go.sh": "vllm serve m --seed $1"}, "vllm serve m --seed 4"),
        ({"up.sh": "docker compose -f d/c.yml up -d", "d/c.yml": LLM + "    command: m\n"}, "vllm serve m"),
        (
            {"c.yaml": "model-path: m\nmem-fraction-static: 0.8\ndisable-cuda-graph: false\n"},
            "sglang serve --model-path m --mem-fraction-static 0.8",
        ),
    ],
)
def test_the_other_forms(files, command):
    assert shown(opened(files)) == command


def test_a_services_image_gpus_limit_variables_and_folders(folder):
    service = """\
        services:
          llm:
            image: vllm/vllm-openai:${TAG:-v0.11.2}
            command: /models/a
            environment: [MAX_JOBS=2, OTHER=1]
            volumes: [./models:/models:ro, cache:/cache]
            deploy:
              resources:
                limits: {memory: 16G}
                reservations: {devices: [{device_ids: ["1", "3"], capabilities: [gpu]}]}
        """
    command = opened({"d/compose.yaml": service}).command()
    container = command.container
    assert (container.image, container.gpus, container.memory) == ("vllm/vllm-openai:v0.11.2", ("1", "3"), 16 << 30)
    assert (command.env, container.mounts) == ({"MAX_JOBS": "2"}, {"/models": f"{folder}/d/models"})


def test_a_batch_jobs_card_and_memory():
    service = opened({"j.sbatch": "#SBATCH --gres=gpu:a100:2\n#SBATCH --mem=64G\nvllm serve m"}).service
    assert (service.gpu, service.memory_limit) == ("a100", 64 << 30)


@pytest.mark.parametrize(
    ("files", "beside"),
    [
        ({"a.sh": "vllm serve a &\nsleep 60\nvllm serve b"}, ["a"]),
        ({"a.sh": "vllm serve a\nvllm serve b"}, None),
        ({"a.sh": "if x; then vllm serve a & else vllm serve b & fi"}, None),
        ({"a.sh": "CUDA_VISIBLE_DEVICES=0 vllm serve a &\nCUDA_VISIBLE_DEVICES=1 vllm serve b &"}, None),
        (
            {"c.yml": LLM + "    command: a\n    gpus: all\n  b: {image: vllm/vllm-openai, command: b, gpus: all}"},
            ["a"],
        ),
        (
            {
                "c.yml": LLM
                + "    command: a\n    profiles: [x]\n  b: {image: vllm/vllm-openai, command: b, profiles: [y]}"
            },
            None,
        ),
        ({"p.yaml": POD + "    command: [vllm, serve, a]\n---\n" + POD + "    command: [vllm, serve, b]\n"}, None),
    ],
)
def test_only_engines_that_run_at_once_on_one_gpu_are_planned_together(files, beside):
    if beside is None:
        with pytest.raises(InputError, match="name one with --service"):
            opened(files).choose_together()
    else:
        assert [command.model for command in opened(files).choose_together()] == beside


def test_a_compose_command_names_its_files_and_its_service():
    put({"d/x.yml": LLM + "    command: ${M}\n  b: {image: vllm/vllm-openai, command: b}", "my.env": "M=a"})
    assert (
        FlagFile(None, ["sudo", "docker", "compose", "-f", "d/x.yml", "--env-file", "my.env", "up", "llm"])
        .command()
        .model
        == "a"
    )


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"a.sh": "echo vllm serve m"}, "no vLLM or SGLang command"),
        ({"a.sh": "bash /nowhere/start.sh"}, "it runs /nowhere/start.sh, which cannot be read"),
        ({"a.sh": "echo 1\nvllm serve 'm"}, "line 2: a quotation is not closed"),
        ({"a.sh": "if true; then vllm serve m"}, "no 'fi'"),
        ({"a.sh": "(" * 5000}, "nested too deeply"),
        ({"a.py": "#!/usr/bin/python\nLLM()"}, "not a shell script"),
        ({"a.yaml": b"\x00\x01"}, "not UTF-8 text"),
        ({"a.yaml": "a: [1\nb: 2"}, "not valid YAML at line 2"),
        ({"a.yaml": POD + "    image: {{ .Values.image }}\n"}, "template"),
        ({"a.yaml": "{{- if .Values.on }}\n" + POD}, "template"),
        (
            {"a.yaml": "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))},
            "too large",
        ),
        ({"a.yaml": "services: {llm: {image: lmsysorg/sglang}}"}, "llm leaves the engine's command to its image"),
        ({"a.yaml": "services: {llm: {build: ., image: my-vllm-openai}}"}, "llm leaves the engine's command"),
        ({"a.yaml": "services: {r: {image: x/vllm-router, command: --port 80}}"}, "leaves the engine's command"),
        ({"a.yaml": "models: {q: {cmd: '${vllm} q'}}"}, "llama-swap"),
        ({"a.yaml": "model: m\nport: 1\ntemperature: 0.7"}, "no vLLM or SGLang command"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_reason(files, reason):
    with pytest.raises(InputError) as refusal:
        opened(files)
    assert reason in str(refusal.value) and str(refusal.value).startswith(next(iter(files)))


def test_a_folder_is_not_called_missing():
    put({"chart/values.yaml": "a: 1"})
    with pytest.raises(InputError, match="chart: it is a folder"):
        FlagFile("chart")


def test_nothing_in_a_file_is_run(folder):
    opened({"a.sh": "touch ran\nN=$(touch ran)\nsource b.sh\nvllm serve m --seed `touch ran`", "b.sh": "touch ran"})
    assert not (folder / "ran").exists()


def test_a_variable_that_doubles_without_end_becomes_unknown():
    file = opened({"a.sh": "A=xxxxxxxx\n" + "A=$A$A\n" * 14 + "vllm serve m --seed $A"})
    assert set(file.command().flags["--seed"].split("$A")) == {""}
