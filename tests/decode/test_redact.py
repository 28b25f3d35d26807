import pytest

from gpumon.decode.redact import allowed_env, redact_argv, redact_line, redact_mapping
from tests.decode.samples import framed

HF = "hf_" + "aB3" * 11


@pytest.mark.parametrize(
    "form",
    [
        "Namespace(api_key='§', port=1)",
        "ServerArgs(admin_api_key='§', ssl_keyfile_password=\"§\", tp_size=2)",
        "{'hf_token': '§', 'watermark_key_b': '§', 'port': 1}",
        '{"secretAccessKey": "§", "region": "eu"}',
        r'"{\"api_key\": \"§\", \"port\": 1}"',
        r"{\u0022api_key\u0022:\u0022§\u0022,\u0022port\u0022:1}",
        "vllm serve m --api-key § --port 1",
        "vllm serve m --api-key § § '§' --port 1",
        "vllm serve m --api_key=§ --hf-tok § other",
        "vllm serve m --api-k § --port 1",
        "['vllm', '--api-key', '§', '§', '--port', '1']",
        "docker run -e HF_TOKEN=§ -eVLLM_API_KEY=§ --env=AWS_SECRET_ACCESS_KEY=§ image",
        "+ export HUGGING_FACE_HUB_TOKEN=§",
        "bash -c 'WANDB_KEY=§ PGPASSWORD=\"§\" vllm serve m --api-key §' && echo done",
        "+ train --use_wandb § --wandb-key § --logger.wandb.key § --wandb_project p",
        "Namespace(use_wandb='§', seed=1)",
        "api-key: §",
        "Cloning https://§@example.org/m?sig=§&v=1",
        "headers={'Authorization': '§'}",
        "curl -H 'X-Other: Bearer §' localhost",
        'os.environ["HF_TOKEN"] = "§"',
        "os.environ.setdefault('VLLM_API_KEY', '§')",
        '["serve","--api-key","§","§","--port","1"]',
        '[{"name":"VLLM_API_KEY","value":"§"},{"name":"PORT","value":"1"}]',
        '{"name": "VLLM_API_KEY", "type": "PLAINTEXT", "value": "§"}',
        '"{""api_key"": ""§"", ""port"": 1}"',
        "HF_TOKEN -> §",
        "{'value': '§', 'name': 'HF_TOKEN'}",
        r"{\"Name\": \"HF_TOKEN\", \"Value\": \"§\"}",
        "env:\n  - name: HF_TOKEN\n    value: §\n  - name: PORT\n    value: 1",
        "HF_TOKEN_READ=§ API_KEY_PROD=§ HF_TOKEN2=§ SLACK_TOKEN_OLD=§ SECRET_KEY_BASE=§ serve",
        "api_key   =   §",
        'api_key: str = "§"',
        "HF_TOKEN := §",
        "'api_key' => '§'",
        "API key: §",
        "Invalid API Key provided: § (check it)",
        "Logging in with access token § as me",
        "the password is § now",
        "ENV HF_TOKEN §",
        "| api_key | § |",
        "<password>§</password>",
        "echo ${HF_TOKEN:-§}",
        "GET /v1?key=§&next=api_key%3D§ HTTP/1.1",
        "curl -s -u me:§ localhost; curl --user 'me:§' localhost",
        "docker login -u me -p § registry && wandb login §",
        "vllm serve m --api-key \\\n    § \\\n    § \\\n    --port 1",
        "sh -c 'serve --api-key '\"'\"'§'\"'\"' --port 1'",
    ],
)
def test_only_the_secret_is_replaced(form):
    redacted = form.replace("§", "<redacted>")
    assert redact_line(form.replace("§", "hunter2-X.y")) == redacted
    assert redact_line(redacted) == redacted


@pytest.mark.parametrize(
    "line",
    [
        "{'api_key': ['first', 'hunter2'], 'port': 1}",
        "api_key='a\\'b, hunter2', port=1",
        'hicache_storage_backend_extra_config=\'{"x": "hunter2"}\', port=1',
        '--hicache-storage-backend-extra-config \'{"x": "hunter2"}\' --port 1',
        "redis://user:p@ss-hunter2@host:1",
        "Authorization: Basic hunter2== 1",
        "password=a,hunter2 1",
        "token: hunter2abc 1",
        "1 api_key='cut short hunter2",
        f"1 Logged in with {HF}",
        "Authorization: ApiKey hunter2 1",
        "Cookie: theme=dark; session=hunter2 1",
        "api_key=SecretStr('hunter2'), port=1",
        "HF_TOKEN=$'hunter2' 1",
        "1 cloning with github_pat_11AAAAAAA0_hunter2hunter2",
        "1 glpat-hunter2hunter2hunter2 eyJhbGciOiJI.hunter2hunter2.hunter2",
    ],
)
def test_no_part_of_a_secret_is_left(line):
    redacted = redact_line(line)
    assert "hunter2" not in redacted and HF not in redacted and "1" in redacted


@pytest.mark.parametrize(
    "line",
    [
        "max_num_batched_tokens=8192, tokenizer='org/m', max_total_tokens=None, max_prompt_adapter_token=0",
        "Decode batch, #running-req: 2, #token: 167777, token usage: 0.81, #new-token: 5, #full token: 7",
        "api_key=None, hf_token=True, ssl_keyfile='/k.pem', eos_token='</s>', hf_overrides={}, kv_cache_key=3",
        "vllm serve m --max-num-batched-tokens 8 --tokenizer t --hf-config-path p --api-server-count 2 --ssl-keyfile k",
        "vllm serve m --hf-token --port 1 -e HF_TOKEN=$HF_TOKEN",
        "get_hf_file_metadata(url, token=token)",
        "Unexpected token: end of input, as the bearer of bad news says at http://host:1/a@b",
        "Maximum concurrency for 8,192 tokens per request: 1.5x; bytes_per_token=4096",
        "HF_TOKEN_PATH=/t HF_TOKEN= PORT=1 API_KEY_FILE=k SGLANG_INIT_NEW_TOKEN_RATIO=0.7 MAX_TOKENS = 5",
        "{'max_tokens': 16, 'stop_token_ids': [2], 'max_new_tokens': 4}, [{'name': 'MAX_TOKENS', 'value': '9'}]",
        "passing on ['HF_TOKEN', 'HF_HOME']; set HF_TOKEN to enable higher rate limits; the API key is missing",
        "docker run -u 1000:1000 -p 8000:8000 image; mkdir -p out; if token == eos: pass",
    ],
)
def test_figures_and_names_are_left_alone(line):
    assert redact_line(line) == line


@pytest.mark.parametrize(
    "form",
    [
        ["vllm", "serve", "m", "--api-key", "§", "§", "-tp", "2"],
        ["proxy", "--auth", "§", "--author", "me"],
        ["sglang", "serve", "--admin-api", "§", "model", "--api_key=§"],
        ["HF_TOKEN=§", "docker", "run", "-e", "HF_TOKEN=§", "-e", "HF_TOKEN", "image", "--hf-token", "--port", "1"],
    ],
)
def test_arguments(form):
    argv = [word.replace("§", "two 'odd' words,)") for word in form]
    assert redact_argv(argv) == tuple(word.replace("§", "<redacted>") for word in form)


@pytest.mark.parametrize("script", ["HF_TOKEN=§ vllm serve m --api-key §", "cd /app && serve --api-key=§ --port 1"])
def test_a_script_keeps_its_command(script):
    assert redact_argv(["bash", "-c", script.replace("§", "hunter2")])[2] == script.replace("§", "<redacted>")


def test_a_trainers_tracker_takes_a_key_or_a_switch():
    assert redact_argv(["train", "--use_wandb", "0a1b2c", "x=1"]) == ("train", "--use_wandb", "<redacted>", "x=1")
    switches = ("train", "--use_wandb", "True", "use_wandb=false", "--use-wandb", "--wandb-project", "p")
    assert redact_argv(switches) == switches


def test_an_option_may_be_secret_because_of_its_program():
    assert redact_argv(["curl", "-s", "-u", "me:hunter2", "host"]) == ("curl", "-s", "-u", "me:<redacted>", "host")
    assert redact_argv(["docker", "run", "-u", "1:1", "image"]) == ("docker", "run", "-u", "1:1", "image")


@pytest.mark.parametrize(
    "form",
    [
        "+ serve --api-key \\\n    § \\\n    --port 1",
        "a-1  |   - name: HF_TOKEN\na-1  |     value: §\na-1  |   - name: PORT\na-1  |     value: 1",
        '"name": "HF_TOKEN",\n"value": "§"',
        '  "--api-key",\n  "§",\n  "--port"',
        "args:\n- --api-key\n- §\n- --port",
        "Set your HF_TOKEN\nLoading shard1 now",
    ],
)
def test_a_secret_may_stand_on_the_line_after_its_name(form):
    lines = framed(form.replace("§", "hunter2").encode())
    assert "\n".join(line.text for line in lines) == form.replace("§", "<redacted>")


def test_a_mapping_is_redacted_at_every_depth():
    mapping = {"api-key": ["a", "b"], "hf_token": True, "kv": {"password": 1234, "urls": ["s3://a:b@c"]}, "tp": 2}
    assert redact_mapping(mapping) == {
        "api-key": "<redacted>",
        "hf_token": True,
        "kv": {"password": "<redacted>", "urls": ["s3://<redacted>@c"]},
        "tp": 2,
    }


def test_only_variables_that_bear_on_memory_are_kept():
    kept = {"CUDA_VISIBLE_DEVICES": "1", "PYTORCH_ALLOC_CONF": "expandable_segments:True", "VLLM_USE_V1": "0"}
    assert allowed_env({**kept, "VLLM_API_KEY": "k", "SGLANG_HOST_IP": "10.0.0.1", "HOME": "/home/me"}) == kept
