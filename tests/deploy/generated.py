"""Files of each form, made from a seed and some flags.

The seed alone decides the layout, so the same seed with other values gives the file that an edit must produce.
"""

import json
import random
import shlex

MODEL = "org/model"
SECRET = "s3cretKey99"
VALUES = {
    "--max-model-len": [32768, 4096, 131072, 800],
    "--gpu-memory-utilization": [0.9, 0.85, 0.7, 0.925],
    "--max-num-seqs": [256, 16, 1],
    "--kv-cache-dtype": ["auto", "fp8"],
    "--tensor-parallel-size": [1, 2],
    "--enforce-eager": [True],
    "--limit-mm-per-prompt": ['{"image": 4}', '{"image": 0}'],
}
_CHART_KEYS = {
    "--max-model-len": "maxModelLen",
    "--gpu-memory-utilization": "gpuMemoryUtilization",
    "--max-num-seqs": "maxNumSeqs",
    "--tensor-parallel-size": "tensorParallelSize",
}


def some_flags(rng):
    return {flag: rng.choice(VALUES[flag]) for flag in rng.sample(sorted(VALUES), rng.randint(1, 5))}


class Maker:
    def __init__(self, seed, flags):
        self.rng, self.flags = random.Random(seed), flags
        self.variables = {}

    def pick(self, *options):
        return self.rng.choice(options)

    def comment(self):
        return self.pick("", "", "", "  # was --max-model-len 99, naïve")

    def groups(self, quote=str, references=()):
        """Each flag's words. `references` are the ways in which this form can use a variable."""
        joined, underscores = self.pick(False, False, True), self.pick(False, False, True)
        for flag, value in self.flags.items():
            name, reference = flag[2:].replace("-", "_").upper(), self.pick(None, *references)
            flag = "--" + name.lower() if underscores else flag
            if value is True:
                yield [flag]
                continue
            text = quote(str(value))
            if reference and "{" not in text:
                text = reference.replace("NAME", name).replace("VALUE", text)
                self.variables |= {} if "VALUE" in reference else {name: value}
            yield [f"{flag}={text}"] if joined else [flag, text]

    def lines(self, groups, gaps):
        gap = self.pick(*gaps)
        return "".join(gap + " ".join(group) for group in groups)

    def items(self, groups, margin):
        """A YAML list, from just after its key's colon."""
        words = [word for group in groups for word in group]
        style, layout = self.pick('"', "'", ""), self.pick("block", "block", "flush", "flow", "flow lines")

        def scalar(word):
            if style == '"' or (not style and (word[0].isdigit() or layout.startswith("flow") or '"' in word)):
                return json.dumps(word)
            return f"'{word}'" if style else word

        if layout.startswith("flow"):
            gap = f"\n{margin}  " if layout == "flow lines" else " "
            return " [" + gap.strip(" ") + gap[1:] + f",{gap}".join(map(scalar, words)) + "]" + self.comment()
        return "".join(f"\n{margin}{'  ' * (layout == 'block')}- {scalar(word)}{self.comment()}" for word in words)

    def settings(self, *forms):
        form = self.pick(*forms)
        return "".join(
            form.replace("NAME", name).replace("VALUE", str(value)) + "\n" for name, value in self.variables.items()
        )

    def script(self):
        groups = list(self.groups(shlex.quote, ("$NAME", '"${NAME}"', '"${NAME:-VALUE}"', None)))
        program = self.pick("vllm serve", "exec vllm serve", "nohup vllm serve", "CUDA_VISIBLE_DEVICES=0 vllm serve")
        if self.pick(False, False, True):
            body = "".join(f"  {' '.join(group)}{self.comment()}\n" for group in groups)
            launch = f'ARGS=(\n{body})\n{program} {MODEL} "${{ARGS[@]}}"'
        else:
            launch = f"{program} {MODEL}" + self.lines(groups, (" ", " \\\n  ", " \\\n\t", "\\\n    "))
        launch += self.pick("", " 2>&1 | cat", " \\\n  2> /dev/null", " &\nwait", "  # go")
        settings = self.settings(
            "NAME=VALUE", 'export NAME="VALUE"  # tuned', "NAME=${NAME:-VALUE}", ': "${NAME:=VALUE}"'
        )
        files = {"settings.env": settings} if self.pick(False, False, True) else {}
        head = self.pick("#!/bin/bash\nset -euo pipefail\n", "#!/bin/bash\n#SBATCH --gres=gpu:1\n", "")
        old = f"# vllm serve {MODEL} --max-model-len 1\ntrue <<EOF\nvllm serve other --max-num-seqs 2\nEOF\n"
        settings = 'source "$(dirname "$0")/settings.env"\n' if files else settings
        return {"serve.sh": f"{head}export HF_TOKEN={SECRET}\n{settings}{old * self.pick(0, 1)}{launch}\n", **files}

    def compose(self):
        layout, references = (
            self.pick("folded", "line", "list", "shell"),
            ("${NAME}", "${NAME:-VALUE}", "${NO:-${NAME}}"),
        )
        if layout == "list":
            command = "command:" + self.items([["--model", MODEL], *self.groups(str, references)], "    ")
        elif layout == "shell":
            flags = self.lines(self.groups(shlex.quote, references), (" ", " \\\n          "))
            command = f'entrypoint: ["bash", "-c"]\n    command:\n      - |\n        echo "$$HOME"\n        vllm serve {MODEL}{flags}'
        elif layout == "folded":
            flags = self.lines(self.groups(shlex.quote, references), ("\n      ", "\n        "))
            command = f"command: {self.pick('>', '>-', '|')}{self.comment()}\n      --model {MODEL}{flags}"
        else:
            command = "command: " + json.dumps(MODEL + self.lines(self.groups(shlex.quote, references), (" ",)))
        environment = self.pick(
            f"    environment:\n      HF_TOKEN: {SECRET}\n", f"    environment:\n    - HF_TOKEN={SECRET}\n", ""
        )
        other = self.pick("", "\n  ui:\n    image: nginx\n    command: --max-idle 4096\n")
        text = f"services:\n  llm:\n    image: vllm/vllm-openai:v0.12.0\n{environment}    {command}\n{other}"
        settings = self.settings("NAME=VALUE", 'NAME="VALUE"', "export NAME=VALUE # tuned")
        return {"compose.yaml": text, **({".env": f"KEY={SECRET}\n{settings}"} if settings else {})}

    def kubernetes(self):
        if self.pick(False, True):
            launch = "args:" + self.items([["--model", MODEL], *self.groups(str, ("$(NAME)",))], " " * 10)
        else:
            flags = self.lines(self.groups(shlex.quote, ("${NAME}", "$(NAME)")), (" ", " \\\n" + " " * 16))
            launch = f"command: [sh, -c]\n          args:\n            - |\n              set -x\n              vllm serve {MODEL}{flags}"
        env, config = f"          env:\n            - name: HF_TOKEN\n              value: {SECRET}\n", ""
        if self.pick(False, True):
            env += self.settings(
                '            - name: NAME\n              value: "VALUE"', "            - {name: NAME, value: 'VALUE'}"
            )
        else:
            env += "          envFrom:\n            - configMapRef: {name: settings}\n"
            config = (
                "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: settings\ndata:\n  A: b\n"
                + self.settings('  NAME: "VALUE"')
                + "---\n"
            )
        head = f"apiVersion: apps/v1\nkind: {self.pick('Deployment', 'StatefulSet')}\nmetadata:\n  name: llm\n"
        container = f"        - name: engine\n          image: vllm/vllm-openai\n{env}          {launch}\n"
        return {"llm.yaml": f"{config}{head}spec:\n  template:\n    spec:\n      containers:\n{container}"}

    def kserve(self):
        flags = json.dumps(self.lines(self.groups(shlex.quote), (" ",)).strip())
        head = "apiVersion: serving.kserve.io/v1alpha1\nkind: LLMInferenceService\nmetadata:\n  name: llm\n"
        env = f"        env:\n          - name: VLLM_ADDITIONAL_ARGS\n            value: {flags}{self.comment()}\n"
        return {
            "llm.yaml": f"{head}spec:\n  model:\n    uri: hf://{MODEL}\n  template:\n    containers:\n      - name: main\n{env}"
        }

    def production_stack(self):
        keys = "".join(
            f"\n        {_CHART_KEYS[flag]}: {value}{self.comment()}"
            for flag, value in self.flags.items()
            if flag in _CHART_KEYS
        )
        self.flags = {flag: value for flag, value in self.flags.items() if flag not in _CHART_KEYS}
        extra = "\n        extraArgs:" + self.items(list(self.groups()), " " * 8) if self.flags else ""
        model = f'    - name: llm\n      repository: vllm/vllm-openai\n      tag: latest\n      modelURL: "{MODEL}"\n'
        return {
            "values.yaml": f"servingEngineSpec:\n  modelSpec:\n{model}      vllmConfig:\n        v1: 1{keys}{extra}\n      hf_token: {SECRET}\n"
        }

    def llm_d(self):
        container = "    - name: vllm\n      modelCommand: vllmServe\n      args:" + self.items(
            list(self.groups()), " " * 6
        )
        return {
            "values.yaml": f"modelArtifacts:\n  uri: hf://{MODEL}\ndecode:\n  containers:\n{container}\nprefill:\n  create: false\n"
        }

    def systemd(self):
        groups = self.groups(shlex.quote, ("${NAME}",))
        start = f"ExecStart=/usr/bin/env vllm serve {MODEL}" + self.lines(groups, (" ", " \\\n    ", " \\\n# old\n  "))
        files = {"llm.env": self.settings("NAME=VALUE", 'NAME="VALUE"')} if self.pick(False, True) else {}
        settings = (
            "EnvironmentFile=-llm.env\n"
            if files
            else self.settings("Environment=NAME=VALUE", 'Environment="A=b c" "NAME=VALUE"')
        )
        unit = f"[Unit]\nDescription=vllm serve\n\n[Service]\nEnvironment=HF_TOKEN={SECRET}\n{settings}{start}\n"
        return {
            "llm.service": unit + self.pick("", "Restart=always\n\n[Install]\nWantedBy=multi-user.target\n"),
            **files,
        }

    def config(self):
        separator, lines = self.pick("-", "_"), [f"model: {MODEL}", "max-loras: 1", f"api-key: {SECRET}"]
        for flag, value in self.flags.items():
            text = "true" if value is True else f"'{value}'" if "{" in str(value) else value
            lines.append(f"{flag[2:].replace('-', separator)}: {text}{self.comment()}")
        return {"config.yaml": "\n".join(lines) + "\n"}


FORMS = ("script", "compose", "kubernetes", "kserve", "production_stack", "llm_d", "systemd", "config")


def generate(form, seed, flags):
    maker = Maker(seed, flags)
    files = getattr(maker, form)()
    newline = "\n" if form == "script" else maker.pick("\n", "\n", "\r\n")  # bash would take the CR for a letter
    ending = maker.pick(None, None, -1)
    return {name: content[:ending].replace("\n", newline).encode() for name, content in files.items()}


def cases(form, count):
    """The seed, the flags in the file, and changes of every kind: new values, new flags and a removal."""
    for seed in range(count):
        rng = random.Random(f"{form} {seed}")
        flags = some_flags(rng)
        yield seed, flags, {**some_flags(rng), **dict.fromkeys(rng.sample(sorted(flags), rng.randint(0, 1)))}


def after(flags, wanted):
    return {flag: value for flag, value in {**flags, **wanted}.items() if value is not None}
