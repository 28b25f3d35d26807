"""Shows where vLLM and SGLang put GPU memory, and which flags to change.

The names in `__all__` are the Python API. Everything else is private, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gpumon.decode.conventions import provide
from gpumon.errors import InputError
from gpumon.version import __version__ as __version__

if TYPE_CHECKING:
    from gpumon.api import explain
    from gpumon.schema import Report

__all__ = ["InputError", "Report", "explain"]

provide(lambda: import_module("gpumon.engines.registry").conventions())

if not TYPE_CHECKING:  # else a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        """Imports on first use, so that `import gpumon` costs nothing."""
        if name not in __all__:
            raise AttributeError(f"module 'gpumon' has no attribute {name!r}")
        from gpumon import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
