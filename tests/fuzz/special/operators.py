"""What is asked of a program `f` at a point `x`, as source, and the answer from its twin.

`v` is a direction. `ON` stands for the choice of backend. An operator that is a function is made
once, as `operator`, and then serves every call.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Operator:
    share: int
    order: int
    made: str | None
    call: str  # gives the value, or None, and the derivative
    wanted: Callable
    takes_vectors: bool = False  # as the value of `f`
    is_on_a_line: bool = False  # which must then lead into the domain

    @property
    def passes_x_itself(self):
        return not re.search(r"t \* v|np.array", self.made or "")


def _gradient(twin, v):
    return twin.jacobian()


def _product(twin, v):
    return twin.hessian() @ v


def _along(order):
    return lambda twin, v: twin.along(v)[order]


def _jet(share, order):
    call = f"ut.jet(f, (x,), ([v{', 0 * v' * (order - 1)}],), ON)"
    return Operator(share, order, None, call, lambda t, v: t.along(v)[1 : order + 1], True, True)


_ALONE, _LINE = "None, operator(x)", "lambda t, x, v: f(x + t * v)"
OPERATORS = {
    "grad": Operator(14, 1, "ut.grad(f, ON)", _ALONE, _gradient),
    "value_and_grad": Operator(14, 1, "ut.value_and_grad(f, ON)", "operator(x)", _gradient),
    "grad_of_floats": Operator(
        4,
        1,
        "ut.value_and_grad(lambda *x: f(np.array(x)), (0, 1, 2, 3), ON)",
        "operator(*x.tolist())",
        _gradient,
    ),
    "jvp": Operator(8, 1, None, "ut.jvp(f, (x,), (v,), ON)", _along(1), takes_vectors=True),
    "vjp": Operator(
        6,
        1,
        None,
        "(pair := ut.vjp(f, x, ON))[0], pair[1](v if np.ndim(pair[0]) else 1.0)[0]",
        lambda twin, v: v @ twin.jacobian() if twin.value.ndim else twin.jacobian(),
        takes_vectors=True,
    ),
    "jacobian": Operator(7, 1, "ut.jacobian(f, ON)", _ALONE, _gradient, takes_vectors=True),
    "vmap_of_grad": Operator(5, 1, "ut.vmap(ut.value_and_grad(f), ON)", "operator(x)", _gradient),
    "jit_of_grad": Operator(5, 1, "ut.jit(lambda x: ut.grad(f)(x), ON)", _ALONE, _gradient),
    "grad_of_jit": Operator(2, 1, "ut.grad(ut.jit(f), ON)", _ALONE, _gradient),
    "jet_1": _jet(1, 1),
    "hvp": Operator(8, 2, None, "None, ut.hvp(f, (x,), (v,), ON)[0]", _product),
    "hessian": Operator(9, 2, "ut.hessian(f, ON)", _ALONE, lambda twin, v: twin.hessian()),
    "laplacian": Operator(
        4, 2, "ut.laplacian(f, ON)", _ALONE, lambda twin, v: twin.laplacian(), takes_vectors=True
    ),
    "jet_2": _jet(3, 2),
    "grad_of_grad": Operator(
        3, 2, "ut.grad(lambda x, v: ut.grad(f)(x) @ v, ON)", "None, operator(x, v)", _product
    ),
    "grad_of_grad_on_a_line": Operator(
        2,
        2,
        f"ut.grad(ut.grad({_LINE}), ON)",
        "None, operator(0.0, x, v)",
        _along(2),
        is_on_a_line=True,
    ),
    "jet_3": _jet(3, 3),
    "grad_of_hvp": Operator(
        1,
        3,
        "ut.grad(lambda t, x, v: ut.hvp(f, (x + t * v,), (v,))[0] @ v, ON)",
        "None, operator(0.0, x, v)",
        _along(3),
        is_on_a_line=True,
    ),
}
