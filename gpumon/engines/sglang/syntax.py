"""SGLang's command line, as ServerArgs reads it in 0.4 to 1.0: plain argparse, so prefixes but no underscores."""

from gpumon.command.syntax import Syntax, flag_table

SYNTAX = Syntax(
    engine="sglang",
    subcommands=(("serve",),),
    main_module="sglang.cli.main",
    modules=(
        "sglang.launch_server",
        "sglang.bench_offline_throughput",
        "sglang.bench_one_batch",
        "sglang_router.launch_server",
        "dynamo.sglang",
    ),
    serving_image=None,
    python_class="Engine",
    model_flag="--model-path",
    flags=flag_table(
        switch="""
            --disable-cuda-graph --disable-decode-cuda-graph --disable-fast-image-processor --disable-hybrid-swa-memory
            --disable-overlap-schedule --disable-piecewise-cuda-graph --disable-prefill-cuda-graph --disable-radix-cache
            --enable-dp-attention --enable-hierarchical-cache --enable-lora --enable-memory-saver --enable-metrics
            --enable-multimodal --enable-piecewise-cuda-graph --enable-torch-compile --language-model-only
            --language-only --trust-remote-code
        """,
        integer="""
            --attn-dp-size --base-gpu-id --chunked-prefill-size --cpu-offload-gb --cuda-graph-max-bs
            --cuda-graph-max-bs-decode --cuda-graph-max-bs-prefill --dp-size --ep-size --gpu-id-step --hicache-size
            --kt-num-gpu-experts --max-device-loras --max-lora-rank --max-loras-per-batch --max-mamba-cache-size
            --max-running-requests --nnodes --num-reserved-decode-tokens --offload-group-size --offload-num-in-group
            --page-size
            --piecewise-cuda-graph-max-tokens --port --pp-size --speculative-eagle-topk --speculative-num-draft-tokens
            --speculative-num-steps --tp-size
        """,
        amount="--context-length --max-prefill-tokens --max-total-tokens",
        number="--hicache-ratio --mamba-full-memory-ratio --mem-fraction-static --swa-full-tokens-ratio",
        text="""
            --attention-backend --config --cuda-graph-backend-decode --cuda-graph-backend-prefill --device
            --download-dir --dtype --host --image-processor-backend --kt-weight-path --kv-cache-dtype --load-format
            --mamba-radix-cache-strategy --mamba-scheduler-strategy --mamba-ssm-dtype --mm-attention-backend
            --mm-feature-transport
            --model-path --moe-a2a-backend --moe-runner-backend --quantization --revision --served-model-name
            --speculative-algorithm --speculative-draft-model-path --tokenizer-path
        """,
        list="--cuda-graph-bs --cuda-graph-bs-decode",
        json="--cuda-graph-config --json-model-override-args",
    ),
    aliases={
        "--attention-data-parallel-size": "--attn-dp-size",
        "--data-parallel-size": "--dp-size",
        "--enable-hicache": "--enable-hierarchical-cache",
        "--ep": "--ep-size",
        "--expert-parallel-size": "--ep-size",
        "--model": "--model-path",
        "--pipeline-parallel-size": "--pp-size",
        "--speculative-draft-model": "--speculative-draft-model-path",
        "--tensor-parallel-size": "--tp-size",
    },
    suffixes={"k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40},
    dependents={"--speculative-algorithm": "--speculative-"},
)
