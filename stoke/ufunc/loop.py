"""A ufunc's inner loop around its bodies, as LLVM IR."""

from collections.abc import Sequence

from stoke.ufunc.bodies import VectorLayout, inlined

LOOP = "loop"

_LONGEST_UNROLLED = 24  # instructions; beside more, the loop's own cost nothing
_SCALAR_UNROLLING, _VECTOR_UNROLLING = 8, 2


def loop_text(widths: Sequence[int], instructions: int, vector: VectorLayout | None = None) -> str:
    """Defines `LOOP`, a `PyUFuncGenericFunction`. `widths` are the arguments' and the result's.

    Blocks take what they can. The elements before and after them go one by one, each stored before
    the next is loaded, as `reduce` and `accumulate` need.
    """
    count, sizes = len(widths), [width // 8 for width in widths]
    lines = ["%count = load i64, ptr %dimensions"]
    for n in range(count):
        lines += [
            f"%base{n}.at = getelementptr ptr, ptr %operands, i64 {n}",
            f"%base{n} = load ptr, ptr %base{n}.at",
            f"%step{n}.at = getelementptr i64, ptr %steps, i64 {n}",
            f"%step{n} = load i64, ptr %step{n}.at",
            f"%tight{n} = icmp eq i64 %step{n}, {sizes[n]}",
        ]
    bases, steps = ([f"%{name}{n}" for n in range(count)] for name in ("base", "step"))
    is_short = instructions <= _LONGEST_UNROLLED
    functions = [_element("element", widths, "i64", "run")]
    if vector:
        functions.append(_element("elements", widths, str(vector), "run_vector", vector.lanes))
        lines += _vector_blocks(sizes, vector.lanes, _VECTOR_UNROLLING if is_short else 1)
    else:
        lines += _scalar_blocks(sizes, _SCALAR_UNROLLING if is_short else 1)
    lines += _counted("tail", "element", "%done", "%count", bases, steps)
    head = f"void @{LOOP}(ptr %operands, ptr %dimensions, ptr %steps, ptr %data) nounwind"
    return "\n".join([*functions, f"define {head} {{", *lines, "ret void", "}"])


def _scalar_blocks(sizes: Sequence[int], unrolling: int) -> list[str]:
    bases = [f"%base{n}" for n in range(len(sizes))]
    return [
        *_all("dense", [f"%tight{n}" for n in range(len(sizes))]),
        f"%rounded = and i64 %count, -{unrolling}",
        "%done = select i1 %dense, i64 %rounded, i64 0",
        *_counted("block", "element", "0", "%done", bases, list(map(str, sizes)), unrolling),
    ]


def _vector_blocks(sizes: Sequence[int], lanes: int, unrolling: int) -> list[str]:
    """Each argument must be contiguous or one value, and either the result itself or apart from it.

    The blocks start where the result is aligned, since a store across two cache lines is slow.
    """
    out, block = len(sizes) - 1, lanes * unrolling
    lines = [f"%long = icmp sge i64 %count, {lanes + block}"]
    for n in range(out + 1):
        lines += [
            f"%span{n} = mul i64 %step{n}, %count",
            f"%end{n} = getelementptr i8, ptr %base{n}, i64 %span{n}",
        ]
    for n, size in enumerate(sizes[:out]):
        lines += [
            f"%copies{n} = alloca <{lanes} x i{8 * size}>",
            f"%fixed{n} = icmp eq i64 %step{n}, 0",
            f"%regular{n} = or i1 %tight{n}, %fixed{n}",
            f"%past{n} = getelementptr i8, ptr %base{n}, i64 {size}",
            f"%limit{n} = select i1 %fixed{n}, ptr %past{n}, ptr %end{n}",
            f"%below{n} = icmp ule ptr %limit{n}, %base{out}",
            f"%above{n} = icmp uge ptr %base{n}, %end{out}",
            f"%apart{n} = or i1 %below{n}, %above{n}",
            f"%same_base{n} = icmp eq ptr %base{n}, %base{out}",
            f"%same_step{n} = icmp eq i64 %step{n}, %step{out}",
            f"%same{n} = and i1 %same_base{n}, %same_step{n}",
            f"%independent{n} = or i1 %apart{n}, %same{n}",
        ]
    conditions = [f"%{name}{n}" for name in ("regular", "independent") for n in range(out)]
    lines += _all("fits", ["%long", f"%tight{out}", *conditions])
    lines += ["br i1 %fits, label %vectors, label %unfit", "unfit:", "br label %rest", "vectors:"]
    for n, size in enumerate(sizes[:out]):
        lane, copies = f"i{8 * size}", f"<{lanes} x i{8 * size}>"
        lines += [
            f"%first{n} = load {lane}, ptr %base{n}, align 1",
            f"%lane{n} = insertelement {copies} poison, {lane} %first{n}, i64 0",
            f"%splat{n} = shufflevector {copies} %lane{n}, {copies} poison, "
            f"<{lanes} x i32> zeroinitializer",
            f"store {copies} %splat{n}, ptr %copies{n}",
            f"%source{n} = select i1 %fixed{n}, ptr %copies{n}, ptr %base{n}",
        ]
    bases, steps = ([f"%{name}{n}" for n in range(out + 1)] for name in ("base", "step"))
    sources = [*(f"%source{n}" for n in range(out)), bases[out]]
    return [
        *lines,
        f"%address = ptrtoint ptr %base{out} to i64",
        "%negated = sub i64 0, %address",
        f"%to_zero = udiv i64 %negated, {sizes[out]}",
        f"%start = urem i64 %to_zero, {lanes}",
        "%left = sub i64 %count, %start",
        f"%rounded = and i64 %left, -{block}",
        "%stop = add i64 %start, %rounded",
        *_counted("head", "element", "0", "%start", bases, steps),
        *_counted("block", "elements", "%start", "%stop", sources, steps, unrolling, lanes),
        *("br label %rest", "rest:", "%done = phi i64 [0, %unfit], [%stop, %block.end]"),
    ]


def _element(name: str, widths: Sequence[int], word: str, body: str, lanes: int = 1) -> str:
    """`@name` loads the arguments from their addresses, and stores the result at the last."""
    *arguments, result = (f"<{lanes} x i{w}>" if lanes > 1 else f"i{w}" for w in widths)
    lines = []
    for n, kind in enumerate(arguments):
        lines += [f"%value{n} = load {kind}, ptr %at{n}, align 1"]
        lines += [f"%word{n} = {'bitcast' if kind == word else 'zext'} {kind} %value{n} to {word}"]
    words = ", ".join(f"{word} %word{n}" for n in range(len(arguments)))
    lines += [
        f"%whole = call {word} @{body}({words}) alwaysinline",
        f"%result = {'bitcast' if result == word else 'trunc'} {word} %whole to {result}",
        f"store {result} %result, ptr %at{len(arguments)}, align 1",
        "ret void",
    ]
    return inlined(f"void @{name}({', '.join(f'ptr %at{n}' for n in range(len(widths)))})", lines)


def _counted(
    name: str,
    function: str,
    start: str,
    stop: str,
    bases: Sequence[str],
    steps: Sequence[str],
    unrolling: int = 1,
    lanes: int = 1,
) -> list[str]:
    lines = [f"br label %{name}.start", f"{name}.start:", f"br label %{name}.test", f"{name}.test:"]
    lines += [
        f"%{name} = phi i64 [{start}, %{name}.start], [%{name}.next, %{name}.body]",
        f"%{name}.more = icmp slt i64 %{name}, {stop}",
        f"br i1 %{name}.more, label %{name}.body, label %{name}.end",
        f"{name}.body:",
    ]
    for copy in range(unrolling):
        index = f"%{name}.{copy}"
        lines.append(f"{index} = add nsw i64 %{name}, {copy * lanes}")
        for n, (base, step) in enumerate(zip(bases, steps, strict=True)):
            lines.append(f"{index}.offset{n} = mul nsw i64 {index}, {step}")
            lines.append(f"{index}.at{n} = getelementptr i8, ptr {base}, i64 {index}.offset{n}")
        addresses = ", ".join(f"ptr {index}.at{n}" for n in range(len(steps)))
        lines.append(f"call void @{function}({addresses})")
    lines += [f"%{name}.next = add nsw i64 %{name}, {unrolling * lanes}", f"br label %{name}.test"]
    return [*lines, f"{name}.end:"]


def _all(name: str, conditions: Sequence[str]) -> list[str]:
    results = ["true", *(f"%{name}.{n}" for n in range(1, len(conditions))), f"%{name}"]
    return [f"{results[n + 1]} = and i1 {results[n]}, {each}" for n, each in enumerate(conditions)]
