"""Where an edit lands, what is refused, and what a patch shows."""

import os
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpumon.errors import InputError
from gpumon.sources.flag_file import FlagFile
from tests.deploy.files import contents, fix, opened

LEN, EAGER = "--max-model-len", "--enforce-eager"
LLM = "services:\n  llm:\n    image: vllm/vllm-openai\n"
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: llm}\nspec:\n  containers:\n  - image: vllm/vllm-openai\n"


def versions(marked):
    """`«old|new»` marks what changes."""
    pieces = [piece.split("|") for piece in marked.replace("»", "«").split("«")]
    return ["".join(each[side] if at % 2 else "|".join(each) for at, each in enumerate(pieces)) for side in (0, -1)]


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"a.sh": "A=«9|4»\nB=$A\nvllm serve m --max_model_len=$B\nA=7\n"}, {LEN: 4}),
        (
            {"a.sh": "vllm serve m   \\\n  --port 800   \\\n  --seed 1«|     \\\n  --max-model-len 4» > log &\n"},
            {LEN: 4},
        ),
        ({"a.sh": "vllm serve m \\\n  --port 8 --seed 1«| \\\n  --enforce-eager»\n# end\n"}, {EAGER: True}),
        ({"a.sh": 'A=(\n  "--seed" "1"  # why«|\n  "--max-model-len" "4"»\n)\nvllm serve m "${A[@]}"'}, {LEN: 4}),
        (
            {"a.sh": 'A=(--seed 1«| --max-model-len 4»)\nif true; then A+=(--port 2); fi\nvllm serve m "${A[@]}"'},
            {LEN: 4},
        ),
        ({"a.sh": "vllm serve m« \\\n  --enforce-eager|»\necho done\n"}, {EAGER: None}),
        ({"a.sh": "vllm serve m --«no-|»enable-prefix-caching --seed 1\n"}, {"--enable-prefix-caching": True}),
        ({"a.sh": 'vllm serve m --hf-overrides \'{"a": 1, "b": «2|3»}\'\n'}, {"--hf-overrides.b": 3}),
        ({"a.sh": 'vllm serve m --hf-overrides "{\\"a\\": 1«|, \\"b\\": 3»}"\n'}, {"--hf-overrides.b": 3}),
        ({"a.sh": "env MAX_JOBS=«8|2» vllm serve m\n"}, {"MAX_JOBS": 2}),
        ({"a.sh": "sudo -u a «|MAX_JOBS=2 »nohup vllm serve m\n"}, {"MAX_JOBS": 2}),
        (
            {
                "p.json": r'{"apiVersion": "v1", "kind": "Pod", "a": {"command": ["vllm", "serve", "m"«|, "--hf-overrides", "{\"b\":3}"»]}}'
            },
            {"--hf-overrides.b": 3},
        ),
        ({"a.sh": "export MAX_JOBS=«8|2»\nvllm serve m\n"}, {"MAX_JOBS": 2}),
        ({"a.sh": "«MAX_JOBS=8 |»vllm serve m\n"}, {"MAX_JOBS": None}),
        ({"a.sh": "docker run --rm \\\n  «|-e MAX_JOBS=2 \\\n  »vllm/vllm-openai m\n"}, {"MAX_JOBS": 2}),
        (
            {"a.sh": "vllm serve m --config c.yaml«| --seed 1»\n", "c.yaml": "max_model_len: «9|4» # x\n"},
            {LEN: 4, "--seed": 1},
        ),
        ({"c.yml": LLM + "    command: m --max-model-len ${L:-9}\n", ".env": "L=8\nL=«7|4»\n"}, {LEN: 4}),
        ({"c.yml": LLM + "    command: m --max-model-len ${L:-9}\n", ".env": "A=1«|\nL=4»"}, {LEN: 4}),
        (
            {"c.yml": LLM + "    command: m --max-model-len ${L:-«9|4»}\n  ui: {command: '${L:-9}'}", ".env": ""},
            {LEN: 4},
        ),
        ({"c.yml": "\ufeff# é 😀\n" + LLM + '    command: [m, --max-model-len, «auto|"4"»]\n'}, {LEN: 4}),
        (
            {
                "c.yml": "x: &n '«9|4»'\n"
                + LLM
                + "    command:\n    - --max-model-len\n    - *n«|\n    - --enforce-eager»\n"
            },
            {LEN: 4, EAGER: True},
        ),
        ({"p.yaml": POD + "    args:\n    - m\n    «- --enforce-eager # slow|# slow»\n"}, {EAGER: None}),
        (
            {"c.yaml": "max-num-seqs: 1\nenforce-eager: «false|true»\ncompilation-config:\n  mode: 1«|\n  level: 2»\n"},
            {EAGER: True, "--compilation-config.level": 2},
        ),
        (
            {"a.service": "[Service]\nExecStart=/bin/vllm serve m« \\|»\n# why\n«  --enforce-eager\n|»User=a\n"},
            {EAGER: None},
        ),
    ],
)
def test_an_edit(files, wanted):
    opened({name: versions(marked)[0].encode() for name, marked in files.items()}).write(fix(wanted))
    assert contents(files) == {name: versions(marked)[1] for name, marked in files.items()}


@pytest.mark.parametrize(
    ("files", "service", "reason"),
    [
        ({"a.sh": "\nL=$((8 * 1024))\nvllm serve m --max-model-len $L"}, None, "is computed (a.sh:2)"),
        ({"a.sh": "K=8\nvllm serve m --max-model-len ${K}000"}, None, "put together"),
        ({"a.sh": "L=1\nif x; then L=2; fi\nvllm serve m --max-model-len $L"}, None, "depends on a condition (a.sh:2)"),
        ({"a.sh": "L=1\nread -r L\nvllm serve m --max-model-len $L"}, None, "is computed (a.sh:2)"),
        ({"a.sh": "for L in 1 2; do vllm serve m --max-model-len $L; done"}, None, "is computed"),
        (
            {"a.sh": 'A=()\nif x; then A+=(--max-model-len 9); fi\nvllm serve m "${A[@]}"'},
            None,
            "under a condition (a.sh:2)",
        ),
        ({"a.sh": "L=9\nvllm serve m --max-model-len $L --max-num-batched-tokens $L"}, None, "another of the engine's"),
        (
            {"a.sh": "L=9\nvllm serve a --max-model-len $L &\nvllm serve b --max-model-len $L"},
            "2",
            "shared with line 3 (a.sh:1)",
        ),
        ({"a.sh": "go() { vllm serve $1 --seed 1 & }\ngo a\ngo b"}, "a", "shared with"),
        ({"a.sh": "vllm serve m --max-model-len ${HOME:-9}"}, None, "comes from HOME in your environment"),
        (
            {"c.yml": LLM + "    command: m --max-model-len $L\n  ui: {environment: [N=$L]}", ".env": "L=9"},
            None,
            "shared with ui (.env:1)",
        ),
        ({"c.yml": "services:\n  a: &a {image: vllm/vllm-openai, command: m}\n  b: {<<: *a}"}, "b", "shared with a"),
        ({"p.yaml": POD + "    args: [m, --max-model-len, $(L)]\n"}, None, "comes from L, which is set elsewhere"),
        ({"p.yaml": POD + "    args: [m]\nstatus: {phase: Running}"}, None, "running pod"),
        (
            {
                "p.yaml": POD
                + "    args: [m, --max-model-len, $(L)]\n    envFrom: &e [configMapRef: {name: c}]\n  - {name: ui, image: ui, envFrom: *e}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {L: '9'}"
            },
            None,
            "shared with llm/ui",
        ),
    ],
)
def test_what_is_computed_or_shared_is_named_and_left_alone(files, service, reason):
    file, change = opened(files, service), fix({"--seed": 1, LEN: 4})
    offer = file.patched_fix(change)
    assert offer.patch is None and reason in offer.note and "yourself" in offer.note
    with pytest.raises(InputError, match="nothing was written"):
        file.write(change)
    assert contents(files) == files


def test_a_fix_that_has_to_be_made_by_hand_is_not_written():
    files = {"run.sh": "vllm serve m -tp 8\n"}
    file, change = opened(files, None), replace(fix({"--tensor-parallel-size": 16}), by_hand=True, note="Two machines.")
    assert file.patched_fix(change).patch is None
    with pytest.raises(InputError, match="Two machines"):
        file.write(change)
    assert contents(files) == files


def test_mode_links_and_foreign_bytes_stay(folder):
    opened({"real/a.sh": b"# \xe9\nvllm serve m\n"})
    Path("real/a.sh").chmod(0o751)
    Path("link.sh").symlink_to("real/a.sh")
    file = FlagFile("link.sh")
    assert file.patched_fix(fix({LEN: 4})).patch.startswith("--- real/a.sh\n")
    file.write(fix({LEN: 4}))
    assert Path("link.sh").is_symlink() and Path("real/a.sh").stat().st_mode & 0o777 == 0o751
    assert Path("link.sh").read_bytes() == b"# \xe9\nvllm serve m --max-model-len 4\n"
    assert [path.name for path in Path("real").iterdir()] == ["a.sh"]


@pytest.mark.parametrize(
    ("meddle", "reason"),
    [
        (lambda: Path("c.yml").write_text("# mine\n"), "c.yml has changed"),
        (lambda: Path(".env").write_text("L=1\n"), ".env has changed"),
        (lambda: Path("c.yml").chmod(0o444), "read-only"),
        (lambda: os.link("c.yml", "twin"), "hard link"),
    ],
)
def test_a_file_that_has_changed_or_cannot_be_replaced_whole_is_not_written(meddle, reason):
    file = opened({"c.yml": LLM + "    command: m --max-model-len ${L:-9}\n"})
    meddle()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=reason):
        file.write(fix({LEN: 4}))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "files",
    [
        {"a.sh": "K=zq1\nL=9\nvllm serve m \\\n --api-key $K \\\n --max-model-len $L\n"},
        {
            "my dir/c.yml": LLM
            + "    command:\n    - --api-key\n    - zq1\n    - --max-model-len\n    - '9'\n    - --seed\n"
        },
        {"a.sh": 'API_KEY=zq1\nvllm serve m --api-key "$API_KEY"\n'},
        {"c.yml": LLM + "    command: m --max-model-len $L\n", ".env": "MINE=zq1\nL=9\nOURS=zq1\n"},
        {"p.yaml": POD + "    args: [m]\n  - env:\n    - value: zq1\n      name: DB_PASSWORD\n"},
        {"a.sh": "echo 1\necho 2\ncurl -H 'Authorization: Bearer zq1' x\nvllm serve m\necho 3\necho 4\necho 5\n"},
    ],
)
def test_a_patch_leaves_out_the_lines_that_hold_a_secret_and_still_applies(files):
    patch = opened(files).patched_fix(fix({LEN: 4})).patch
    assert "zq1" not in patch
    subprocess.run(["patch", "-s", "-p0", "-F0"], input=patch, text=True, check=True)
    assert opened(contents(files)).command().flags[LEN] == 4


def test_a_changed_line_with_a_secret_is_written_but_not_shown():
    file = opened({"a.sh": "vllm serve m --api-key zq1\n"})
    offer = file.patched_fix(fix({LEN: 4}))
    assert offer.patch is None and "secret" in offer.note
    file.write(offer)
    assert Path("a.sh").read_text() == "vllm serve m --api-key zq1 --max-model-len 4\n"
