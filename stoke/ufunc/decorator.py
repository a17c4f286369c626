"""The decorator, and what it returns."""

import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.features import host_features
from stoke.options import Options
from stoke.read.python.definitions import Definition
from stoke.read.python.kernel import Kernel
from stoke.read.python.numbers import Number, Refusal
from stoke.read.python.promotion import Forbid
from stoke.result import Result
from stoke.ufunc.build import ArrayLoop, build
from stoke.ufunc.native import can_run, ufunc_of

_REPEATS = 16
_ARRAYS = frozenset({np.ndarray})
_SEQUENCES = (list, tuple, range)
_UFUNC_ATTRIBUTES = frozenset(name for name in dir(np.ufunc) if not name.startswith("_"))


def superoptimize(sig: str, **options: Any) -> Callable[[Callable[..., Any]], "Superoptimized"]:
    """Makes a ufunc of a function of fixed-width integers. The keywords are those of `Options`.

    The search happens as the function is defined, unless its outcome is cached. Raises
    `InputError`, with the line, for what cannot be lowered. See docs/python.md.
    """
    if not isinstance(sig, str):
        raise InputError('superoptimize needs a signature, as in @superoptimize("u32(u32,u32)")')
    if options.get("live_out") is not None:
        raise InputError("superoptimize takes no live_out: the result is what the signature says")
    checked = Options(sig=str(Signature.parse(sig)), **options)
    return lambda function: Superoptimized(function, checked)


class Superoptimized:
    """Is called as its `ufunc` is, and has that one's methods. Python ints need no cast."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not isinstance(function, FunctionType):
            raise InputError(f"superoptimize takes a plain function, not {function!r}")
        try:
            definition = Definition.of(function)
        except Refusal as refusal:
            place = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
            raise UnsupportedError(f"{place}: {function.__name__}: {refusal}") from None
        functools.update_wrapper(self, function)
        self.py_func = function
        self._kernel = kernel = Kernel.lower(
            definition, Signature.parse(options.sig or ""), function
        )
        self._dtypes = kernel.dtypes
        self._build = build(kernel, definition.file, options)
        self._ufunc = None
        if can_run(self.loops[0].needs):
            self._ufunc = ufunc_of(self.loops[0].image, kernel, self.__doc__ or "")
            self._check()

    @property
    def ufunc(self) -> np.ufunc:
        if self._ufunc is None:
            needs = ", ".join(["Linux on x86-64", *sorted(self.loops[0].needs - host_features())])
            cause = f"cannot run here, as its code needs {needs}"
            raise UnsupportedError(f"{self._kernel.place}: {self._kernel.name} {cause}")
        return self._ufunc

    @property
    def result(self) -> Result:
        """What the search found, which may have been in an earlier run."""
        return self._build.result

    @property
    def loops(self) -> tuple[ArrayLoop, ...]:
        """The ways through an array that competed. The first is the one in use."""
        return self._build.loops

    @property
    def asm(self) -> str:
        assert self.result.rewrite
        return self.result.rewrite.asm

    @property
    def report(self) -> str:
        """What `stoke optimize` would print, and which loop was chosen."""
        from stoke.report.terminal import result_text

        chosen, *others = self.loops
        lines = ["", f"loop        {chosen}", *(f"not chosen  {each}" for each in others)]
        return "\n".join([result_text(self.result), *lines, ""])

    def __call__(self, *operands: Any, **keywords: Any) -> Any:
        if not keywords and self._ufunc and _ARRAYS.issuperset(map(type, operands)):
            return self._ufunc(*operands)  # the rest takes as long as 10,000 elements
        if "casting" in keywords and keywords.keys().isdisjoint(("dtype", "signature")):
            keywords["signature"] = tuple(self._dtypes)  # else NumPy casts inputs only safely
        typed = map(_typed, operands, self._dtypes[:-1])
        return self.ufunc(*typed, *operands[len(self._dtypes) - 1 :], **keywords)

    def __getattr__(self, name: str) -> Any:
        if name not in _UFUNC_ATTRIBUTES:
            raise AttributeError(f"a superoptimized function has no attribute {name!r}")
        return getattr(self.ufunc, name)

    def __reduce__(self) -> str:
        """It is pickled by name, as a function is."""
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<superoptimized {self.__name__}: {self._kernel.signature}>"

    def inline(self, arguments: Sequence[Number], forbid: Forbid) -> Number:
        """For the lowering of a function that calls this one."""
        return self._kernel.inline(arguments, forbid)

    def _check(self) -> None:
        """The cases are repeated, so that each meets the vector body too."""
        results = self.ufunc(*(np.tile(column, _REPEATS) for column in self._kernel.columns))
        for row in set(map(tuple, results.reshape(_REPEATS, -1).tolist())):
            self._kernel.check(row)


def _typed(operand: Any, dtype: np.dtype[Any]) -> Any:
    """Python ints take the argument's type, and must fit it, as beside any NumPy scalar."""
    if isinstance(operand, int):
        return dtype.type(operand)
    if isinstance(operand, _SEQUENCES):
        items = np.array(operand, dtype=object)
        return np.array(list(map(operator.index, items.flat)), dtype).reshape(items.shape)
    return operand
