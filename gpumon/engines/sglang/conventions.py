"""How SGLang starts a log line, which of its settings are secret, and which variables bear on its memory."""

from gpumon.decode.conventions import LEVEL, PLACE, TIME, Conventions

CONVENTIONS = Conventions(
    program="sglang",
    header=(
        rf"\[(?P<stamp>\d{{4}}-\d\d-\d\d {TIME}|{TIME}(?= [DT]P\d))"  # early releases left out the date
        r"(?P<rank>(?: (?!PID)[A-Z][A-Z_]*\d{1,10})*)"
        rf"(?: PID(?P<pid>\d{{1,10}}))?\] ?(?:{LEVEL}(?:: +| {PLACE}: ))?"
    ),
    quotations=r"(?:Receive(?: OpenAI)?|Finish): obj=",
    secret_flags={
        "--api-key": "--api-",
        "--admin-api-key": "--adm",
        "--ssl-keyfile-password": "--ssl-keyfile-",
        "--hicache-storage-backend-extra-config": "--hicache-storage-backend-e",
    },
    lists_of_secrets=(),
    secret_settings=r"(?:storage_backend_extra|external_linker)_config",
    variables=(
        r"SGLANG_(?:ENABLE_(?:EMBED_REPLICATION|POST_CAPTURE_KV_SIZING|SPEC_V2|TP_MEMORY_INBALANCE_CHECK)"
        r"|ALLOW_OVERWRITE_LONGER_CONTEXT_LEN|USE_CPU_ENGINE|FLASHINFER_WORKSPACE_SIZE|MM_FEATURE_CACHE_MB"
        r"|SYMM_MEM_PREALLOC_GB_SIZE|VLM_CACHE_SIZE_MB|AITER_HONOR_EXPLICIT_MEM_FRACTION)"
    ),
)
