"""A launch that belongs to a trainer: which step failed, where the engine was then, and what that means."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpumon.diagnose import ending
from gpumon.diagnose.allocation import figures_text
from gpumon.diagnose.placing import pinning_failed
from gpumon.diagnose.ray_kill import describe_ray_kill
from gpumon.diagnose.verdict import Verdict
from gpumon.engines.evidence import Evidence
from gpumon.engines.oom import Oom, read_oom
from gpumon.engines.shortage import Shortage
from gpumon.engines.trainers import steps
from gpumon.engines.trainers.job import Job, framework_named
from gpumon.engines.trainers.marks import lines_around, traces
from gpumon.engines.trainers.steps import Step
from gpumon.run.ray import is_trainer_title
from gpumon.run.run import Run
from gpumon.schema import Finding, Outcome, PhaseName
from gpumon.units import GIB, size_text

# Where the engine was during the failed step. `resting` is asleep or apart, by the framework's habit alone.
EngineState = Literal["awake", "asleep", "apart", "resting", "unknown"]

_AN_AWAKE_ENGINE = 0.3  # of the GPU; sleep leaves less behind
_WORTH_A_WORD = 0.15
_A_STRANGER = 0.05
_SOURCE_LINES = 60  # above an error
_ACTOR = re.compile(r"\((\w+)(?:\[[^\]]*\])? pid=")
_ENGINE_ACTOR = re.compile(r"Server|Engine|LLMRay|RolloutRay|Generation|RayWorker|^Worker(?!Dict)")
_DRIVER_ACTOR = re.compile(r"Runner|Trainer|Manager")
_RELAYED_OOM = "RayTaskError(OutOfMemoryError)"  # torch's; ray.exceptions.OutOfMemoryError is the host's
_SLEEP_ALLOCATOR = re.compile(r"cumem_allocator|torch_memory_saver")
_STATES: dict[EngineState, str] = {
    "awake": "The engine was awake on the same GPU, and keeps its whole share however little it is used.",
    "asleep": "The engine was asleep, so the trainer itself needs too much.",
    "apart": "The engine is not on this GPU, so the trainer itself needs too much.",
    "resting": "By default the engine is then asleep or on other GPUs, so most likely the trainer needs too much.",
    "unknown": "The log does not say whether an engine was awake on this GPU; if so, a smaller share for it helps too.",
}


class Training(Struct, frozen=True, dict=True):
    run: Run
    job: Job
    found: Evidence  # as it would be for an engine alone

    @classmethod
    def of(cls, name: str, run: Run, evidence: Evidence) -> "Training":
        launch, argv = evidence.launch, evidence.command.argv if evidence.command else ()
        job = Job(framework_named(name), traces(run, launch, argv), launch, argv, evidence.platform.env)
        return cls(run, job, evidence if evidence.oom or not job.framework.title else _with_overlooked_oom(evidence))

    @cached_property
    def evidence(self) -> Evidence:
        evidence = replace(self.found, passed_on=self.job.engine_flags())
        if self.step is None:
            generates = evidence.oom and evidence.phase is None and evidence.mentions(r":\w*generate\w*$")
            return replace(evidence, phase="serving") if generates else evidence
        phase: PhaseName | None = evidence.phase if evidence.launch.ready else None
        site: Literal["wake", "trainer"] = "wake" if self.step in steps.WAKING else "trainer"
        return replace(evidence, phase="sleep" if self._wakes else phase, site=site, phase_is_guess=False)

    @cached_property
    def step(self) -> Step | None:
        """In which the GPU ran out. None where it did not, or did in the engine's own work."""
        evidence = self.found
        if evidence.oom is None or evidence.root is None or evidence.launch.saw("sampler_oom", "weights_oom"):
            return None
        shown, step = self._shown_step
        if not shown:
            step = self._likeliest_step()
        if step == "sync" and _SLEEP_ALLOCATOR.search(evidence.root.message) and "Train" not in self._actor:
            step = "wake"  # the method that sends the weights wakes the engine too
        alone = re.search(steps.WEIGHTS_ALONE, self.traceback) and not re.search(steps.THE_CACHE, self.traceback)
        return "wake_weights" if step == "wake" and alone else step

    @cached_property
    def traceback(self) -> str:
        root = self.found.root
        return "\n".join([*self._own_clues, *(lines_around(self.run, root.line, _SOURCE_LINES) if root else ())])

    @cached_property
    def state(self) -> EngineState:
        job, launch, oom = self.job, self.found.launch, self.found.oom or Oom()
        if any(job.value(key) == value for key, value in job.framework.apart.items()):
            return "apart"
        if self._counts_unmapped_memory:
            return "asleep"
        if oom.total and self.beside >= _AN_AWAKE_ENGINE * oom.total:
            return "awake"
        if launch.saw("asleep", "engine_offloaded") or self.sleeps:
            woke = launch.phases.current == "serving" and launch.saw("awake") and self.step != "sync"
            return "awake" if woke and not job.framework.title else "asleep"
        if self.sleeps is False:
            # verl up to 0.4 sleeps whatever its key says, which only torch's figures would have shown.
            return "awake" if oom.held or not job.framework.rests else "unknown"
        if job.framework.rests:
            return "resting"
        runs_here = launch.ready or launch.saw("weights_end", "engine_ready", "engine_in_process")
        return "awake" if runs_here or oom.after_graphs else "unknown"

    @cached_property
    def sleeps(self) -> bool | None:
        """Whether sleep mode is on, where that is known."""
        launch = self.found.launch
        standby = any("standby" in event.values for event in launch.named("engine_in_process"))
        if standby or self._wakes or self._counts_unmapped_memory or launch.saw("asleep", "awake", "engine_offloaded"):
            return True
        given = self.job.value(self.job.framework.sleep)
        return None if given is None else bool(given)

    @property
    def may_sleep(self) -> bool:
        framework = self.job.framework
        if self.sleeps or framework.rests:
            return self.sleeps is not False or self.state != "apart"
        return self.sleeps is None and self.state == "unknown" and bool(framework.sleep)

    @cached_property
    def beside(self) -> int:
        """What processes other than the failed one held."""
        oom, values = self.found.oom or Oom(), self.found.root.values if self.found.root else {}
        shares = sorted(values.get("shares", ()))
        if oom.held or "own" in values:
            return max(oom.neighbours, sum(share for share in shares if "own" in values))
        return max(oom.neighbours, sum(shares[:-1]))  # the message is cut short, so any but the largest

    @property
    def fraction_helps(self) -> bool:
        """A smaller cache makes room only where it is on the GPU, or on its way there."""
        if self.step == "sync" and self.state == "unknown":
            return True
        return self.step == "wake" or (self.step not in (None, "wake_weights") and self.state == "awake")

    @property
    def clashes(self) -> bool:
        launch, root = self.found.launch, self.found.root
        return root is not None and any(event.line == root.line for event in launch.named("sleep_clash"))

    def judge(self, verdict: Verdict, outcome: Outcome) -> Verdict:
        """The verdict on an engine alone, corrected for the trainer beside it."""
        evidence, title = self.evidence, self.job.framework.title
        if self.clashes:
            summary = "Sleep mode cannot work with expandable_segments:True in torch's allocator. Nothing is short."
            return Verdict("not_memory", summary, error=evidence.root)
        if verdict.cause == "host_oom" and evidence.launch.saw("ray_memory_kill"):
            return replace(verdict, summary=" ".join(describe_ray_kill(self.run, self.job)), missing=[])
        if self.step and evidence.oom and not (evidence.oom.had_room and verdict.shortage is None):
            return self._failed_step(self.step, evidence.oom, verdict)
        if verdict.shortage is None and (cut := self._length_was_cut()):
            return cut
        if title and verdict.shortage and verdict.shortage.resource != "host":
            return self._engine_failed(verdict, verdict.shortage)
        is_quiet = not (evidence.launch.errors.standing or evidence.launch.engine or outcome == "failed")
        if title and is_quiet and verdict.cause == "unknown":
            tense = "so far" if ending.is_running(evidence.launch) else "in this log"
            return Verdict("unknown", f"{title} shows no memory error {tense}.")
        return verdict

    def findings(self) -> Iterator[Finding]:
        rows = [row.process for row in self.run.hardware.processes.values() if row.process.gpu is not None]
        pids = {each.pid for each in rows if each.role == "unknown" and each.name.startswith("ray::")}
        if pids and self.job.framework.title:
            yield Finding(
                "ray_workers_outside",
                f"Ray's workers on the GPU (pid {', '.join(map(str, sorted(pids)[:4]))}) do not descend from this "
                "command: a cluster that was already running started them. They may be this job's, and may outlive it.",
            )

    @property
    def has_stranger(self) -> bool:
        """The samples show that much of the GPU is held by a process that is not the job's."""
        hardware, root, gpu = self.run.hardware, self.found.root, self.run.hardware.tightest()
        if gpu is None or not gpu.total:
            return False
        others = hardware.used_by_others[gpu.index]
        return ((others.at(root.t) if root and root.t is not None else others.last) or 0) > _A_STRANGER * gpu.total

    @property
    def _wakes(self) -> bool:
        return self.step in ("wake", "wake_weights")

    @cached_property
    def _own_clues(self) -> list[str]:
        """The frames of the root error or of a fuller copy of it, and the nearest of Ray's calls to a worker."""
        launch, root = self.found.launch, self.found.root
        if root is None:
            return []
        copies = (
            error.frames
            for error in launch.errors.standing
            if error.event.name == root.name != "exception" and error.frames
        )
        frames = next(copies, self.found.clues)
        calls = [call for call in launch.named("ray_call") if not _DRIVER_ACTOR.search(call.values["actor"])]
        nearest = sorted(calls, key=lambda call: abs(call.line - root.line))[:1]
        return [*frames, *(f"{call.values['actor']}:{call.values['method']}" for call in nearest)]

    @cached_property
    def _shown_step(self) -> tuple[bool, Step | None]:
        """A bare line from an allocator has no frames, but those of the errors that it caused may tell."""
        for clues in (self._own_clues, self.found.launch.errors.all_frames()):
            text = "\n".join(clues)
            for step, pattern in steps.CLUES:
                if re.search(pattern, text, re.MULTILINE):
                    return True, step
        return False, None

    @cached_property
    def _actor(self) -> str:
        """Of Ray's, that printed the root error."""
        root = self.found.root
        names = _ACTOR.findall("".join(lines_around(self.run, root.line, 0))) if root else []
        return names[0] if names else root.rank if root else ""

    def _likeliest_step(self) -> Step | None:
        evidence, root, actor = self.found, self.found.root, self._actor
        assert root
        if evidence.launch.engine and not evidence.launch.ready and evidence.phase not in (None, "start", "sleep"):
            return None
        if _SLEEP_ALLOCATOR.search(root.message):
            return "reload" if "Train" in actor else "wake"
        if _ENGINE_ACTOR.search(actor) or not self.job.framework.remedies:
            return None
        return "train" if is_trainer_title(f"ray::{actor}") or not evidence.launch.engine else None

    @cached_property
    def _counts_unmapped_memory(self) -> bool:
        """torch goes on counting what an engine in its process has given back."""
        oom, root = self.found.oom, self.found.root
        if not (oom and oom.total and root) or self.found.platform.wsl:
            return False
        in_use: int = root.values.get("own") or oom.total - (oom.free or 0)
        return oom.held > in_use + GIB

    def _failed_step(self, step: Step, oom: Oom, verdict: Verdict) -> Verdict:
        likely = "" if self._shown_step[0] else ", most likely"
        sentences = [f"The GPU ran out of memory{likely} while {steps.ACTIVITIES[step]}{figures_text(oom)}."]
        shortage = Shortage("runtime_oom", "headroom", self.evidence.site, oom=oom)
        if self.has_stranger and verdict.shortage and verdict.shortage.blames_neighbours:
            held = verdict.shortage.neighbours
            sentences.append(f"Processes that are not this job's hold {size_text(held)}.")
            shortage = replace(shortage, neighbours=held, blames_neighbours=True)
            return Verdict("gpu_in_use", " ".join(sentences), shortage, self.found.root)
        sentences += self._explanation(step, oom)
        has_keys = self.job.framework.title or self.found.launch.engine
        missing = [] if has_keys else ["the whole traceback, which names the framework"]
        return Verdict("runtime_oom", " ".join(sentences), shortage, self.found.root, missing=missing)

    def _explanation(self, step: Step, oom: Oom) -> Iterator[str]:
        if step == "wake":
            yield "The trainer still holds memory that the engine had when its cache was sized."
        elif step == "wake_weights":
            yield "The trainer leaves too little even for those, without the cache."
        elif oom.total and self.beside >= _AN_AWAKE_ENGINE * oom.total and self.state == "awake":
            yield f"Another process holds {size_text(self.beside)}: most likely this job's engine."
            yield "Then it is awake, or sleep did not give all back. If it is not this job's, stop it."
        elif step == "sync":
            yield "The GPU then holds the trainer's weights, the engine's, and a copy of those on their way."
        else:
            if re.search(steps.LOGITS, "\n".join(self.found.clues[-3:])):
                yield "It was for logits, which grow with the tokens in one pass."
            yield _STATES[self.state]
        if oom.total and self.state != "awake" and self.beside >= _WORTH_A_WORD * oom.total:
            yield f"Other processes hold {size_text(self.beside)} or more; stop any that is not this job's."
        if oom.capped:
            yield "torch was held below the GPU's size, as an extensible cache does to its whole process."
        if self._counts_unmapped_memory:
            yield "torch still counts the sleeping engine's memory, so its figures do not mean fragmentation."

    def _length_was_cut(self) -> Verdict | None:
        """unsloth shortens the context to its own estimate of the cache, and prompts then fail as too long."""
        launch, root = self.found.launch, self.found.root
        asked, left = launch.value("length_refused", "length"), launch.value("length_cut", "length")
        if not (asked or left) or (root and not re.search(r"(?i)too long|longer than|length", root.message)):
            return None
        lengths = f" from {asked:,} to {left:,} tokens" if asked and left else ""
        summary = f"{self.job.framework.title} cut the context{lengths}, as its share leaves no cache for more."
        lines = [event.line for event in launch.named("length_refused", "length_cut")]
        shortage = Shortage("context_too_long", "cache")
        return Verdict(shortage.cause, f"{summary} Longer prompts are refused.", shortage, root, lines)

    def _engine_failed(self, verdict: Verdict, shortage: Shortage) -> Verdict:
        if self.has_stranger or self.state == "apart" or not self.job.framework.remedies:
            return verdict
        if shortage.cause == "gpu_in_use" or shortage.neighbours:
            remark = "What else is on the GPU is most likely this job's trainer."
        elif shortage.resource in ("budget", "cache"):
            remark = "Some releases count a trainer on the same GPU against the engine's share."
        elif shortage.resource in ("weights", "peak"):
            remark = "The trainer is built first, and may hold part of the GPU."
        else:
            return verdict
        shortage = replace(shortage, blames_neighbours=False)
        return replace(verdict, summary=f"{verdict.summary} {remark}", shortage=shortage)


def _with_overlooked_oom(evidence: Evidence) -> Evidence:
    """A job often hangs after one of its workers has run out, and a paste may hold only Ray's word for the error."""
    errors = evidence.launch.errors.standing
    recognised = [error for error in errors if error.recognised]
    if not recognised and (relayed := [error for error in errors if _RELAYED_OOM in error.event.message]):
        return replace(evidence, root=relayed[-1].event, oom=Oom(), clues=tuple(relayed[-1].later_frames))
    if evidence.root is None and recognised and (first := recognised[0]).event.name in ("oom", "driver_oom"):
        oom = read_oom(first.event, ()) if first.event.name == "oom" else Oom()
        return (
            evidence
            if pinning_failed(first)
            else replace(evidence, root=first.event, oom=oom, clues=tuple(first.frames))
        )
    return evidence
