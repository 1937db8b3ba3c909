"""The one linear programme that every fit in qrlib comes down to.

With residuals ``r = y - X @ params``, a row costs ``upper * r`` if it lies above the
fit and ``lower * r`` if it lies below, where ``lower <= 0 <= upper``. The check loss
has ``upper = tau`` and ``lower = tau - 1``.

The dual gives each row a number ``d`` between `lower` and `upper`: the force with
which the row pulls the fit upwards. A fit is optimal exactly when rows above it pull
with `upper`, rows below it pull with `lower`, and the rows on it can choose forces
that balance the rest, so that ``X.T @ d = 0``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qrlib.matrices import Matrix
from qrlib.solvers.numerics.arrays import take_rows
from qrlib.validation import Floats, Indices

EPS = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Solution:
    """An optimal fit, with the dual that proves it.

    For several levels, every attribute gains a last axis with one entry a level.

    Attributes
    ----------
    params : ndarray
        One coefficient for each column.
    loss : float
        The weighted check loss.
    dual : ndarray
        One number ``d`` for each row, between ``w * (tau - 1)`` and ``w * tau``, with
        ``X.T @ d = 0`` and ``y @ d = loss``. No fit has a loss below ``y @ d``.
    basis : ndarray of int
        As many rows as there are coefficients, which the fit passes through.
    resid : ndarray
        Observed minus fitted values; exactly 0 where the fit passes through a row.
    """

    params: Floats
    loss: Any
    dual: Floats
    basis: Indices
    resid: Floats


class Vertex(NamedTuple):
    """A fit through as many rows as it has coefficients.

    Rounding can move the fitted value of a row ``x`` by ``abs(x) @ blur``.
    """

    params: Floats
    resid: Floats
    dual: Floats
    basis: Indices
    blur: Floats


class NotSpanned(Exception):
    """The rows at hand leave some coefficient undetermined."""


class Unbounded(Exception):
    """The loss of the rows at hand falls, or stays level, all along a ray."""

    def __init__(self, direction: Floats) -> None:
        self.direction = direction


@dataclass(frozen=True)
class Programme:
    """The rows at hand, and what stands in for the rows that were set aside.

    Attributes
    ----------
    X, y, lower, upper
        The design, the response and the bounds on each row's dual.
    root : ndarray or None
        Triangular root of the whole design's ``X.T @ X / n``. It measures a change
        in the coefficients by the change in the fitted values. None if `X` is sparse.
    tilt : callable
        Gives ``c`` such that, of several optimal fits, the wanted one has the least
        ``c @ params``. It is rarely needed, so it is computed on demand.
    pull : ndarray
        ``X.T @ d`` over the rows set aside.
    mass : float
        ``sum(abs(d))`` over those rows, which bounds the rounding error in `pull`.
    """

    X: Matrix
    y: Floats
    lower: Floats
    upper: Floats
    root: Any
    tilt: Callable[[], Floats]
    pull: Floats
    mass: float = 0.0

    def forces(self, resid: Floats, tied: Floats | float = 0.0) -> Floats:
        """Return the dual that the signs of `resid` dictate; `tied` where it is 0."""
        # Overshooting and clipping beats np.where, which stumbles on random signs.
        dual = resid * 1e300
        dual += tied
        return self.clip(dual)

    def cost(self, params: Floats, resid: Floats) -> float:
        """Return the loss of a fit, up to a constant for the rows set aside."""
        return float(self.forces(resid) @ resid - self.pull @ params)

    def clip(self, dual: Floats) -> Floats:
        """Move `dual` inside its bounds, in place."""
        return dual.clip(self.lower, self.upper, out=dual)

    def is_even(self) -> bool:
        """Say whether one pair of bounds is repeated for all the rows."""
        return self.lower.strides == self.upper.strides == (0,)

    def misplaced(self, resid: Floats, dual: Floats) -> Indices:
        """Return the rows whose dual does not match their side of the fit."""
        above = (resid > 0) & (dual < self.upper)
        below = (resid < 0) & (dual > self.lower)
        return (above | below).nonzero()[0]

    def residuals(self, params: Floats, blur: Floats, basis: Indices) -> Floats:
        """Return the residuals of a vertex, with 0 for those lost in rounding."""
        resid = self.X.dot(params)
        np.subtract(self.y, resid, out=resid)
        resid[basis] = 0.0
        # A generous bound first, so that few rows need a bound of their own.
        generous = 1e4 * max(abs(self.X[basis]).dot(blur).tolist())
        close = ((resid <= generous) & (resid >= -generous)).nonzero()[0]
        close = close[resid[close].nonzero()]
        if len(close):
            rounding = abs(take_rows(self.X, close)).dot(blur)
            resid[close[np.abs(resid[close]) <= rounding]] = 0.0
        return resid

    def restrict(self, rows: Indices, dual: Floats) -> "Programme":
        """Keep `rows`, and let every other row pull with its `dual` for good."""
        kept = dual[rows]
        dual[rows] = 0.0  # for a moment, to spare a copy
        pull, mass = self.pull + dual @ self.X, self.mass + np.abs(dual).sum()
        dual[rows] = kept
        bounds = slice(len(rows)) if self.is_even() else rows
        X, y = take_rows(self.X, rows), self.y[rows]
        lower, upper = self.lower[bounds], self.upper[bounds]
        return Programme(X, y, lower, upper, self.root, self.tilt, pull, mass)

    def extend(
        self, found: Vertex, rows: Indices, dual: Floats
    ) -> tuple[Vertex, Indices]:
        """Undo `restrict`: return `found` for all rows, and those on the wrong side."""
        basis = rows[found.basis]
        resid = self.residuals(found.params, found.blur, basis)
        resid[rows], dual[rows] = found.resid, found.dual
        vertex = Vertex(found.params, resid, dual, basis, found.blur)
        return vertex, self.misplaced(resid, dual)
