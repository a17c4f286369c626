"""Python functions as sources of targets: what LLVM makes of them, checked against Python."""

import random
from dataclasses import replace

from stoke.isa.code.abi import ABIS, Abi
from stoke.isa.code.contract import MemoryModel
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.features import features_of
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import STACK
from stoke.isa.machine.state import State
from stoke.read.elf.file import Elf
from stoke.read.elf.names import choose
from stoke.read.elf.source import ElfSource
from stoke.read.evidence.findings import Evidence
from stoke.read.function import Function
from stoke.read.options import ReadOptions
from stoke.read.python.definitions import Definition
from stoke.read.python.kernel import Inputs, Kernel
from stoke.read.python.llvm import object_code, switches
from stoke.read.python.script import Decorated, PythonFile
from stoke.read.python.values import Unknown
from stoke.read.target import Source, Target


class KernelSource(Source):
    def __init__(self, kernel: Kernel, file: str, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._kernel, self._abi = kernel, ABIS[options.abi or "sysv"]

    @property
    def names(self) -> list[str]:
        return [self._kernel.name]

    @property
    def memory(self) -> MemoryModel:
        return MemoryModel.ORDINARY

    def function(self, name: str | None = None) -> Function:
        features = switches(features_of(self.options.march or "x86-64"), has_vectors=False)
        image = object_code(self._kernel.ir_text(self._abi.name), features)
        function = ElfSource(Elf(image, self.file), self.options).function()
        return replace(function, read_lines=lambda: {function.address: self._kernel.place})

    def _gather(self, function: Function) -> Evidence:
        return Evidence(self._kernel.signature, has_red_zone=True, has_vectors=True)

    def target(self, name: str | None = None) -> Target:
        target, kernel = super().target(name), self._kernel
        states = (_entry_state(kernel, self._abi, case) for case in kernel.cases)
        kernel.check(_result(target.program, self._abi, each) for each in states)
        return replace(target, march=self.options.march)


class ScriptSource(Source):
    """The decorated functions of a file. With a signature, any other can be chosen by name."""

    def __init__(self, text: str, file: str, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._script = PythonFile(text, file)

    @property
    def names(self) -> list[str]:
        return list(self._script.decorated or dict.fromkeys(self._script.defined))

    def function(self, name: str | None = None) -> Function:
        return self._source_of(name).function()

    def target(self, name: str | None = None) -> Target:
        return self._source_of(name).target()

    def _source_of(self, name: str | None) -> KernelSource:
        if name not in self._script.defined:
            name = choose(name, self.names, self.file)
        assert name
        signature = Signature.parse(self.options.sig) if self.options.sig else None
        match self._script.decorated.get(name) or self._script.lookup(name):
            case InputError() as error:
                raise error
            case Decorated(kernel=kernel) if signature not in (None, kernel.signature):
                cause = f"the decorator says {kernel.signature}, but --sig says {signature}"
                raise InputError(f"{kernel.place}: {cause}")
            case Decorated(kernel=kernel, march=march):
                options = replace(self.options, march=self.options.march or march)
                return KernelSource(kernel, self.file, options)
            case Definition() as definition if signature:
                kernel = Kernel.lower(definition, signature, definition)
                return KernelSource(kernel, self.file, self.options)
            case Definition(place=place):
                advice = "decorate it with stoke.superoptimize, or give --sig 'u32(u32)'"
                raise InputError(f"{place}: {name} has no signature: {advice}")
            case Unknown(reason=reason):
                raise UnsupportedError(f"{self.file}: {name} {reason}")
        raise InputError(f"{self.file}: {name} is no longer a function at the end of the file")


def _entry_state(kernel: Kernel, abi: Abi, case: Inputs) -> State:
    """With noise above each narrow argument."""
    rng, rsp = random.Random(hash(case)), STACK.start + len(STACK) // 2 + 8
    state = State({"rsp": rsp})
    for argument, bits in zip(abi.arguments(kernel.signature), case, strict=True):
        word = (rng.getrandbits(64) << argument.width | bits) % 2**64
        if isinstance(argument.place, str):
            state.registers[argument.place] = word
        else:
            state.memory |= enumerate(word.to_bytes(8, "little"), rsp + argument.place)
    return state


def _result(program: Program, abi: Abi, state: State) -> int | None:
    outcome = interpret(program, state, red_zone=abi.red_zone)
    return None if outcome.faulted else outcome.registers["rax"]
