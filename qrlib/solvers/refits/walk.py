"""Follow the optimal vertex as tau rises, one simplex step at a time.

A step needs only the rows that the fit can meet. So the walk keeps the nearest rows,
sets the others aside, and picks afresh when the fit has moved as far as they allow.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from math import hypot
from typing import NamedTuple

import numpy as np

from qrlib.errors import SolverError
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.numerics.arrays import smallest
from qrlib.solvers.programme import Unbounded
from qrlib.solvers.warm_start.leverage import exact_leverage
from qrlib.validation import Floats, Indices

# Limits, which keep rounding errors from building up or from going on for ever.
_STEPS_BEFORE_REFRESH = 200
_MOST_REFRESHES, _REFRESHES_PER_ROW = 100, 10

# Tuning: how many rows are near.
_NEAR_ROWS_PER_COLUMN = 2  # times the root of the number of rows
_WIDENING = 4


class Exit(NamedTuple):
    """The level at which a vertex stops being optimal, and the edge to the next.

    `ray` is a direction in which no row holds the fit, if that ends the walk.
    """

    level: float
    slot: int
    direction: Floats
    ray: Floats | None = None


class Walk(ABC):
    """A walk from the vertex of `whole`. A subclass says where each vertex ends."""

    least_near_rows = 300
    slope = 0.0  # as `Simplex.step` takes it
    longest_step = np.inf  # after a longer one, the residuals are computed afresh

    def __init__(self, whole: Simplex) -> None:
        self.whole = whole

    @abstractmethod
    def find_exit(self, part: Simplex, on: Indices) -> Exit:
        """Say how to leave the vertex of `part`, which is on the rows `on` of all."""

    def look_at(self, part: Simplex, rows: Indices) -> None:  # noqa: B027
        """Prepare for steps in which only `rows` change sides."""

    def refresh(self, part: Simplex, on: Indices) -> None:
        """Bring `whole` to the vertex on the rows `on`, after the steps of `part`."""
        self.whole.refresh(on)

    def vertices(self) -> Iterator[tuple[float, Indices, Floats | None]]:
        """Yield the level where each vertex ends, its rows, and at the last a ray.

        The walk goes on for as long as the caller asks.
        """
        whole, programme = self.whole, self.whole.programme
        n, p = programme.X.shape
        leverage = exact_leverage(programme)
        usual = self.least_near_rows + int(_NEAR_ROWS_PER_COLUMN * p * np.sqrt(n))
        size = usual
        for _ in range(_MOST_REFRESHES + _REFRESHES_PER_ROW * n):
            part, rows, radius = _neighbourhood(whole, leverage, size)
            self.look_at(part, rows)
            shift, on = np.zeros(p), rows[part.basis.rows]
            size = min(_WIDENING * size, n)  # unless a step succeeds
            for _ in range(_STEPS_BEFORE_REFRESH):
                resid = part.resid.copy()
                level, slot, direction, ray = self.find_exit(part, on)
                yield level, on, ray
                try:
                    length = part.step(slot, direction, self.slope)
                except Unbounded:
                    if len(rows) == n:
                        yield level, on, direction
                    break
                if radius < np.inf:
                    shift += length * direction
                    if not hypot(*(programme.root @ shift).tolist()) < radius:
                        break  # it may have crossed a far row, so take the step back
                size, resid, on = usual, part.resid, rows[part.basis.rows]
                if length > self.longest_step:
                    break
            whole.resid[rows] = resid
            self.refresh(part, on.copy())
        raise SolverError(f"Rounding error stopped the fit at tau={level:g}.")


def _neighbourhood(
    whole: Simplex, leverage: Floats, size: int
) -> tuple[Simplex, Indices, float]:
    """Return a simplex on the nearest rows, those rows, and how far it may move."""
    resid = whole.resid.copy()
    resid[whole.basis.rows] = 0.0
    distance = np.abs(resid) / leverage
    rows = smallest(distance, size)
    distance[rows] = np.inf
    part = replace(whole.programme.restrict(rows, whole.dual), y=resid[rows])
    basis = rows.searchsorted(whole.basis.rows)
    return Simplex(part, basis, part.y), rows, distance.min()
