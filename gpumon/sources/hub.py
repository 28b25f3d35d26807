"""A model's config and size from the Hugging Face hub, without its weights."""

import json
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

from gpumon.errors import InputError
from gpumon.schema import Value
from gpumon.sources.checkpoints import INDEXES, gguf_files, indexed_size, weight_files

_TIMEOUT_S = 10
_REQUESTS_AT_ONCE = 8
_UNREACHABLE = ("TransportError", "ConnectionError", "Timeout", "LocalEntryNotFoundError")
_REASONS = {
    "GatedRepoError": "it is gated: accept its terms on the hub and set HF_TOKEN",
    "RepositoryNotFoundError": "the hub has no such model, or it is private and HF_TOKEN does not give access",
    "RevisionNotFoundError": "the hub has no such revision",
    **dict.fromkeys(_UNREACHABLE, "the hub cannot be reached"),
    "EntryNotFoundError": "its repository has no config.json; name one with --model-config",
}


class Repository:
    """`env` includes the command's own variables: it may set a token or offline mode that gpumon was not given."""

    def __init__(self, name: str, revision: Value, env: Mapping[str, str]) -> None:
        self._name = name
        self._revision = str(revision) if revision else None
        self._offline = constants.HF_HUB_OFFLINE or any(
            env.get(variable, "").upper() in constants.ENV_VARS_TRUE_VALUES
            for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
        )
        token = env.get("HF_TOKEN") or env.get("HUGGING_FACE_HUB_TOKEN")
        self._api = HfApi(endpoint=env.get("HF_ENDPOINT"), token=None if token == "<redacted>" else token or None)
        disable_progress_bars()
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)

    def config(self) -> bytes:
        problem = f"{self._name} is not on this machine, and"
        if self._offline:
            raise InputError(f"{problem} offline mode (HF_HUB_OFFLINE) rules out the hub")
        try:
            return self._read(self._config_name())
        except Exception as error:  # the client's errors differ between its releases and its HTTP libraries
            kinds = _kinds(error)
            reason = next((_REASONS[kind] for kind in _REASONS if kind in kinds), f"the hub failed ({kinds[0]})")
            raise InputError(f"{problem} {reason}") from None

    def checkpoint_size(self, variant: str, config: dict[str, Any] | None) -> int | None:
        """The size of the weight files, whose headers are under a thousandth of that, or else what the index says."""
        if self._offline:
            return None
        with suppress(Exception):  # a plan can do without it
            info = self._api.model_info(self._name, revision=self._revision, files_metadata=True, timeout=_TIMEOUT_S)
            sizes = {file.rfilename: file.size for file in info.siblings or ()}
            files = (None if variant else weight_files(sizes, self._read_json)) or gguf_files(sizes, variant) or ()
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:  # some mirrors list files without their sizes
                found = list(pool.map(lambda name: sizes[name] or self._size(name), files))
            if found and all(found):
                return sum(found)
        with suppress(Exception):
            self._size(INDEXES[0])
            return None if variant else indexed_size(self._read_json(INDEXES[0]), config)
        return None

    def _config_name(self) -> str:
        """Asking for a size fails at once with no network, where a download retries for long."""
        try:
            self._size("config.json")
        except Exception as error:
            if "EntryNotFoundError" not in _kinds(error):
                raise
            self._size("params.json")
            return "params.json"
        return "config.json"

    def _size(self, name: str) -> int:
        url = hf_hub_url(self._name, name, revision=self._revision, endpoint=self._api.endpoint)
        return self._api.get_hf_file_metadata(url=url, timeout=_TIMEOUT_S).size or 0

    def _read_json(self, name: str) -> Any:
        return json.loads(self._read(name))

    def _read(self, name: str) -> bytes:
        # Not into the user's cache: a snapshot with only a config would pass for the model in offline mode.
        with TemporaryDirectory() as cache:
            path = self._api.hf_hub_download(
                self._name, name, revision=self._revision, cache_dir=cache, etag_timeout=_TIMEOUT_S
            )
            return Path(path).read_bytes()


def _kinds(error: Exception) -> list[str]:
    return [kind.__name__ for kind in type(error).__mro__]
