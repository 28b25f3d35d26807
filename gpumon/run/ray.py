"""What the names of Ray's actors tell: which are trainers, and which hold replicas of an engine."""

import re

from gpumon.decode.event import Event
from gpumon.run.launch import Launch

_TRAINER = r"(WorkerDict|\w*(TrainRayActor|ModelRayActor|ModelActor|PolicyWorker\w*|(Ref|Critic)WorkerBase))\b"
_REPLICA = (
    r"\((WorkerDict|\w*(HttpServer|LLMRayActor|RolloutRayActor|RayActor|GenerationWorker|vLLMServer|ServerActor)"
    r"|SGLangEngine|\w*InferenceEngine)\b[^()]* pid="
)


def is_trainer_title(name: str) -> bool:
    """Of a process. Older releases run the engine in that process too."""
    return name.startswith("ray::") and re.match(_TRAINER, name.removeprefix("ray::")) is not None


def is_another_replica(launch: Launch, event: Event, line: str) -> bool:
    """A trainer starts its engines one after another, and Ray relays their lines late. Neither is a restart."""
    failed = any(error.recognised for error in launch.errors.standing)
    ended = failed or launch.fatal or launch.stop or launch.saw("exited", "shell_killed")
    return not ended and event.kind != "error" and re.search(_REPLICA, line) is not None
