"""A superoptimizer for x86-64. docs/usage.md describes this interface."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoke.api import Code, optimize, optimize_all, verify
    from stoke.isa.errors import InputError, UnsupportedError
    from stoke.options import Options
    from stoke.result import Result, Verification
    from stoke.ufunc.decorator import Superoptimized, superoptimize

__all__ = [
    "Code",
    "InputError",
    "Options",
    "Result",
    "Superoptimized",
    "UnsupportedError",
    "Verification",
    "optimize",
    "optimize_all",
    "superoptimize",
    "verify",
]
__version__ = "0.1.0"

logging.getLogger(__name__).addHandler(logging.NullHandler())  # the library prints nothing

# Every child process imports this package, so its names are loaded on first use.
_HOMES = {
    **dict.fromkeys(("Code", "optimize", "optimize_all", "verify"), "api"),
    **dict.fromkeys(("InputError", "UnsupportedError"), "isa.errors"),
    **dict.fromkeys(("Result", "Verification"), "result"),
    **dict.fromkeys(("Superoptimized", "superoptimize"), "ufunc.decorator"),
    "Options": "options",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'stoke' has no attribute {name!r}")
        return getattr(import_module(f"stoke.{_HOMES[name]}"), name)
