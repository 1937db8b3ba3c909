"""Censored data, prepared once for the walks of the fit and of its resamples."""

from dataclasses import replace

import numpy as np

from qrlib.errors import InputError
from qrlib.solvers.exact.light_rows import require_heavy_rows_to_span
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.solvers.numerics.arrays import noise
from qrlib.solvers.problem import Problem
from qrlib.solvers.refits.reweighted import Weights
from qrlib.validation import Floats, Indices, Mask

# Where a walk that has left the data behind ends: at this many times sqrt(n p) events.
_FEW_EVENTS = 1.5
_MOST_REPEATS = 1e6  # a larger ratio of weights is not taken for a count of rows

# Tolerances on levels,
_FIRST_LEVEL = 1e-11
# on times, as shares of their spread,
_TIE_BREAKING = 1e-9  # the most by which a tied time is raised
_PAST_THE_DATA = 1e-6
_LEAP = 100  # a step this long, to or from an outlier, costs the residuals digits
# and on weights, as shares of their mean.
_LIGHT = 1e-6  # lighter rows cannot pin a coefficient down
_LIGHTEST = 1e-100  # anything lighter could underflow
_WHOLE = 1e-12  # a ratio this near to a whole number is one


class CensoredRows:
    """Censored data, sorted, with equal rows merged and ties broken.

    Parameters
    ----------
    X, y : ndarray
        The design, which must be able to fit a constant, and the observed times.
    event : ndarray of bool
        True where `y` is the time of the event, False where it is a lower bound.
    weights : ndarray, optional
        A positive number for each row. Only their ratios matter, and whole numbers
        act as repeated rows.
    """

    def __init__(
        self, X: Floats, y: Floats, event: Mask, weights: Floats | None = None
    ) -> None:
        self.row_weights, n_observed = _with_mean_one(weights, len(y))
        self.order = np.lexsort([*X.T, event, y])
        table = np.column_stack([X, event, y])[self.order]
        is_first = np.append(True, (table[1:] != table[:-1]).any(axis=1))
        self.firsts = is_first.nonzero()[0]
        self.merged = (is_first.cumsum() - 1)[self.order.argsort()]
        kept = self.order[self.firsts]
        self.event, self.weights = event[kept], self.merge(np.ones(len(y)))
        # Sums of rows that count a little unequally do not cancel by chance.
        self.generic_factors = 1 + noise(len(kept))[::-1]
        if len(kept) < X.shape[1]:
            Problem(X, y)  # raises, and blames the columns if the user had rows enough
        with solver_arithmetic(X):
            self.problem = Problem(X[kept], y[kept])
            self.X = self.problem.design.X
            require_heavy_rows_to_span(self.X, self.weights, _LIGHT, "a censored fit")
            self.y, self.scale = _break_ties(self.problem.y, self.event)
            lowest = replace(self.problem.at_level(_FIRST_LEVEL), y=self.y)
            self.start = self.problem.optimum(lowest)
        # In the unit of the weights, with each event counted by its generic factor.
        self.few_events = _FEW_EVENTS * len(y) * np.sqrt(X.shape[1] / n_observed)
        self.leap = _LEAP * self.scale
        self.horizon = self.y.max() + _PAST_THE_DATA * self.scale
        if event.all():
            self.horizon = np.inf
        if (self.start.resid < 0).any():
            raise InputError(
                "A censored fit starts below all the data and works upwards, so its "
                "formula needs an intercept."
            )

    def merge(self, counts: Weights) -> Floats:
        """Weight the `counts` (along the last axis), and add up those of equal rows."""
        weights = (counts * self.row_weights)[..., self.order]
        return np.add.reduceat(weights, self.firsts, -1)

    def params(self, bases: Indices) -> Floats:
        """Return the user's coefficients through each row of `bases`."""
        fits = np.linalg.solve(self.X[bases], self.problem.y[bases, None])
        return self.problem.to_original(fits[..., 0].T).T

    def resid(self, basis: Indices) -> Floats:
        """Return the user's residuals of the fit through the rows `basis`."""
        with solver_arithmetic(self.X):
            vertex = Simplex(self.problem.at_level(0.5), basis, self.y).vertex()
        return vertex.resid[self.merged] * self.problem.unit

    def is_past_the_data(self, lift: Floats, basis: Indices) -> Mask:
        """Say whether the average fitted value lies above every observation."""
        return np.vecdot(lift, self.y[basis]) > self.horizon * lift.sum(axis=-1)


def _with_mean_one(weights: Floats | None, n: int) -> tuple[Floats, float]:
    """Return weights that average 1, and how many observations they stand for.

    Whole multiples of the least weight stand for repeated rows.
    """
    if weights is None:
        return np.ones(n), n
    weights = np.maximum(weights / weights.max(), _LIGHTEST)
    repeats = weights / weights.min()
    are_counts = repeats.max() < _MOST_REPEATS and np.allclose(
        repeats, repeats.round(), rtol=_WHOLE, atol=0
    )
    return weights / weights.mean(), repeats.sum() if are_counts else n


def _break_ties(y: Floats, event: Mask) -> tuple[Floats, float]:
    """Return the sorted `y` raised by next to nothing, and its spread.

    A row censored at the time of an event was at risk of it, so it is raised more.
    """
    values, position = np.unique(y, return_inverse=True)
    quarter = len(values) // 4
    scale = float(values[-1 - quarter] - values[quarter]) or abs(values[0]) or 1.0
    room = np.minimum(np.diff(values, append=np.inf) / 4, _TIE_BREAKING * scale)
    return y + room[position] * (noise(len(y)) + 2 * ~event), scale
