"""vLLM's command line, as FlexibleArgumentParser and EngineArgs read it in 0.6 to 0.35."""

from gpumon.command.syntax import Syntax, flag_table

SYNTAX = Syntax(
    engine="vllm",
    subcommands=(("serve",), ("run-batch",), ("bench", "latency"), ("bench", "throughput")),
    main_module="vllm.entrypoints.cli.main",
    modules=(
        "vllm.entrypoints.openai.api_server",
        "vllm.entrypoints.openai.run_batch",
        "vllm.entrypoints.api_server",
        "dynamo.vllm",
    ),
    serving_image="vllm-openai",
    python_class="LLM",
    model_flag="--model",
    flags=flag_table(
        switch="""
            --async-scheduling --disable-hybrid-kv-cache-manager --disable-log-stats --disable-sliding-window
            --enable-chunked-prefill --enable-expert-parallel --enable-extensible-kv-cache --enable-lora
            --enable-prefix-caching --enable-sleep-mode --enforce-eager --headless --language-model-only
            --skip-mm-profiling --trust-remote-code -O0 -O1 -O2 -O3
        """,
        integer="""
            --block-size --data-parallel-size --decode-context-parallel-size --encoder-cache-size
            --max-cudagraph-capture-size --max-lora-rank --max-loras --max-num-seqs --nnodes --num-gpu-blocks-override
            --offload-group-size --offload-num-in-group --offload-prefetch-step --pipeline-parallel-size --port
            --spec-tokens --tensor-parallel-size
        """,
        amount="--kv-cache-memory-bytes --max-model-len --max-num-batched-tokens",
        number="--cpu-offload-gb --gpu-memory-utilization --kv-offloading-size --mm-processor-cache-gb --swap-space",
        text="""
            --config --convert --device --distributed-executor-backend --download-dir --dtype --hf-config-path --host
            --kv-cache-dtype --load-format --mamba-cache-dtype --mamba-cache-mode --mamba-ssm-cache-dtype --model
            --offload-backend --performance-mode --quantization --revision --runner --spec-method --spec-model --task
            --tokenizer
        """,
        list="""
            --api-key --cpu-offload-params --cuda-graph-sizes --cudagraph-capture-sizes --lora-modules --offload-params
            --served-model-name
        """,
        json="""
            --compilation-config --hf-overrides --kv-transfer-config --limit-mm-per-prompt --mm-processor-kwargs
            --speculative-config
        """,
    ),
    aliases={
        "--device-memory-utilization": "--gpu-memory-utilization",
        "-cc": "--compilation-config",
        "-dcp": "--decode-context-parallel-size",
        "-dp": "--data-parallel-size",
        "-ep": "--enable-expert-parallel",
        "-n": "--nnodes",
        "-pp": "--pipeline-parallel-size",
        "-q": "--quantization",
        "-sc": "--speculative-config",
        "-tp": "--tensor-parallel-size",
    },
    suffixes={"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40},
    shorthands={
        "--spec-method": "--speculative-config.method",
        "--spec-model": "--speculative-config.model",
        "--spec-tokens": "--speculative-config.num_speculative_tokens",
    },
    optional=("--kv-transfer-config", "--num-gpu-blocks-override", "--quantization", "--speculative-config"),
    flexible=True,
)
