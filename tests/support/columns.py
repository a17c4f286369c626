"""Multi-word arithmetic as assembly, with its columns added up in a random order."""

import random
from collections import defaultdict

from support.proofs import program

WORD = 1 << 64


class _Writer:
    """Every value has a stack slot. A column is a list of slots that are still to be added."""

    def __init__(self, rng):
        self.rng, self.lines, self.slots = rng, [], 0
        self.columns = defaultdict(list)

    def saved(self, register):
        self.slots += 1
        self.lines.append(f"mov [rsp + {8 * self.slots}], {register}")
        return f"qword ptr [rsp + {8 * self.slots}]"

    def product(self, column, a, b):
        self.lines += [f"mov rdx, {a}", f"mov rax, {b}"]
        self.lines += self.rng.choice([["mul rdx"], ["mulx rdx, rax, rax"]])
        self.columns[column].append(self.saved("rax"))
        self.columns[column + 1].append(self.saved("rdx"))

    def multiple(self, column, factor, constant):
        if constant.bit_count() == 1 and (shift := constant.bit_length() - 1):
            for at, move in ((column, f"shl rax, {shift}"), (column + 1, f"shr rax, {64 - shift}")):
                self.lines += [f"mov rax, {factor}", move]
                self.columns[at].append(self.saved("rax"))
        elif constant == 1:
            self.columns[column].append(factor)
        elif constant:
            self.product(column, factor, constant)

    def chain(self, column, top):
        """One run of carries from this column up. Nothing carries out of `top`."""
        add = self.rng.choice(["adc", "adcx", "adox"])
        self.lines.append("xor ecx, ecx")
        while True:
            pending = self.columns[column]
            self.rng.shuffle(pending)
            a, b = (pending.pop() if pending else "rcx" for _ in range(2))
            self.lines += [f"mov rax, {a}", f"{add} rax, {b}"]
            pending.append(self.saved("rax"))
            column += 1
            if column > top:
                return
            if len(self.columns[column]) < 2 and self.rng.random() < 0.5:
                self.lines += [f"set{'o' if add == 'adox' else 'c'} al", "movzx eax, al"]
                self.columns[column].append(self.saved("rax"))
                return

    def finish(self, column, top):
        """The word of this column. Some of the work above it is done on the way."""
        while len(self.columns[column]) > 1:
            crowded = [at for at in range(column, top + 1) if len(self.columns[at]) > 1]
            self.chain(self.rng.choice(crowded), top)
        return self.columns[column][0] if self.columns[column] else "0"

    def program(self, results):
        for at, word in enumerate(results):
            self.lines += [f"mov rax, {word}", f"mov [rdi + {8 * at}], rax"]
        frame = 8 * self.slots + 8
        return program("; ".join([f"sub rsp, {frame}", *self.lines, f"add rsp, {frame}", "ret"]))


def montgomery(prime, seed):
    """As `montgomery` in long_kernels.c, for `s = s * in`."""
    count, writer = (prime.bit_length() + 63) // 64, _Writer(random.Random(seed))
    rng, top = writer.rng, 2 * count
    rows_ahead = rng.choice((1, 2, count))
    for row in range(count):
        for i in range(row, min(count, row + rows_ahead)) if row % rows_ahead == 0 else ():
            for j in range(count):
                writer.product(i + j, f"[rdi + {8 * j}]", f"[rsi + {8 * i}]")
        last = min(top, max(at for at, words in writer.columns.items() if words) + 1)
        low = writer.finish(row, last)
        writer.lines += [f"mov rax, {-pow(prime, -1, WORD) % WORD}", f"imul rax, {low}"]
        factor = writer.saved("rax")
        is_merged = prime % WORD == WORD - 1 and rng.random() < 0.5  # then it cancels `low`
        for j in range(count):
            writer.multiple(row + j, factor, (prime + is_merged >> 64 * j) % WORD)
        if not is_merged:
            writer.finish(row, max(last, row + count + 1))
    words = [writer.finish(at, top) for at in range(count, top + 1)]
    less = []
    for j, word in enumerate(words):
        limb = (prime >> 64 * j) % WORD
        subtract = "sbb" if j else "sub"
        writer.lines += [f"mov rax, {word}", f"mov rdx, {limb}", f"{subtract} rax, rdx"]
        less.append(writer.saved("rax"))
    results = []
    for word, lower in zip(words[:count], less, strict=False):
        writer.lines += [f"mov rax, {lower}", f"cmovc rax, {word}"]
        results.append(writer.saved("rax"))
    return writer.program(results)
