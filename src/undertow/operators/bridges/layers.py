"""A call as a function from a list of NumPy arrays to another, with derivatives of that kind."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.backends.flattening import evaluate, running
from undertow.backends.leaves import (
    Layout,
    Leaves,
    copy_of,
    duplicate,
    is_foreign,
    is_generator,
    is_inexact,
    is_masked,
    is_plain_array,
    leaves_of,
)
from undertow.backends.numerical import is_round, nearby
from undertow.backends.selection import NAMED, levels
from undertow.backends.templates import Template, fill, slots
from undertow.backends.tools import is_tracer
from undertow.errors import UnsupportedError
from undertow.operators.bridges.staging import sample, staged_result, writes_to
from undertow.operators.bridges.state import State, another_value
from undertow.operators.derived import Args, Keywords
from undertow.operators.differentiate import jit
from undertow.operators.products import jvp, vjp
from undertow.runtime.nesting import visible
from undertow.tracing.locations import user_location
from undertow.tracing.trace import call, state, tracing
from undertow.trees.leaves import NUMBERS
from undertow.trees.packings import is_packed_type

Type = tuple[tuple[int, ...], np.dtype[Any]]
Mask = tuple[bool, ...]
_PLAIN: Any = NAMED["finite"]  # any backend on NumPy's arrays, to lay out NumPy's trees
WORTH_ASKING = 1 << 16  # bytes of input, above which a copy costs more than a look at the program


class Layer:
    """`function(*arrays)` is written for `backend`, and returns a tree.

    The layer's outputs are the numbers in that tree. `varies` says which have a tangent. It and
    `types` are known once the layer has run, or been told the types of its inputs.
    """

    function: Callable[..., Any]
    backend: Any
    state: State  # what else it reads
    takes_tangent: Mask  # for each input
    types: list[Type] | None = None
    varies: Mask
    layout: Layout  # of the tree

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The inputs are only read. The outputs are new."""
        raise NotImplementedError

    def run_later(self) -> Callable[[Sequence[Any]], list[Any]]:
        """Like `run`, for a compiled program that will be run any number of times."""
        self.state.require_unchanged()  # JAX would wrap an error from the run in one of its own
        return self.run

    def infer(self, types: Sequence[Type]) -> list[Type]:
        assert self.types is not None
        return self.types

    def only_reads(self, arrays: Sequence[Any]) -> bool:
        """Whether `function` surely writes to none of them."""
        return False

    def inputs(self, arrays: Sequence[Any]) -> list[Any]:
        """What `function` is given. An array with no axes stands for a number."""
        views = [np.asarray(x).view() for x in arrays]
        for view in views:
            view.flags.writeable = False
        views = [x if x.ndim else x[()] if x.dtype.kind in "fc" else x.item() for x in views]
        return views if self.only_reads(views) else [*map(duplicate, views)]

    def replayable(self) -> Callable[..., Any]:
        """`function`, for one use that starts from the state in which the call began."""
        raise NotImplementedError

    def witness(self, arrays: Sequence[Any], value: tuple[Any] | None) -> None:
        """Told the value that came with a derivative, in a tuple, if one did."""
        raise NotImplementedError

    def probe(self, arrays: Sequence[Any], mask: Mask) -> None:
        """Told of the inputs that a derivative is about to be taken by."""
        raise NotImplementedError

    def kept_pullback(self, mask: Mask) -> Callable[..., Any] | None:
        return None


class CallLayer(Layer):
    """A user's call, whose inputs are the other tool's arrays among the arguments."""

    def __init__(
        self, f: Any, backend: Any, args: Args, kwargs: Keywords, is_input: Callable[[Any], bool]
    ) -> None:
        self.f, self.backend = f, backend
        self.template, self.operands, are_varied = Template.of((args, kwargs), is_input)
        self.takes_tangent = tuple(are_varied)
        # The call that counts gets the caller's own objects, so that it has its effects on them.
        self._arguments = _with_originals(args, kwargs, self.template.tree, is_input)
        self._entry = copy_of(self.template.tree)
        self.function = functools.partial(_call, f, self._entry)
        self.state = State(f, self._entry)
        self._kept: tuple[Mask, Callable[..., Any]] | None = None
        self._last: tuple[int, list[Any]] | None = None
        self._nearby: tuple[int, list[Any]] | None = None
        self.to_probe: Mask | None = None  # the inputs that a later run will differentiate by
        self.to_keep: Mask | None = None  # the inputs for which the next run keeps a pullback

    def replayable(self) -> Callable[..., Any]:
        return functools.partial(_call, self.f, copy_of(self._entry))

    def only_reads(self, arrays: Sequence[Any]) -> bool:
        inner = levels(self.backend)[1]
        if not isinstance(inner, str):
            return "mutation" in inner.unsupported
        if sum(np.asarray(x).nbytes for x in arrays) < WORTH_ASKING:
            return False
        return not writes_to(self.function, arrays, inner)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        arguments, self._arguments = self._arguments, None
        return self._run(copy_of(self._entry) if arguments is None else arguments, arrays)

    def run_later(self) -> Callable[[Sequence[Any]], list[Any]]:
        if any(is_generator(x) for x in leaves_of(self._entry)):
            raise UnsupportedError(
                "a random generator is passed into code that JAX or PyTorch traces, where every "
                "run would draw the same numbers",
                "draw the numbers outside, and pass them in as an array",
            )
        self.state.require_unchanged()
        return lambda arrays: self._run(copy_of(self._entry), arrays)

    def _run(self, arguments: Any, arrays: Sequence[Any]) -> list[Any]:
        if self.to_probe is not None:  # first, so that the call itself has the last effects
            self._nearby = self._values_nearby(arrays, self.to_probe)
        outputs = self._outputs(arguments, arrays)
        self._last = _digest(arrays), [_summary(x) for x in outputs]
        return outputs

    def _outputs(self, arguments: Any, arrays: Sequence[Any]) -> list[Any]:
        # A copy, as `f` may return an argument or a buffer that it uses again.
        return [np.array(x, order="C") for x in self._describe(self._result(arguments, arrays))]

    def _result(self, arguments: Any, arrays: Sequence[Any]) -> Any:
        function, inner = functools.partial(_call, self.f, arguments), levels(self.backend)[1]
        mask, self.to_keep = self.to_keep, None
        with running(None), tracing(None), self.state.running():
            inputs = self.inputs(arrays)
            if mask is not None:
                restricted, varied = _restricted(function, mask, inputs)
                result, pullback = vjp(restricted, *varied, backend=inner)
                self._kept = mask, pullback
            elif isinstance(inner, str):
                result = jit(function, backend=inner)(*inputs)
            else:
                result = evaluate(function, inputs, {}, inner)
        return result

    def _describe(self, result: Any) -> list[Any]:
        def is_number(x: Any) -> bool:
            if is_packed_type(type(x)) or is_masked(x):
                raise UnsupportedError(
                    f"a {type(x).__name__} is returned to a tool that has no such type",
                    "return its numbers as an array",
                )
            if is_tracer(x) or (is_foreign(x) and getattr(x, "requires_grad", False)):
                raise hidden_value()
            is_array = isinstance(x, np.ndarray) and is_plain_array(np.asarray(x))
            return is_array or isinstance(x, NUMBERS) or is_foreign(x)

        result_template, leaves, are_varied = Template.of(result, is_number)
        leaves = [np.asarray(x) for x in leaves]
        types = [(x.shape, x.dtype) for x in leaves]
        if self.types is not None and types != self.types:
            raise UnsupportedError(
                f"the types of a function's results depend on its inputs' numbers: they were "
                f"{_shown(self.types)} and are now {_shown(types)}. jit and vmap need them fixed",
                "return arrays of fixed shapes and dtypes",
            )
        if self.types is None:
            self.result = result_template
            self.varies = tuple(v and is_inexact(x) for x, v in zip(leaves, are_varied))
            self.layout, self.types = Layout(result_template(leaves), _PLAIN), types
            self.layout.leaves.clear()
        return leaves

    def infer(self, types: Sequence[Type]) -> list[Type]:
        if self.types is None:
            arrays, inner = [sample(*kind) for kind in types], levels(self.backend)[1]
            with running(None), tracing(None), self.state.running():
                inputs = self.inputs(arrays)
                is_numpy = isinstance(inner, str) or not inner.array_types
                staged = staged_result(self.function, inputs) if is_numpy else None
                self._describe(staged[0] if staged else self._try(inputs))
        return super().infer(types)

    def _try(self, inputs: Sequence[Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return evaluate(self.replayable(), inputs, {}, self.backend)
        except Exception as error:
            error.add_note(
                "JAX needs the shapes of the results before there are any numbers, so undertow "
                "called this function on made-up arrays. Outside jax.jit it does not."
            )
            raise

    def witness(self, arrays: Sequence[Any], value: tuple[Any] | None) -> None:
        """For what `state` misses: the function's own writes, and what it cannot reach."""
        if self._last is None:  # JAX compiled the derivative without the value
            self._run(copy_of(self._entry), arrays)
        assert self._last is not None
        digest, then = self._last
        if digest != _digest(arrays):
            return
        now = self._describe(value[0]) if value else None
        if now is not None and _agree(now, then, arrays, 0.5):
            return
        # A derivative may round the value in another way. A plain run tells that from a change.
        may_be_rounding = now is None or _agree(now, then, arrays, 0.25)
        if not (
            may_be_rounding
            and _agree(self._outputs(copy_of(self._entry), arrays), then, arrays, 0.5)
        ):
            raise another_value()

    def probe(self, arrays: Sequence[Any], mask: Mask) -> None:
        """`witness` sees no change to `k` in `k * x` at zero, so values nearby are compared too."""
        now = self._values_nearby(arrays, mask)
        if now is None:
            return
        if self._nearby is None or self._nearby[0] != now[0]:
            self._nearby, now = now, self._values_nearby(arrays, mask)
        if now and not _agree(now[1], [*map(_summary, self._nearby[1])], arrays, 0.25):
            raise another_value()

    def _values_nearby(self, arrays: Sequence[Any], mask: Mask) -> tuple[int, list[Any]] | None:
        """With a digest of that point. None where the value itself will do."""
        are_moved = [is_varied and is_round(x) for x, is_varied in zip(arrays, mask)]
        if not any(are_moved):
            return None
        point = [nearby(x) if is_moved else x for x, is_moved in zip(arrays, are_moved)]
        try:
            with np.errstate(all="ignore"):
                result = self._result(copy_of(self._entry), point)
        except Exception:  # outside its domain. Any other error comes again
            return None
        return _digest(point), [np.array(x) for x in leaves_of(result) if is_inexact(x)]

    def kept_pullback(self, mask: Mask) -> Callable[..., Any] | None:
        return self._kept[1] if self._kept and self._kept[0] == mask else None


class LinearLayer(Layer):
    """Takes the inputs of `parent`, then tangents of those in `mask`, or else cotangents."""

    def __init__(self, parent: Layer, mask: Mask, types: Sequence[Type], is_adjoint: bool) -> None:
        self.parent, self.mask, self.is_adjoint = parent, mask, is_adjoint
        self.parent_types, self.state = list(types), parent.state
        self.backend, self.inner = levels(parent.backend)
        ends = (
            [*itertools.compress(types, mask)],
            [*itertools.compress(parent.infer(types), parent.varies)],
        )
        given, self.types = ends[::-1] if is_adjoint else ends
        self.given = given
        self.takes_tangent = parent.takes_tangent + (True,) * len(given)
        self.varies = (True,) * len(self.types)
        blanks = tuple(np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in self.types)
        self.layout = Layout(blanks, _PLAIN) if is_adjoint else parent.layout
        self.function = functools.partial(_derivative, self._both(parent.function))

    def transposed(self) -> LinearLayer:
        return LinearLayer(self.parent, self.mask, self.parent_types, not self.is_adjoint)

    def _both(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.is_adjoint:
            cotangent = self.parent.layout.build(slots(len(self.given)))
            return functools.partial(_pull, function, self.inner, self.mask, cotangent)
        return functools.partial(_push, function, self.inner, self.mask)

    def replayable(self) -> Callable[..., Any]:
        return functools.partial(_derivative, self._both(self.parent.replayable()))

    def witness(self, arrays: Sequence[Any], value: tuple[Any] | None) -> None:
        self.parent.witness(arrays[: len(self.mask)], None)

    def probe(self, arrays: Sequence[Any], mask: Mask) -> None:
        self.parent.probe(arrays[: len(self.mask)], self.mask)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        count, parent = len(self.mask), self.parent
        # The other tool may hold a result in a narrower type than the function gave it.
        seeds = [np.asarray(x, kind[1]) for x, kind in zip(arrays[count:], self.given)]
        with running(None), tracing(None):
            if self.is_adjoint and (pullback := parent.kept_pullback(self.mask)):
                derivative = pullback(parent.layout.build(seeds))
            else:
                parent.probe(arrays[:count], self.mask)
                both = self._both(parent.replayable())
                with self.state.running(may_draw=False):
                    value, derivative = both(*parent.inputs(arrays[:count]), *seeds)
                parent.witness(arrays[:count], (value,))
        return self.layout.read(derivative, "the derivative")


def hidden_value() -> UnsupportedError:
    return UnsupportedError(
        "a function from differentiate_with reads, from a closure or a global, a value that the "
        "calling tool is differentiating or tracing",
        "pass that value as an argument, or detach it",
        user_location(),
    )


def _with_originals(args: Args, kwargs: Keywords, emptied: Any, is_input: Any) -> Any:
    def choose(real: Any, copy: Any) -> Any:
        (flat := Leaves(None, is_input)).take(real)
        return copy if any(map(is_input, flat.leaves)) else real

    named = {name: choose(x, emptied[1][name]) for name, x in kwargs.items()}
    return tuple(map(choose, args, emptied[0])), named


def _digest(arrays: Sequence[Any]) -> int:
    return functools.reduce(lambda crc, x: zlib.crc32(np.ravel(x).data, crc), arrays, 0)


def _summary(x: Any) -> Any:
    """The sum of an array's finite numbers, and of their sizes."""
    x = np.asarray(x)
    is_finite = np.isfinite(x)
    return np.array([np.sum(x, where=is_finite), np.sum(np.abs(x), where=is_finite)])


def _agree(outputs: list[Any], summaries: list[Any], inputs: Sequence[Any], digits: float) -> bool:
    """To this share of their digits. A result that cancels keeps the rounding of its terms."""
    floor = max([np.abs(_summary(x))[1] for x in inputs], default=0.0)
    for now, then in zip(outputs, summaries):
        epsilon = np.finfo(now.dtype).eps if is_inexact(now) else 0.0
        slack = epsilon**digits * abs(then[1]) + 1000 * epsilon * floor
        if np.abs(_summary(now) - then).max() > slack:
            return False
    return True


def _shown(types: Sequence[Type]) -> str:
    return ", ".join(f"{dtype}{list(shape)}" for shape, dtype in types)


# The functions below run on NumPy's arrays, on a backend's, and on undertow's tracers.


def _filled(tree: Any, arrays: Sequence[Any]) -> Any:
    return fill(visible(tree) if state.trace else tree, arrays)


def _call(f: Any, arguments: Any, *arrays: Any) -> Any:
    args, kwargs = _filled(arguments, arrays)
    return call(f, *args, **kwargs)


def _restricted(function: Any, mask: Mask, arrays: Sequence[Any]) -> tuple[Any, Args]:
    """A function of the arrays in the mask alone, and those."""
    fixed = tuple(None if is_chosen else x for x, is_chosen in zip(arrays, mask))
    return functools.partial(_merging, function, fixed), tuple(itertools.compress(arrays, mask))


def _merging(function: Any, fixed: Args, *varied: Any) -> Any:
    given = iter(varied)
    return call(function, *(next(given) if x is None else x for x in _filled(fixed, ())))


def _push(function: Any, backend: Any, mask: Mask, *arrays: Any) -> Any:
    restricted, varied = _restricted(function, mask, arrays)
    return jvp(restricted, varied, arrays[len(mask) :], backend=backend)


def _pull(function: Any, backend: Any, mask: Mask, cotangent: Any, *arrays: Any) -> Any:
    restricted, varied = _restricted(function, mask, arrays)
    value, pullback = vjp(restricted, *varied, backend=backend)
    return value, pullback(_filled(cotangent, arrays[len(mask) :]))


def _derivative(both: Any, *arrays: Any) -> Any:
    return call(both, *arrays)[1]
