"""Reads the flags that both engines' cache arithmetic needs."""

from collections.abc import Mapping

from gpumon.schema import Value

Flags = Mapping[str, Value]

_ELEMENT_BYTES = {
    **dict.fromkeys(("float32", "float"), 4),
    **dict.fromkeys(("bfloat16", "bf16", "float16", "half"), 2),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc", "float8_e4m3fn", "float8_e5m2"), 1),
}


def amount(flags: Flags, flag: str) -> float:
    """A flag that measures something; 0 where it is absent or no positive number."""
    value = flags.get(flag)
    return max(value, 0) if isinstance(value, int | float) else 0


def element_bytes(dtype: Value) -> int | None:
    """None for "auto", and for types that are not a whole number of bytes."""
    return _ELEMENT_BYTES.get(str(dtype).removeprefix("torch."))


def model_bytes(flags: Flags) -> int:
    """An element of weights or activations. Both engines run a 32-bit checkpoint in 16 bits by default."""
    return element_bytes(flags.get("--dtype")) or 2
