"""Random C functions, each with its types, its data, and a caller that hashes all it does."""

import random
from dataclasses import dataclass

PRELUDE = """typedef unsigned long word;
extern word next(void);
extern void record(word), record_real(double);
extern word helper(word);
#define COPY(x) ({ __typeof__(x) copy = x; __asm__("" : "+r"(copy)); copy; })
"""
INTEGERS = ["unsigned char", "signed char", "short", "int", "unsigned", "long", "word", "_Bool"]
REALS = ["float", "double"]
ROUNDS = 40

# Longer than they need be. No compiler sees through `COPY`, which leaves no trace in the code.
SUMS = [
    "(COPY({0}) & {1}) + ({0} | {1})",
    "(COPY({0}) ^ {1}) + 2 * ({0} & {1})",
    "(COPY({0}) | {1}) - ({0} & {1})",
    "(COPY({0}) & ~{1}) + ({0} & {1})",
    "COPY({0} + {1}) - {0}",
    "COPY({0} ^ {1}) ^ {0} ^ 5",
    "{0} < {1} ? {0} : {1}",
    "{0} * 9 - {1}",
    "{0} >> 3 ^ {1}",
]
PRODUCTS = ["{0} + {1}", "{0} * {1}", "{0} - {1}", "{0} * 1.5f", "-{0}", "{0}"]


@dataclass(frozen=True)
class CType:
    """Each part is how to reach a scalar in a value `{}`, and that scalar's type."""

    kind: str
    name: str
    parts: tuple[tuple[str, str], ...]
    definition: str = ""


@dataclass(frozen=True)
class Use:
    """Something outside the function. `@` is the unit's number, and `x` a `word`."""

    data: str
    code: str
    check: str = ""


TABLES = "{0} int a@[4] = {{1, 2, 3, @}}, b@[4] = {{5, @, 7, 8}}, c@[4] = {{@, 10, 11, 12}};"
TABLES += "\nconst int *all@(int i) {{ return i == 0 ? a@ : i == 1 ? b@ : c@; }}"
OPAQUE = '__asm__("" : "+r"(p));'
# With its weight. Most functions in real code touch nothing but their arguments.
USES = {
    "nothing": (30, Use("", "")),
    "static table": (5, Use(TABLES.format("static const"), "x += b@[x & 3];")),
    "global table": (4, Use(TABLES.format("const"), "x += b@[x & 3];")),
    "past a table": (
        4,
        Use(TABLES.format("static const"), f"const int *p = b@ + 4; {OPAQUE} x += p[~(x % 3)];"),
    ),
    "before a table": (
        3,
        Use(TABLES.format("const"), f"const int *p = b@ - 4; {OPAQUE} x += p[4 + x % 3];"),
    ),
    "address of a table": (
        1,
        Use(
            TABLES.format("static const") + "\nconst int *end@;",
            "end@ = b@ + 4;",
            "record(end@ - all@(1));",
        ),
    ),
    "string": (2, Use("", 'x += "0123456789abcdef"[x & 15];')),
    "global variable": (5, Use("word total@ = 7;", "x += total@; total@ = x;", "record(total@);")),
    "hidden variable": (
        1,
        Use('__attribute__((visibility("hidden"))) int seen@;', "seen@++;", "record(seen@);"),
    ),
    "static variable": (1, Use("static word state@;", "state@ += x;", "record(state@);")),
    "global array": (2, Use("int left@[8], bins@[8];", "bins@[x & 7]++;", "record(bins@[3]);")),
    "thread-local": (2, Use("__thread word own@;", "own@ += x;", "record(own@);")),
    "weak reference": (1, Use("extern int absent@ __attribute__((weak));", "x += !&absent@;")),
    "call": (2, Use("", "x = helper(x) + x;")),
    "loop": (2, Use("", "for (int i = 0; i < 3; i++) x += x >> 5;")),
    "switch": (
        1,
        Use(
            "",
            "switch (x & 7) { case 0: x *= 3; break; case 1: x ^= 77; break; case 2: x >>= 2; "
            "break; case 3: x = ~x; break; case 4: x += 9; break; case 5: x <<= 4; }",
        ),
    ),
}
LINKAGES = {
    "global": (6, ""),
    "static": (2, "static"),
    "weak": (1, "__attribute__((weak))"),
    "hidden": (1, '__attribute__((visibility("hidden")))'),
    "protected": (1, '__attribute__((visibility("protected")))'),
}
CONVENTIONS = {"sysv_abi": 12, "ms_abi": 3}
CLANG_CONVENTIONS = {"preserve_most": 1, "regcall": 1}


@dataclass(frozen=True)
class Unit:
    """The function is `f` with the number, and its caller `test` with the number."""

    number: int
    traits: tuple[str, ...]
    before: str
    declaration: str
    definition: str
    after: str

    @property
    def name(self):
        return f"f{self.number}"

    def text(self, function=None):
        """With `function` in the place of the definition."""
        return "\n".join([self.before, function or self.definition, self.after, ""])


def random_unit(number, rng: random.Random, *, is_clang):
    result = _random_type(f"R{number}", rng)
    others = [_random_type(f"T{number}_{i}", rng) for i in range(rng.choice([1, 1, 2, 2, 3, 4]))]
    parameters = [result if rng.random() < 0.4 else each for each in others]
    parameters += [_scalar("long")] * 6 * (rng.random() < 0.05)  # so that some are on the stack
    use_name, linkage_name = _weighted(USES, rng), _weighted(LINKAGES, rng)
    conventions = CONVENTIONS | (CLANG_CONVENTIONS if is_clang else {})
    (convention,) = rng.choices(list(conventions), conventions.values())
    if (use_name, convention, is_clang) == ("thread-local", "ms_abi", False):
        convention = "sysv_abi"  # gcc 12 miscompiles it: it keeps rdi across `__tls_get_addr`
    use, linkage = USES[use_name][1], LINKAGES[linkage_name][1]

    listed = ", ".join(f"{each.name} p{i}" for i, each in enumerate(parameters))
    attribute = "" if convention == "sysv_abi" else f"__attribute__(({convention})) "
    prototype = f"{attribute}{result.name} f@({listed})"
    body = _body(result, parameters, use, rng)
    types = dict.fromkeys(each.definition for each in (result, *parameters))
    texts = (
        "\n".join([*types, use.data]),
        f"{prototype};",
        f"{linkage} __attribute__((noinline)) {prototype} {{\n{body}\n}}",
        _caller(result, parameters, use),
    )
    kinds = dict.fromkeys(each.kind for each in (result, *parameters))
    traits = (*kinds, use_name, linkage_name, convention)
    return Unit(number, traits, *(each.replace("@", str(number)) for each in texts))


def _weighted(table, rng):
    return rng.choices(list(table), [weight for weight, _ in table.values()])[0]


def _scalar(name):
    return CType("bool" if name == "_Bool" else "scalar", name, (("{}", name),))


def _random_type(name, rng):
    kinds = {"scalar": 10, "__int128": 1, "complex": 1, "vector": 2, "struct": 4, "union": 1}
    (kind,) = rng.choices(list(kinds), kinds.values())
    scalar = rng.choice(INTEGERS + REALS)
    if kind == "scalar":
        return _scalar(scalar)
    if kind == "__int128":
        return CType(kind, "unsigned __int128", (("{}", "unsigned __int128"),))
    if kind == "complex":
        real = rng.choice(REALS)
        return CType(kind, f"_Complex {real}", (("__real__ {}", real), ("__imag__ {}", real)))
    if kind == "vector":
        lane, size = rng.choice([("unsigned", 4), ("word", 8), ("float", 4), ("double", 8)])
        width = rng.choice([each for each in (8, 16, 16, 16, 32, 64) if each > size])
        definition = f"typedef {lane} {name} __attribute__((vector_size({width})));"
        return CType(
            kind, name, tuple((f"{{}}[{i}]", lane) for i in range(width // size)), definition
        )
    members = [_random_member(f"m{i}", rng) for i in range(rng.randint(1, 3))]
    packed = "__attribute__((packed)) " * (rng.random() < 0.1)
    definition = f"typedef {kind} {packed}{{ {' '.join(text for text, _ in members)} }} {name};"
    used = members if kind == "struct" else members[:1]
    return CType(kind, name, tuple(part for _, parts in used for part in parts), definition)


def _random_member(name, rng):
    scalar = rng.choice(INTEGERS + REALS * 2)
    match rng.randrange(8):
        case 0:
            return f"{scalar} {name}[2];", [(f"{{}}.{name}[{i}]", scalar) for i in range(2)]
        case 1:
            return f"unsigned {name} : 11;", [(f"{{}}.{name}", "unsigned")]
        case 2:
            return f"struct {{ {scalar} in; }} {name};", [(f"{{}}.{name}.in", scalar)]
    return f"{scalar} {name};", [(f"{{}}.{name}", scalar)]


def _parts(c_type, value):
    return [(path.format(value), scalar) for path, scalar in c_type.parts]


def _body(result, parameters, use, rng):
    inputs = [part for i, each in enumerate(parameters) for part in _parts(each, f"p{i}")]
    used = set()

    def operand(wanted):
        value, scalar = rng.choice(inputs)
        used.add(value)
        through = "(long)" if scalar in REALS and wanted not in REALS else ""
        through = "(short)" if wanted in REALS and scalar not in REALS else through
        return f"(({wanted}){through}{value})"

    def value_for(scalar):
        if scalar in REALS:
            return rng.choice(PRODUCTS).format(operand(scalar), operand(scalar))
        wide = scalar if "128" in scalar else "word" if scalar in ("long", "word") else "unsigned"
        return rng.choice(SUMS).format(operand(wide), operand(wide))

    lines = [f"word x = {value_for('word')}; {use.code}"] if use.code else []
    lines.append(f"{result.name} r;")
    alike = [f"p{i}" for i, each in enumerate(parameters) if each is result]
    if alike and result.kind in ("vector", "complex"):
        lines.append(f"r = {alike[0]} + {alike[-1]};")
    else:
        lines += [f"{part} = {value_for(scalar)};" for part, scalar in _parts(result, "r")]
    part, scalar = _parts(result, "r")[0]
    extra = ["x"] if use.code else []
    for i, each in enumerate(parameters):  # a few stay unused, which a compiler may then drop
        if used.isdisjoint(dict(_parts(each, f"p{i}"))) and rng.random() < 0.9:
            extra.append(f"(long){_parts(each, f'p{i}')[-1][0]}")
    lines += [f"{part} += (short){x};" if scalar in REALS else f"{part} ^= {x};" for x in extra]
    return "\n".join(f"    {line}" for line in [*lines, "return r;"])


def _caller(result, parameters, use):
    """It keeps values of its own across the call, in whatever registers its compiler trusts."""
    lines = ["word u = next(), v = next(); double w = (short)next();"]
    for i, each in enumerate(parameters):
        lines.append(f"{each.name} p{i}; __builtin_memset(&p{i}, 0, sizeof p{i});")
        lines += [f"{part} = {_random_value(scalar)};" for part, scalar in _parts(each, f"p{i}")]
    lines.append('__asm__ volatile("" : "+r"(u), "+r"(v), "+x"(w));')
    lines.append(f"{result.name} r = f@({', '.join(f'p{i}' for i in range(len(parameters)))});")
    lines.append('__asm__ volatile("" : "+r"(u), "+r"(v), "+x"(w) : : "memory");')
    lines.append("record(u ^ v * 3 ^ (long)w);")
    for part, scalar in _parts(result, "r"):
        lines.append(f"record_real({part});" if scalar in REALS else f"record({part});")
        lines += [f"record({part} >> 64);"] if "128" in scalar else []
    body = "\n".join(f"    {line}" for line in [*lines, use.check])
    return f"void test@(void) {{ for (int n = 0; n < {ROUNDS}; n++) {{\n{body}\n}} }}"


def _random_value(scalar):
    if scalar in REALS:
        return "(short)next() / 8.0"
    if "128" in scalar:
        return "({ unsigned __int128 high = next(); high << 64 | next(); })"
    return "next() & 256" if scalar == "_Bool" else "next()"
