"""The matrices `shift * M - h * J` of Newton's iteration, for a mass matrix M and a Jacobian J.

They only steer an iteration. So a pattern that lacks some entries costs time, and no accuracy.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy

from undertow.ode.linear.factors import factor_types, structured_lu, structured_solve
from undertow.operators.internal.linear import constant_slopes, cotangent, tangent
from undertow.operators.stopping import constant_copy


class Dense(NamedTuple):
    mass: Any = None  # None is the identity

    def constant(self) -> Dense:
        return Dense(constant_copy(self.mass))

    def transposed(self) -> Dense:
        return self

    def of_transposed(self, jacobian: Any) -> Any:
        return jacobian.T

    def times_mass(self, x: Any) -> Any:
        """Along the last axis."""
        return x if self.mass is None else x @ self.mass.T

    def row_sizes(self, jacobian: Any) -> tuple[Any, Any]:
        return np.sum(np.abs(self.mass), axis=1), np.sum(np.abs(jacobian), axis=1)

    def jacobian(self, field: Any, t: Any, y: Any) -> Any:
        return finite(constant_slopes(lambda y: field(t, y), y))

    def blank(self, n: int) -> Any:
        return np.zeros((n, n))

    def blank_factors(self, n: int, width: int) -> Any:
        return np.zeros((width * n, width * n)), np.zeros(width * n, np.int32)

    def factor(self, jacobian: Any, h: Any, shift: Any, turn: Any = None) -> Any:
        """With `turn`, the shift is `shift + turn * 1j`."""
        n, real = len(jacobian), -h * jacobian
        mass = np.eye(n) if self.mass is None else self.mass
        real += shift * mass
        if turn is None:
            return lu_factor(real)
        pair = np.empty((2 * n, 2 * n))
        pair[:n, :n] = pair[n:, n:] = real
        pair[:n, n:], pair[n:, :n] = -turn * mass, turn * mass
        return lu_factor(pair)

    def solve(self, factors: Any, b: Any) -> Any:
        """A complex `b` is a row of real parts, and a row of imaginary parts."""
        return lu_solve(factors, b)


def finite(jacobian: Any) -> Any:
    return np.where(np.isfinite(jacobian), jacobian, 0.0)  # as at the root of zero


def lu_factor(matrix: Any) -> Any:
    return scipy.linalg.lu_factor(matrix, check_finite=False)  # which SciPy imports on first use


def lu_solve(factors: Any, b: Any) -> Any:
    return scipy.linalg.lu_solve(factors, b.ravel(), check_finite=False).reshape(b.shape)


class Colouring(NamedTuple):
    """Some entries of a Jacobian, from one pass for each colour."""

    is_forward: bool
    colours: Any
    passes: int
    entries: Any
    places: Any  # in the table of the passes' results


class Sparse(NamedTuple):
    """The same, where a Jacobian is a vector of entries."""

    structure: Any
    of_transpose: Any
    colourings: tuple[Colouring, ...]
    mass_places: Any  # among the entries
    mass: Any = None  # the numbers at those places. None is the identity.
    is_diagonal: bool = True
    is_kept: bool = False  # whether a reverse pass will want the factors

    def constant(self) -> Sparse:
        return self._replace(mass=constant_copy(self.mass))

    def transposed(self) -> Sparse:
        return self._replace(structure=self.of_transpose)

    def of_transposed(self, jacobian: Any) -> Any:
        return jacobian

    def times_mass(self, x: Any) -> Any:
        if self.mass is None or self.is_diagonal:
            return x if self.mass is None else x * self.mass
        product, places = np.zeros(x.shape), self.mass_places
        terms = x[..., self.structure.columns[places]] * self.mass
        np.add.at(product.T, self.structure.rows[places], terms.T)
        return product

    def row_sizes(self, jacobian: Any) -> tuple[Any, Any]:
        rows, n = self.structure.rows, len(self.structure.order)
        of_mass = np.bincount(rows[self.mass_places], np.abs(self.mass), n)
        return of_mass, np.bincount(rows, np.abs(jacobian), n)

    def jacobian(self, field: Any, t: Any, y: Any) -> Any:
        entries, y = self.blank(len(y)), constant_copy(y)
        for side in self.colourings:
            table, derive = (
                np.empty((side.passes, len(y))),
                tangent if side.is_forward else cotangent,
            )
            for colour in range(side.passes):
                seed = (side.colours == colour).astype(float)
                table[colour] = constant_copy(derive(lambda y: field(t, y), y, seed))
            entries[side.entries] = table.reshape(-1)[side.places]
        return finite(entries)

    def blank(self, n: int) -> Any:
        return np.zeros(len(self.structure.rows))

    def blank_factors(self, n: int, width: int) -> Any:
        return tuple([np.zeros(x.shape, x.dtype) for x in factor_types(width, self.structure)])

    def factor(self, jacobian: Any, h: Any, shift: Any, turn: Any = None) -> Any:
        entries = np.zeros((len(jacobian), 1 if turn is None else 2))
        mass = 1.0 if self.mass is None else self.mass
        entries[self.mass_places, 0] = shift * mass
        if turn is not None:
            entries[self.mass_places, 1] = turn * mass
        entries[:, 0] -= h * jacobian
        return structured_lu(entries, structure=self.structure, is_kept=self.is_kept)

    def solve(self, factors: Any, b: Any) -> Any:
        parts = np.atleast_2d(b).T.copy()
        found = structured_solve(*factors, parts, structure=self.structure, transposed=False)
        return found.T.copy().reshape(b.shape)


Pencil = Dense | Sparse
