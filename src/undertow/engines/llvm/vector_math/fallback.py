"""Leaves rare arguments to the C library, without keeping the loop around them scalar.

LLVM does not vectorise a branch around a call, but it does replace a call by a vector variant
that the callee names. So the branch hides in functions, one for each number of lanes, which
the optimiser inlines once the loops are vectorised.
"""

from __future__ import annotations

import functools

from undertow.engines.llvm.vector_math.reals import Format, Real

# The linkage of functions to inline only after vectorisation. Until then LLVM leaves them alone.
INLINED_LATE = "weak"
_LANES = (2, 4, 8, 16)
_PURE = "nounwind willreturn memory(none)"


def or_c_library(attempt: Real, function: str, *operands: Real) -> Real:
    """`attempt`, or where that is NaN, the C library's `function` of the operands."""
    format, assembler = attempt.format, attempt.assembler
    function += "f" * (format.type == "float")
    types = ", ".join([format.type] * len(operands))
    assembler.globals[function] = f"declare {format.type} @{function}({types}) {_PURE}"
    return _or_else(attempt, function, *operands)


def or_scipy(attempt: Real, name: str, x: Real) -> Real:
    """The same with a function of `scipy.special`, in double precision."""
    assembler, function = attempt.assembler, f"scipy_{name}"
    assembler.globals[function] = f"declare double @{function}(double, i32) {_PURE}"
    address = assembler.mathematics.special_function(name, 1)
    assert address is not None
    assembler.symbols[function] = address
    assembler.globals[f"{function}.plain"] = f"""
define internal double @{function}.plain(double %x) {_PURE} {{
  %result = call double @{function}(double %x, i32 0)
  ret double %result
}}"""
    return _or_else(attempt, f"{function}.plain", x)


def _or_else(attempt: Real, function: str, *operands: Real) -> Real:
    format, assembler, name = attempt.format, attempt.assembler, f"or.{function}"
    assembler.globals[name] = _definitions(name, function, format, len(operands))
    if (lanes := assembler.lanes) > 1:
        if lanes not in _LANES:
            assembler.globals[f"{name}.{lanes}"] = _variant(name, format.type, len(operands), lanes)
        name += f".{lanes}"
    arguments = ", ".join(f"{format.type} {x.name}" for x in (attempt, *operands))
    return attempt.let(f"call {format.type} @{name}({arguments})")


def _listed(type: str, stem: str, count: int) -> str:
    return ", ".join(f"{type} %{stem}{k}" for k in range(count))


@functools.cache
def _definitions(name: str, function: str, format: Format, count: int) -> str:
    type, operands = format.type, _listed(format.type, "x", count)
    variants = ",".join(f"_ZGV_LLVM_N{n}{'v' * (count + 1)}_{name}({name}.{n})" for n in _LANES)
    # Speculatable, to vectorise under a condition. The rest must not be, or they lose the branch.
    scalar = f"""
define {INLINED_LATE} {type} @{name}({type} %attempt, {operands}) {_PURE}
    speculatable "vector-function-abi-variant"="{variants}" {{
  %failed = fcmp uno {type} %attempt, 0.0
  br i1 %failed, label %rare, label %usual
usual:
  ret {type} %attempt
rare:
  %result = call {type} @{function}({operands}) cold
  ret {type} %result
}}"""
    return scalar + "".join(_variant(name, type, count, lanes) for lanes in _LANES)


def _variant(name: str, type: str, count: int, lanes: int) -> str:
    vector = f"<{lanes} x {type}>"
    parameters = _listed(vector, "x", count + 1)
    extractions = "\n  ".join(
        f"%element{k} = extractelement {vector} %x{k}, i32 %lane" for k in range(count + 1)
    )
    return f"""
define {INLINED_LATE} {vector} @{name}.{lanes}({parameters}) {_PURE} {{
  %failures = fcmp uno {vector} %x0, zeroinitializer
  %mask = bitcast <{lanes} x i1> %failures to i{lanes}
  %failed = icmp ne i{lanes} %mask, 0
  br i1 %failed, label %rare, label %usual
usual:
  ret {vector} %x0
rare:
  %result = call {vector} @{name}.{lanes}.each({parameters})
  ret {vector} %result
}}
define internal {vector} @{name}.{lanes}.each({parameters}) {_PURE} cold noinline optnone {{
entry:
  br label %step
step:
  %lane = phi i32 [0, %entry], [%next, %step]
  %before = phi {vector} [%x0, %entry], [%after, %step]
  {extractions}
  %result = call {type} @{name}({_listed(type, "element", count + 1)})
  %after = insertelement {vector} %before, {type} %result, i32 %lane
  %next = add i32 %lane, 1
  %is_done = icmp eq i32 %next, {lanes}
  br i1 %is_done, label %done, label %step
done:
  ret {vector} %after
}}"""
