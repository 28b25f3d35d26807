"""`hub_setup` through the real client, against a mock hub on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.records import Setup
from gpumon.sources.model_files import hub_setup
from tests.model import configs
from tests.sources.model_folder import index, model_files, write, write_cached

WEIGHTS = {
    "a.safetensors": bytes(600),
    "b.safetensors": bytes(400),
    "consolidated.safetensors": bytes(1000),
    "model.safetensors.index.json": index("a.safetensors", "b.safetensors"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(f"{self.command} {self.path}")
        name = self.path.rpartition("/")[2]
        if "org/model" not in self.path:
            self.reply(404, X_Error_Code="RepoNotFound")
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, X_Error_Code="GatedRepo")
        elif self.path.startswith("/api/models/") and hub.lists:
            sized = hub.lists == "sizes"
            siblings = [{"rfilename": name, "size": len(hub.files[name]) if sized else None} for name in hub.files]
            self.reply(200, json.dumps({"id": "org/model", "siblings": siblings}).encode())
        elif name in hub.files:
            self.reply(200, hub.files[name], X_Repo_Commit="c" * 40, ETag=hashlib.sha1(hub.files[name]).hexdigest())
        else:
            self.reply(404, X_Error_Code="EntryNotFound")

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests, server.token, server.lists = model_files(WEIGHTS), [], None, "sizes"
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", "")
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


def setup_of(text):
    return hub_setup(parse_command(text.split()))


def test_the_config_and_the_size_come_without_weights(hub, tmp_path, capfd):
    assert setup_of("vllm serve org/model --revision v2") == Setup(0, configs.SMOLLM2_135M, 1000)
    assert all("/v2" in path and not path.endswith(".safetensors") for path in hub.requests)
    assert not (tmp_path / "cache").exists()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("lists", "size"), [("names", 1000), (None, None)])
def test_a_mirror_may_list_less(hub, lists, size):
    hub.lists = lists
    assert setup_of("vllm serve org/model") == Setup(0, configs.SMOLLM2_135M, size)
    assert not any(request.startswith("GET") and request.endswith(".safetensors") for request in hub.requests)


def test_a_gguf_repository_is_read_with_the_config_that_the_command_names(hub, tmp_path):
    write(tmp_path / "original", model_files({}))
    hub.files = {"m-Q4_K_M.gguf": bytes(40), "m-Q8_0.gguf": bytes(80)}
    assert setup_of("vllm serve org/model:Q8_0 --tokenizer original") == Setup(0, configs.SMOLLM2_135M, 80)


def test_a_repository_in_mistrals_format(hub):
    hub.files = {"params.json": b'{"dim": 4096, "n_layers": 32}', "consolidated.safetensors": bytes(9)}
    setup = setup_of("vllm serve org/model")
    assert (setup.model_config["hidden_size"], setup.checkpoint) == (4096, 9)


def test_a_gated_model_needs_the_token(hub):
    hub.token = "hf_secret"
    with pytest.raises(InputError, match=r"gated.*HF_TOKEN"):
        setup_of("vllm serve org/model")
    assert setup_of("HF_TOKEN=hf_secret vllm serve org/model").checkpoint == 1000


def test_a_container_is_planned_with_the_hosts_settings(hub, monkeypatch):
    hub.token = "hf_secret"
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert setup_of("docker run vllm/vllm-openai org/model").checkpoint == 1000


def test_offline_mode_asks_nothing(hub, tmp_path):
    with pytest.raises(InputError, match="offline"):
        setup_of("HF_HUB_OFFLINE=1 vllm serve org/model")
    write_cached(tmp_path / "cache", model_files({}))
    assert setup_of("HF_HUB_OFFLINE=1 vllm serve org/model") == Setup(0, configs.SMOLLM2_135M)
    assert hub.requests == []


def test_local_files_come_first(hub, tmp_path):
    write_cached(tmp_path / "cache", model_files())
    write(tmp_path / "folder", model_files({}))
    assert [setup_of(f"vllm serve {model}").checkpoint for model in ("org/model", "folder")] == [1000, None]
    assert hub.requests == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vllm serve org/typo", "no such model"),
        ("vllm serve ./missing", "cannot read missing"),
        ("docker run vllm/vllm-openai /unmounted", "cannot tell where /unmounted is"),
        ("vllm serve", "names no model"),
    ],
)
def test_no_config_is_one_clear_line(hub, text, message):
    with pytest.raises(InputError, match=message):
        setup_of(text)


def test_an_unreachable_hub_is_one_clear_line(hub):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot be reached"):
            setup_of(f"HF_ENDPOINT=http://127.0.0.1:{deaf.getsockname()[1]} vllm serve org/model")
