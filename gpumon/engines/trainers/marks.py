"""Which framework a launch belongs to. They silence the engine's log, so frames, Ray's actors and the command tell."""

import re
from collections.abc import Sequence

from gpumon.run.launch import Launch
from gpumon.run.run import Run

UNNAMED = "unnamed"

# Each names a table here, as "file" or "file.NAME". One that is built on another stands before it.
MARKS = {
    "unsloth": r"(?m)^Unsloth: |\bunsloth(_zoo|_compiled_cache)?/(?:\w+/)*\w+\.py"
    r"|Unsloth\w+Trainer|_unsloth_training_step",
    "swift.SERVER": r"\bswift/cli/rollout\.py|\bswift rollout\b",
    "swift": r"\bswift/(cli|llm|trainers|rlhf_trainers|megatron|pipelines|infer_engine)/|\[[A-Z]+:swift\]"
    r"|\b(swift|megatron) rlhf\b",
    "trl.SERVER": r"\btrl/scripts/vllm_serve\.py|\btrl vllm-serve\b",
    "trl": r"\btrl/(trainer|generation|extras|experimental|models|scripts)/[\w/]+\.py"
    r"|(grpo|rloo)_trainer\.py|\btrl (grpo|rloo)\b|--vllm_mode\b",
    "skyrl": r"\bskyrl(_train|_entrypoint)\b|\bskyrl[/.](train|backends)\b|(Policy|Ref|Critic)WorkerBase\b",
    "nemo_rl": r"\bnemo_rl[/.]|Vllm(Async)?GenerationWorker|(Megatron|DTensor)PolicyWorker|\bpolicy\.generation\.\w+",
    "areal": r"\b(areal|realhf)[/.](api|engine|launcher|utils|infra|system|impl|trainer|experimental)\b",
    "slime": r"\bslime(_plugins)?/(backends|utils|ray|rollout|models)/[\w/]+\.py|(Megatron|FSDP)TrainRayActor"
    r"|(\(|ray::)(SGLangEngine|RolloutManager)\b|--rollout-num-gpus\b|--sglang-mem-fraction-static|\] Memory-Usage ",
    "openrlhf": r"\bopenrlhf[/.](cli|trainer|models|utils)\b|(LLM|Rollout|Model)RayActor"
    r"|(Policy|Reference|Critic|Reward)ModelActor\b|Train epoch \[",
    "verl.EASY_R1": r"(?i:\beasy-?r1)[\w-]*/verl/|\(Runner pid=|ray::Runner\.|\bverl[./]trainer[./]main(\.py|\s|$)"
    r"|\bworker\.(actor|rollout)\.\w+=|vllm (offload|wake up) in sharding manager",
    "verl": r"\bverl/(trainer|workers|single_controller|utils|models|third_party|experimental|checkpoint_engine)/"
    r"[\w/]+\.py|\bverl\.(trainer|workers|single_controller|experimental)\."
    r"|\bWorkerDict\b|\bTaskRunner(V1)?( pid=|\.run)|(vLLM|SGLang)HttpServer|\bmain_task( pid=|\(\))"
    r"|AsyncvLLMServer|\bactor_rollout_ref\.\w+|ActorRolloutRefWorker",
}
_ANY_TRAINER = r"/transformers/trainer\.py:|/torch/(optim/|autograd/\w+\.py:\w*backward$)|\b(deepspeed|megatron|fsdp)/"
_BESIDE_AN_ENGINE = r"trainer\.py:|/autograd/|:from_pretrained$"
_LINES_BEFORE, _LINES_AFTER = 120, 30


def framework_name(run: Run, launch: Launch, argv: Sequence[str]) -> str | None:
    text = traces(run, launch, argv)
    if named := next((name for name, mark in MARKS.items() if re.search(mark, text)), None):
        return named
    mark = f"{_ANY_TRAINER}|{_BESIDE_AN_ENGINE}" if launch.ready else _ANY_TRAINER
    frames = "\n".join(_frames(launch))
    return UNNAMED if re.search(mark, frames, re.MULTILINE) or launch.saw("sleep_clash", "ray_memory_kill") else None


def traces(run: Run, launch: Launch, argv: Sequence[str]) -> str:
    """All that may bear a mark, a line each."""
    errors = [*launch.errors.standing, *filter(None, [launch.errors.survived])]
    texts = [" ".join(argv), *_frames(launch)]
    texts += {f"({event.rank} pid=" for event in launch.events if event.rank}
    texts += {event.message for event in launch.events if event.table == "trainers"}
    if first := next((error for error in errors if error.recognised), next(iter(errors), None)):
        texts += lines_around(run, first.event.line, _LINES_BEFORE, _LINES_AFTER)
    return "\n".join(dict.fromkeys(texts))


def _frames(launch: Launch) -> list[str]:
    survived = launch.errors.survived
    return [*launch.errors.all_frames(), *(survived.frames if survived else ())]


def lines_around(run: Run, number: int, before: int, after: int = 0) -> list[str]:
    """As they were printed: events keep neither Ray's outer prefix nor the source code beneath a frame."""
    log = run.log
    at = next((at for at in reversed(range(len(log))) if log[at].line.number == number), None)
    near = [] if at is None else [log[each].line for each in range(max(at - before, 0), min(at + after + 1, len(log)))]
    return [line.text for line in near if -before <= line.number - number <= after]
