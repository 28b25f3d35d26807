"""Shows where vLLM and SGLang put GPU memory, and which flags to change."""

__version__ = "0.1.0"
