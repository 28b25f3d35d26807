"""The values of two Helm charts, in their own keys: vLLM's production-stack, and llm-d's modelservice."""

from collections.abc import Iterator
from functools import partial

from gpumon.deploy import tree_edits
from gpumon.deploy.kubernetes import VLLM_SERVE, Container, key_for, keyed_flags, limit_options, model_word
from gpumon.deploy.reader import Reader
from gpumon.deploy.service import Item, Service, Word, implied
from gpumon.deploy.tree import Node

_VLLM_CONFIG = {
    "dtype": "--dtype",
    "enableChunkedPrefill": "--enable-chunked-prefill",
    "enablePrefixCaching": "--enable-prefix-caching",
    "gpuMemoryUtilization": "--gpu-memory-utilization",
    "maxLoras": "--max-loras",
    "maxModelLen": "--max-model-len",
    "maxNumSeqs": "--max-num-seqs",
    "pipelineParallelSize": "--pipeline-parallel-size",
    "tensorParallelSize": "--tensor-parallel-size",
}
_PARALLELISM = {"tensor": "--tensor-parallel-size", "data": "--data-parallel-size"}
_ROLES = ("prefill", "decode")


def read_values(reader: Reader, top: Node) -> list[Service]:
    """A chart may be a dependency of another, with its values under its name."""
    holders = [top, *top.entries.values()]
    return [service for each in holders for service in (*_production_stack(reader, each), *_llm_d(reader, each))]


def _production_stack(reader: Reader, top: Node) -> Iterator[Service]:
    for model in top["servingEngineSpec"]["modelSpec"].items:
        if model["enabled"].truth is False:
            continue
        config, extra = model["vllmConfig"], model["vllmConfig"]["extraArgs"]
        container = Container(reader, model, model["name"].value, [top, model], {})
        container.image.name = f"{model['repository'].value}:{model['tag'].value}"
        container.image.options = limit_options(model["requestGPU"].value, model["limitMemory"].value)
        start = [
            *implied(*VLLM_SERVE, *filter(None, [model["modelURL"].value])),
            *implied(*["--enable-lora"] * bool(model["enableLoRA"].truth)),
            *keyed_flags(reader, config, _VLLM_CONFIG),
            *(Word(item.text, Item(extra, item)) for item in extra.items),  # the chart quotes each
        ]
        for service in container.services(start):
            service.key_places = [partial(key_for, config, _VLLM_CONFIG)] if config.kind == "map" else []
            service.flag_places = [partial(tree_edits.extend, model, ["vllmConfig", "extraArgs"])]
            yield service


def _llm_d(reader: Reader, top: Node) -> Iterator[Service]:
    model = model_word(top["modelArtifacts"]["uri"], top["modelArtifacts"]["name"])
    for role in _ROLES:
        section = top[role]
        for node in section["containers"].items if section["create"].truth is not False else ():
            container = Container(reader, node, role, [top, section, node], {})
            parallelism, kind = section["parallelism"], node["modelCommand"].value
            keyed = keyed_flags(reader, parallelism, _PARALLELISM)
            if kind == "vllmServe" or (kind == "imageDefault" and not container.command):
                services = container.services([*implied(*VLLM_SERVE), *model, *keyed])
                for service in services if parallelism.kind == "map" else ():
                    service.key_places.append(partial(key_for, parallelism, _PARALLELISM))
                yield from services
            else:
                yield from container.services()
