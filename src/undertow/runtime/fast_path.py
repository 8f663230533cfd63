"""One generated function that guards, runs and wraps up a call, for the calls that repeat."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import numpy as np

from undertow.capture.staging.staged import Staged
from undertow.errors import CheckFailed
from undertow.runtime.executable import Executable
from undertow.runtime.outcomes import taped
from undertow.runtime.settling.runs import settled_outputs
from undertow.transforms.pipeline import Derivative, forward_half, pushforward
from undertow.trees import Structure
from undertow.trees.tangent import Tangent

# (f, args, kwargs, tangents) -> (result, derivative), or None for the general path to take over
FastPath = Callable[..., tuple[Any, Any] | None]
DEEPEST = 30  # Python's parser limits the nesting of brackets


def no_fast_path(
    f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tangents: Any = None
) -> None:
    return None


def _tangent(
    structure: Structure, leaves: Iterator[str], constant: Callable[[Any], str], depth: int = 0
) -> str | None:
    """An expression for arrays and floats, in plain containers and objects."""
    if not structure.is_varied or (structure.index is None and structure.parts is None):
        return "None"
    if structure.parts is None:
        return (
            next(leaves) if structure.cls is None else f"{constant(structure.cls)}({next(leaves)})"
        )
    kind = type(structure.template)
    if structure.is_shared or structure.packing or kind not in (tuple, list, dict, Tangent):
        return None
    if depth > DEEPEST:
        return None
    if kind is Tangent and structure.cls in (MethodType, functools.partial):
        return "None"
    parts = [_tangent(part, leaves, constant, depth + 1) for part in structure.parts.values()]
    if None in parts:
        return None
    if kind is tuple or kind is list:
        items = "".join(f"{part}, " for part in parts)
        return f"({items})" if kind is tuple else f"[{items}]"
    items = "{" + ", ".join(f"{constant(key)}: {x}" for key, x in zip(structure.parts, parts)) + "}"
    return items if kind is dict else f"{constant(Tangent)}(**{items})"


def _is_zero(x: Any) -> bool:
    return (
        isinstance(x, np.ndarray | np.number) and x.dtype.kind in "biuf" and not np.count_nonzero(x)
    )


def _seeds(arguments: Structure, constant: Callable[[Any], str], copies: bool) -> list[str] | None:
    """Lines that check and collect the tangents of plain arrays and floats."""
    parts = arguments.parts or {}
    lines = [f"if len(tangents) != {len(parts)}: return None", "seeds = []"]
    for k, part in parts.items():
        is_array = part.index is not None and part.cls is None
        if is_array:
            fits = f"t.shape == args[{k}].shape and t.dtype == args[{k}].dtype and t.flags.carray"
            test = f"type(t) is {constant(np.ndarray)} and {fits}"
        elif part.cls in (float, np.float64):
            test = f"type(t) in {constant((float, np.float64))}"
        elif part.index is None and part.parts is None:
            if part.is_integer:  # the general path refuses a tangent that is not zero
                is_zero = (
                    f"type(t) in {constant((int, float))} and not t or {constant(_is_zero)}(t)"
                )
                lines += [f"t = tangents[{k}]", f"if not (t is None or {is_zero}): return None"]
            continue
        else:
            return None
        seed = "t.copy()" if copies and is_array else "t"
        lines += [f"t = tangents[{k}]", f"if not ({test}): return None", f"seeds.append({seed})"]
    return lines


def make_fast_path(
    staged: Staged, executable: Executable, derivative: Derivative, takes_tangents: bool
) -> FastPath:
    """The last outputs are tangents: the result's for a pushforward, and else the arguments'.

    For a forward half, an `Outcome` stands in their place.
    """
    if executable.calls_python or not all(executable.contiguous[k] for k in executable.written):
        return no_fast_path
    build = executable.build(derivative)
    guard, count = staged.guard, staged.program.problem.variable_count
    constant, names = guard.constant, [f"x{k}" for k in range(len(guard.inputs))]
    lines = [f"{name} = {expression}" for name, expression in zip(names, guard.inputs)]
    if takes_tangents:
        if (checks := _seeds(staged.program.arguments, constant, bool(executable.written))) is None:
            return no_fast_path
        lines, names = lines + checks, [*names, "*seeds"]
    for i, j in executable.pairs:  # arrays that own their memory cannot overlap
        are_apart = f"x{i}.base is None and x{j}.base is None and x{i} is not x{j}"
        lines.append(
            f"if not ({are_apart}) and {constant(np.may_share_memory)}(x{i}, x{j}): return None"
        )
    for k in executable.written:
        lines += [f"if not x{k}.flags.writeable: return None", f"backup{k} = x{k}.copy()"]
    lines += [
        "try:",
        f"    outputs = {constant(build.function)}({', '.join(names)})",
    ]
    if counters := len(build.sites):
        entry = [f"backup{k}" if k in executable.written else x for k, x in enumerate(names)]
        settle = constant(functools.partial(settled_outputs, executable, derivative, build))
        settled = f"{settle}([{', '.join(entry)}], [{', '.join(names)}], outputs)"
        if derivative is forward_half:
            settled = f"[*outputs[:{-counters}], None]"  # as `without_tape` has it
        doubts = " or ".join(f"outputs[{k}]" for k in range(-counters, 0))
        lines.append(f"    outputs = {settled} if {doubts} else outputs[:{-counters}]")
    lines += [
        f"except {constant(CheckFailed)}:",
        *(f"    x{k}[...] = backup{k}" for k in executable.written),
        "    return None",
    ]
    arguments = staged.program.arguments
    if derivative is pushforward:
        arguments, count = staged.program.result, staged.program.problem.objective_count
    tangent = _tangent(arguments, (f"outputs[{k - count}]" for k in range(count)), constant)
    tangent = tangent or f"{constant(arguments.tangent)}(iter(outputs[len(outputs) - {count} :]))"
    if derivative is forward_half:
        tangent = f"{constant(functools.partial(taped, staged.program, executable))}(outputs)"
    result = f"{constant(staged.finish)}([{', '.join(guard.objects)}], outputs)"
    if staged.number_type is not None:
        result = f"{constant(staged.number_type)}(outputs[0])"
    return guard.compile_with([*lines, f"return {result}, {tangent}"])  # type: ignore[no-any-return]
