"""A design and a response, prepared once and then solved under any costs."""

import numpy as np

from qrlib.errors import InputError, SolverError
from qrlib.matrices import Matrix
from qrlib.solvers.exact.all_rows import solve_directly
from qrlib.solvers.exact.working_set import is_small, solve_from
from qrlib.solvers.numerics.arrays import noise, repeated, rough_quartiles, take_rows
from qrlib.solvers.numerics.conditioning import condition, constant_column
from qrlib.solvers.programme import NotSpanned, Programme, Unbounded, Vertex
from qrlib.solvers.warm_start.first_guess import (
    cold_guess,
    least_squares,
    level,
    reach_of_rows,
)
from qrlib.solvers.warm_start.newton import first_guess
from qrlib.validation import Floats


class Problem:
    """The rows that count, in coordinates that are safe to compute in.

    Parameters
    ----------
    X, y : array
        The design and the response.
    weights : ndarray, optional
        Non-negative. Rows of weight 0 take no part in the fit.
    """

    def __init__(self, X: Matrix, y: Floats, weights: Floats | None = None) -> None:
        self.rows = None
        if weights is not None and not weights.all():
            self.rows = weights.nonzero()[0]
            X, y, weights = take_rows(X, self.rows), y[self.rows], weights[self.rows]
        n, p = X.shape
        if n < p:
            counted = "" if self.rows is None else " with a positive weight"
            raise InputError(
                f"There are too few observations: {n}{counted}, for {p} coefficients. "
                "Use fewer columns or more rows, or a lasso penalty."
            )
        self.design = condition(X)

        # Shift the response if it is far from zero, and rescale it if it is extreme.
        low, middle, high = rough_quartiles(y)
        self.offset = np.zeros(p)
        if abs(middle) > 50 * (high - low) and (one := constant_column(X)) is not None:
            y = y - middle
            self.offset[one] = middle / X[0, one]
        self.unit = _unit(high - low or np.abs(y).max())
        self.y = y if self.unit == 1 else y / self.unit
        self.weight_unit = 1.0 if weights is None else _unit(weights.max())
        self.weights = None if weights is None else weights / self.weight_unit
        self.tilt = _Tilt(self.design.X, self.weights)
        self.reach: Floats | None = None

    def programme(self, lower: Floats, upper: Floats) -> Programme:
        """Return the programme with these bounds on the dual."""
        X, root = self.design.X, self.design.root
        return Programme(X, self.y, lower, upper, root, self.tilt, np.zeros(X.shape[1]))

    def at_level(self, tau: float) -> Programme:
        """Return the programme of the check loss at level `tau`."""
        if self.weights is None:
            n = len(self.y)
            return self.programme(repeated(tau - 1, n), repeated(tau, n))
        return self.programme((tau - 1) * self.weights, tau * self.weights)

    def optimum(
        self, programme: Programme, start: Floats | None = None, share: float = 0.0
    ) -> Vertex:
        """Return the optimal vertex of `programme`.

        `start` is a fit to search from, and `share` the share of the rows that may
        lie between it and the optimum.
        """
        try:
            return self._search(programme, start, share)
        except (NotSpanned, Unbounded):
            raise SolverError(
                "The solver could not find rows that pin down every coefficient. "
                "Look for columns that are very nearly collinear."
            ) from None

    def _search(
        self, programme: Programme, start: Floats | None, share: float
    ) -> Vertex:
        n, p = programme.X.shape
        if start is not None:
            resid = programme.X @ -start
            resid += programme.y
        if is_small(programme):
            if start is None:
                resid = least_squares(programme, level(programme))[1]
            return solve_directly(programme, resid, close=start is not None)
        if self.reach is None:
            self.reach = reach_of_rows(programme)
        if start is None:
            return solve_from(programme, cold_guess(programme, self.reach))
        share = min(max(share, 20 * p / n), 0.3)
        guess = first_guess(programme, start, resid, self.reach, share)
        return solve_from(programme, guess)

    def to_original(self, params: Floats) -> Floats:
        """Return coefficients, one fit a column if several, in the user's units."""
        return (self.design.to_original(params * self.unit).T + self.offset).T

    def from_original(self, params: Floats) -> Floats:
        """Return the user's coefficients in the coordinates of the programme."""
        return self.design.from_original(params - self.offset) / self.unit


def _unit(size: float) -> float:
    """Return 1, or a power of two near `size` if its square might not fit a float."""
    return 1.0 if 1e-20 < size < 1e20 else float(np.ldexp(0.5, np.frexp(size)[1]))


class _Tilt:
    """Prefer the lowest of several optimal fits, as a slightly smaller tau would.

    The rows count a little unequally, so that no two fits are equally low.
    """

    def __init__(self, X: Matrix, weights: Floats | None) -> None:
        self.X, self.weights = X, weights
        self.value: Floats | None = None

    def __call__(self) -> Floats:
        if self.value is None:
            emphasis = 1 + 1e-4 * noise(self.X.shape[0])
            if self.weights is not None:
                emphasis *= self.weights
            self.value = emphasis @ self.X / emphasis.mean()
        return self.value
