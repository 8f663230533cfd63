"""One generated function that guards, runs and wraps up a call, for the calls that repeat."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.capture.staged import Staged
from undertow.errors import CheckFailed
from undertow.operators.executable import Executable
from undertow.transforms.derivatives import Derivative
from undertow.trees import Structure

# (f, args, kwargs) -> (result, tangent of the arguments), or None for the general path to take over
Shortcut = Callable[[Any, tuple[Any, ...], dict[str, Any]], tuple[Any, Any] | None]


def no_shortcut(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    return None


def _tangent(
    structure: Structure, leaves: Iterator[str], constant: Callable[[Any], str]
) -> str | None:
    """An expression for arrays, floats and tuples of them."""
    if structure.leaf is not None:
        return (
            next(leaves)
            if structure.leaf is np.ndarray
            else f"{constant(structure.leaf)}({next(leaves)})"
        )
    if structure.parts is None:
        return "None"
    if type(structure.template) is not tuple:
        return None
    parts = [_tangent(part, leaves, constant) for part in structure.parts.values()]
    return None if None in parts else f"({''.join(f'{part}, ' for part in parts)})"


def make_shortcut(staged: Staged, executable: Executable, derivative: Derivative) -> Shortcut:
    """For a derivative that takes no seeds, and whose last outputs are the variables' tangents."""
    if executable.calls_python or not all(executable.contiguous[k] for k in executable.written):
        return no_shortcut
    guard, count = staged.guard, staged.program.problem.variable_count
    constant, names = guard.constant, [f"x{k}" for k in range(len(guard.inputs))]
    lines = [f"{name} = {expression}" for name, expression in zip(names, guard.inputs)]
    for i, j in executable.pairs:  # arrays that own their memory cannot overlap
        are_apart = f"x{i}.base is None and x{j}.base is None and x{i} is not x{j}"
        lines.append(
            f"if not ({are_apart}) and {constant(np.may_share_memory)}(x{i}, x{j}): return None"
        )
    for k in executable.written:
        lines += [f"if not x{k}.flags.writeable: return None", f"backup{k} = x{k}.copy()"]
    lines += [
        f"try: outputs = {constant(executable.compiled(derivative))}({', '.join(names)})",
        f"except {constant(CheckFailed)}:",
        *(f"    x{k}[...] = backup{k}" for k in executable.written),
        "    return None",
    ]
    arguments = staged.program.arguments
    tangent = _tangent(arguments, (f"outputs[{k - count}]" for k in range(count)), constant)
    tangent = tangent or f"{constant(arguments.build)}(iter(outputs[-{count}:]))"
    result = f"{constant(staged.finish)}([{', '.join(guard.objects)}], outputs)"
    if staged.number_type is not None:
        result = f"{constant(staged.number_type)}(outputs[0])"
    return guard.compile_with([*lines, f"return {result}, {tangent}"])  # type: ignore[no-any-return]
