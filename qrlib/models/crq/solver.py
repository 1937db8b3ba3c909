"""Quantiles of a right-censored response, by following the fit as tau rises.

Peng and Huang's equation balances the events that the fit has passed against the
events that it should have passed. When tau rises by ``dtau``, every row still above
the fit, censored or not, is at risk and adds ``dtau / (1 - tau)`` expected events.

So a fit that rests on an event uses that row up little by little, at a rate set by
the rows at risk. When nothing is left of it, one simplex step takes the fit to the
next row. A censored row has nothing to use up: the fit passes it at once, unless it
is needed to keep the balance.

The path ends when the fit rests on a censored row and could rise from it without
coming nearer to, or farther from, any event above. From there on only lower bounds
would hold it in place, so the data do not identify higher quantiles. A line can dodge
that end by tilting onto the last few events at one edge of the data, so the path also
ends once few events are left and the average fitted value lies past every observation.

Every step is taken at its exact level, so there is no grid of levels to choose.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import hypot
from typing import Any, NamedTuple

import numpy as np

from qrlib.errors import InputError, SolverError
from qrlib.solvers.exact.basis import independent_rows
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.solvers.numerics.arrays import noise
from qrlib.solvers.problem import Problem
from qrlib.solvers.programme import Unbounded
from qrlib.solvers.refits.process import neighbourhood
from qrlib.solvers.warm_start.first_guess import greatest_reach
from qrlib.validation import Floats, Indices, Mask

HAIR = 1e-10  # a level is read this far below itself, so a step counts from above it
AT_ONCE = 1e-15  # a wait this short stands for none at all
_LIGHT = 1e-6  # of the mean weight; rows this light cannot pin a coefficient down
_LIGHTEST = 1e-100  # of the heaviest weight; anything lighter could underflow
_MOST_REPEATS = 1e6  # a larger ratio of weights is not taken for a count


class CensoredPath(NamedTuple):
    """How far the quantiles could be followed.

    Attributes
    ----------
    bases : ndarray of int, shape (levels, p)
        The rows that each level's fit passes through; the last fit if past `limit`.
    limit : float
        The level reached. If the path ended early, no higher one is identified.
    ray : ndarray or None
        If it ended early, a direction in which no event holds the fit, or zeros.
    """

    bases: Indices
    limit: float
    ray: Floats | None


class CensoredProblem:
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

    Examples
    --------
    Kaplan and Meier's distribution function reaches 1/4 at time 1 and 5/8 at time 3.

    >>> event = np.array([True, False, True, False])
    >>> data = CensoredProblem(np.ones((4, 1)), np.array([1.0, 2, 3, 4]), event)
    >>> path = data.follow(np.array([0.25, 0.5, 0.9]))
    >>> data.params(path.bases[:2]).ravel(), round(path.limit, 6)
    (array([1., 3.]), 0.625)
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
        self.emphasis = 1 + noise(len(kept))[::-1]
        if len(kept) < X.shape[1]:
            Problem(X, y)  # raises, and blames the columns if the user had rows enough
        with solver_arithmetic(X):
            self.problem = Problem(X[kept], y[kept])
            self.X = self.problem.design.X
            _require_heavy_rows_to_span(self.X, self.weights)
            self.y, self.scale = _break_ties(self.problem.y, self.event)
            lowest = replace(self.problem.at_level(1e-11), y=self.y)
            self.start = self.problem.optimum(lowest)
        # Events, at their mean emphasis and in the unit of the weights.
        self.few = 1.5 * np.sqrt(n_observed * X.shape[1]) * (len(y) / n_observed)
        self.horizon = np.inf if event.all() else self.y.max() + 1e-6 * self.scale
        if (self.start.resid < 0).any():
            raise InputError(
                "A censored fit starts below all the data and works upwards, so its "
                "formula needs an intercept."
            )

    def merge(self, counts: Any) -> Floats:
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

    def is_past_the_data(self, tilt: Floats, basis: Indices) -> Any:
        """Say whether the average fitted value lies above every observation."""
        return np.vecdot(tilt, self.y[basis]) > self.horizon * tilt.sum(axis=-1)

    def follow(self, taus: Floats, weights: Floats | None = None) -> CensoredPath:
        """Return the fits at the rising levels `taus`; `weights` come from `merge`."""
        weights = self.weights if weights is None else weights
        bases: list[Indices] = []
        with solver_arithmetic(self.X):
            for end, basis, ray in _Walk(self, weights).vertices():
                while len(bases) < len(taus) and (
                    taus[len(bases)] - HAIR <= end or ray is not None
                ):
                    bases.append(basis)
                if len(bases) == len(taus):
                    return CensoredPath(np.array(bases), float(end), ray)
        raise SolverError("Rounding error stopped the censored fit.")


class _Walk:
    """The simplex as it climbs, and what is left of the probability: ``1 - tau``."""

    def __init__(self, data: CensoredProblem, weights: Floats) -> None:
        self.data, self.weights, self.left = data, weights, 1.0
        self.tolerance = rounding_in_counts(weights)
        # An event's force is what is left of it, and together they balance `pull`.
        events = weights * data.event
        programme = data.problem.programme(np.zeros(len(events)), events)
        programme = replace(programme, y=data.y, pull=-events @ data.X)
        self.whole = Simplex(programme, data.start.basis, np.ones(len(events)))
        self.total = (weights * data.emphasis) @ data.X
        # How each row counts: at risk, as an event ahead, and as either on the fit.
        self.kinds = np.stack(
            [weights, events * data.emphasis, events, weights - events]
        )

    def vertices(self) -> Iterator[tuple[float, Indices, Floats | None]]:
        """Yield the level where each vertex ends, its rows, and at the last a ray."""
        whole, programme = self.whole, self.whole.programme
        n, p = programme.X.shape
        reach = greatest_reach(programme)
        size = usual = 1000 + int(2 * p * np.sqrt(n))
        for _ in range(100 + 10 * n):
            part, rows, radius = neighbourhood(whole, reach, size)
            self._look_at(part, rows)
            first_pull, shift = part.programme.pull.copy(), np.zeros(p)
            size *= 4  # unless a step succeeds
            for _ in range(200):  # then start afresh, before rounding errors build up
                resid, on, before = part.resid.copy(), rows[part.basis.rows], self.left
                slot, direction, ray = self._use_up(part, on)
                if self.left < before or ray is not None:
                    yield 1 - self.left, on, ray
                try:
                    length = part.step(slot, direction, 1e-9)
                except Unbounded:
                    if len(rows) == n:
                        yield 1 - self.left, on, direction
                    break
                if radius < np.inf:
                    shift += length * direction
                    if not hypot(*(programme.root @ shift).tolist()) < radius:
                        break
                size, resid, on = usual, part.resid, rows[part.basis.rows]
                if length > 100 * self.data.scale:  # a leap to or from an outlier
                    break
            programme.pull[:] += part.programme.pull - first_pull
            whole.resid[rows] = resid
            whole.refresh(on)
            held = whole.needed.clip(0, programme.upper[on])
            if np.abs(whole.needed - held).max() > 1e-3:  # rounding misled a step
                whole.solve()

    def _look_at(self, part: Simplex, rows: Indices) -> None:
        """Prepare to add up the rows above the fit while only `rows` change sides."""
        X, counts = self.data.X, self.kinds[:2]
        part.spans = self.weights[rows]  # a step stops at censored rows too
        self.near = np.hstack(list(counts[:, rows, None] * X[rows]))
        everywhere = ((counts * (self.whole.resid > 0)) @ X).ravel()
        far = everywhere - (part.resid > 0) @ self.near
        self.sums = np.concatenate([far, self.total])

    def _use_up(self, part: Simplex, on: Indices) -> tuple[int, Floats, Floats | None]:
        """Raise tau until a row must leave the fit, which is on the rows `on`.

        Returns that row's slot, the direction to step in, and a ray if the path ends.
        """
        data, basis, held = self.data, part.basis, self.kinds.take(on, axis=1)
        sums = self.sums.copy()
        sums[: 2 * len(on)] += (part.resid > 0) @ self.near
        shares = basis.share(sums.reshape(3, -1))
        shares[:2] -= held[:2]  # rows on the fit were counted as above it
        risk, ahead, tilt = shares[0], shares[1], shares[2]
        stock, events, censored = part.needed, held[2], held[3]
        wait, push = waits(risk, stock, events, censored, tilt, self.tolerance)
        slot = int(wait.argmin())
        direction = basis.edge(slot) * (1.0 if push[slot] > 0 else -1.0)
        if wait[slot] <= AT_ONCE:
            return slot, direction, None

        for loose in censored.nonzero()[0].tolist():
            if abs(ahead[loose]) < self.tolerance:
                return slot, direction, basis.edge(loose)
        if sum(ahead.tolist()) < data.few and data.is_past_the_data(tilt, on):
            return slot, direction, np.zeros(len(on))
        rate = (risk + stock) * (events > 0)
        spent = stock[slot] - events[slot] * (push[slot] < 0)
        spent = spent / rate[slot] if wait[slot] < 1 else 1.0
        self.left *= 1 - spent
        part.programme.pull[:] += spent * (rate @ data.X[on])
        return slot, direction, None


def rounding_in_counts(weights: Floats) -> float:
    """Return the part of a row that is too small to tell from rounding error."""
    return 1e-9 + 1e-13 * float(weights.sum(axis=-1).max())


def waits(
    risk: Floats,
    stock: Floats,
    events: Floats,
    censored: Floats,
    tilt: Floats,
    tolerance: float,
) -> tuple[Floats, Floats]:
    """Return how long each row on the fit can stay there, and which way the fit goes.

    Parameters
    ----------
    risk : ndarray
        The row's share of the rows above the fit.
    stock : ndarray
        How much of the row is left: between 0 and `events`.
    events, censored : ndarray
        The row's weight, in whichever of the two it is, and 0 in the other.
    tilt : ndarray
        The row's share of all rows. Where nothing else pushes the fit, this lifts
        it, and so finds out whether any row holds it down.
    tolerance : float
        From `rounding_in_counts`.

    Returns
    -------
    wait : ndarray
        As a share of ``1 - tau``; all but 0 for a row that must go at once.
    push : ndarray
        Positive if the fit will rise above the row, negative if it will sink.
    """
    push = risk + stock
    push += np.minimum(np.maximum(tilt, -1.0), 1.0) * (100 * tolerance)
    speed = np.maximum(push, -(push + censored))
    room = np.where(push > 0, stock, events - stock)
    room[room < tolerance] = 1e-30
    room /= speed
    room[speed < tolerance] = np.inf
    return room, push


def _with_mean_one(weights: Floats | None, n: int) -> tuple[Floats, float]:
    """Return weights that average 1, and how many observations they stand for.

    Whole multiples of the least weight stand for repeated rows.
    """
    if weights is None:
        return np.ones(n), n
    weights = np.maximum(weights / weights.max(), _LIGHTEST)
    repeats = weights / weights.min()
    are_counts = repeats.max() < _MOST_REPEATS and np.allclose(
        repeats, repeats.round(), rtol=1e-12, atol=0
    )
    return weights / weights.mean(), repeats.sum() if are_counts else n


def _require_heavy_rows_to_span(X: Floats, weights: Floats) -> None:
    """Raise if some coefficient rests only on rows that rounding would swamp."""
    is_heavy = weights >= _LIGHT
    if not is_heavy.all() and independent_rows(X[is_heavy], weights[is_heavy]) is None:
        raise InputError(
            "The weights are too uneven for a censored fit: some coefficient rests "
            f"only on rows with less than {_LIGHT:g} of the average weight. Leave "
            "those rows out, with the term or level that needs them."
        )


def _break_ties(y: Floats, event: Mask) -> tuple[Floats, float]:
    """Return the sorted `y` raised by next to nothing, and its spread.

    A row censored at the time of an event was at risk of it, so it is raised more.
    """
    values, position = np.unique(y, return_inverse=True)
    quarter = len(values) // 4
    scale = float(values[-1 - quarter] - values[quarter]) or abs(values[0]) or 1.0
    room = np.minimum(np.diff(values, append=np.inf) / 4, 1e-9 * scale)
    return y + room[position] * (noise(len(y)) + 2 * ~event), scale
