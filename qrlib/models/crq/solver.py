"""Quantiles of a right-censored response, by following the fit as tau rises.

Peng and Huang's equation balances the events that the fit has passed against the
events that it should have passed. When tau rises by ``dtau``, every row still above
the fit, censored or not, is at risk and adds ``dtau / (1 - tau)`` expected events.

So a fit that rests on an event uses that row up little by little, at a rate set by
the rows at risk. When nothing is left of it, one simplex step takes the fit to the
next row. A censored row has nothing to use up: the fit passes it at once, unless it
is needed to keep the balance.

The walk ends when the fit rests on a censored row and could rise from it without
coming nearer to, or farther from, any event above. From there on only lower bounds
would hold it in place, so the data do not identify higher quantiles. A line can dodge
that end by tilting onto the last few events at one edge of the data, so the walk also
ends once few events are left and the average fitted value lies past every observation.

Every step is taken at its exact level, so there is no grid of levels to choose.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qrlib.errors import InputError
from qrlib.models.crq.hazard import AT_ONCE, rounding_in_weights, waits
from qrlib.solvers.exact.light_rows import require_heavy_rows_to_span
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.solvers.numerics.arrays import noise
from qrlib.solvers.problem import Problem
from qrlib.solvers.refits.reweighted import Weights
from qrlib.solvers.refits.walk import Exit, Walk
from qrlib.validation import Floats, Indices, Mask

# Where a walk that has left the data behind ends: at this many times sqrt(n p) events.
_FEW_EVENTS = 1.5
_MOST_REPEATS = 1e6  # a larger ratio of weights is not taken for a count of rows

# Tolerances on levels,
HAIR = 1e-10  # a level is read this far below itself, so a step counts from above it
_FIRST_LEVEL = 1e-11
# on times, as shares of their spread,
_TIE_BREAKING = 1e-9  # the most by which a tied time is raised
_PAST_THE_DATA = 1e-6
_LEAP = 100  # a step this long, to or from an outlier, costs the residuals digits
# and on weights, as shares of their mean.
_LIGHT = 1e-6  # lighter rows cannot pin a coefficient down
_LEAST_STOPPING = 1e-9  # a step passes lighter rows by
_LIGHTEST = 1e-100  # anything lighter could underflow
_MISLED = 1e-3  # a dual this far beyond its bounds is no rounding error
_WHOLE = 1e-12  # a ratio this near to a whole number is one


class CensoredFits(NamedTuple):
    """How far the quantiles could be followed.

    Attributes
    ----------
    bases : ndarray of int, shape (levels, p)
        The rows that each level's fit passes through; the last fit if past `limit`.
    limit : float
        The level reached. If the walk ended early, no higher one is identified.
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
    >>> fits = data.follow(np.array([0.25, 0.5, 0.9]))
    >>> data.params(fits.bases[:2]).ravel(), round(fits.limit, 6)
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

    def follow(self, taus: Floats, weights: Floats | None = None) -> CensoredFits:
        """Return the fits at the rising levels `taus`; `weights` come from `merge`."""
        weights = self.weights if weights is None else weights
        bases: list[Indices] = []
        with solver_arithmetic(self.X):
            for end, basis, ray in _CensoredWalk(self, weights).vertices():
                while len(bases) < len(taus) and (
                    taus[len(bases)] - HAIR <= end or ray is not None
                ):
                    bases.append(basis)
                if len(bases) == len(taus):
                    break
        return CensoredFits(np.array(bases), float(end), ray)


class _CensoredWalk(Walk):
    """The simplex as it climbs, in the words of `qrlib.models.crq.hazard`.

    An event's dual is the part of it that remains: all of it above the fit, and none
    below. The events that have been expected so far enter as a score set aside.
    """

    least_near_rows = 1000
    slope = _LEAST_STOPPING

    def __init__(self, data: CensoredProblem, weights: Floats) -> None:
        self.data, self.weights, self.survival = data, weights, 1.0
        self.tolerance = rounding_in_weights(weights)
        self.longest_step = _LEAP * data.scale
        events, generic = weights * data.event, data.generic_factors
        programme = data.problem.programme(np.zeros(len(events)), events)
        programme = replace(programme, y=data.y, aside_score=-events @ data.X)
        super().__init__(Simplex(programme, data.start.basis, np.ones(len(events))))
        self.total = (weights * generic) @ data.X
        # How each row counts: at risk, as an event ahead, and as either on the fit.
        self.kinds = np.stack([weights, events * generic, events, weights - events])

    def look_at(self, part: Simplex, rows: Indices) -> None:
        """Prepare to add up the rows above the fit while only `rows` change sides."""
        X, counts = self.data.X, self.kinds[:2]
        part.spans = self.weights[rows]  # a step stops at censored rows too
        self.first_score = part.programme.aside_score.copy()
        self.near = np.hstack(list(counts[:, rows, None] * X[rows]))
        everywhere = ((counts * (self.whole.resid > 0)) @ X).ravel()
        far = everywhere - (part.resid > 0) @ self.near
        self.sums = np.concatenate([far, self.total])

    def find_exit(self, part: Simplex, on: Indices) -> Exit:
        """Raise tau until a row must leave the fit, or the walk ends."""
        data, basis, counts = self.data, part.basis, self.kinds.take(on, axis=1)
        sums = self.sums.copy()
        sums[: 2 * len(on)] += (part.resid > 0) @ self.near
        along_edges = basis.along_edges(sums.reshape(3, -1))
        along_edges[:2] -= counts[:2]  # rows on the fit were counted as above it
        at_risk, events_ahead, lift = along_edges[0], along_edges[1], along_edges[2]
        remaining, events, censored = part.basic_dual, counts[2], counts[3]
        wait, drift = waits(at_risk, remaining, events, censored, lift, self.tolerance)
        slot = int(wait.argmin())
        direction = basis.edge(slot) * (1.0 if drift[slot] > 0 else -1.0)
        if wait[slot] <= AT_ONCE:
            return Exit(1 - self.survival, slot, direction)

        for free in censored.nonzero()[0].tolist():
            if abs(events_ahead[free]) < self.tolerance:
                return Exit(1 - self.survival, slot, direction, basis.edge(free))
        are_few = sum(events_ahead.tolist()) < data.few_events
        if are_few and data.is_past_the_data(lift, on):
            return Exit(1 - self.survival, slot, direction, np.zeros(len(on)))

        rate = (at_risk + remaining) * (events > 0)
        room = remaining[slot] - events[slot] * (drift[slot] < 0)
        hazard = room / rate[slot] if wait[slot] < 1 else 1.0
        self.survival *= 1 - hazard
        part.programme.aside_score[:] += hazard * (rate @ data.X[on])
        return Exit(1 - self.survival, slot, direction)

    def refresh(self, part: Simplex, on: Indices) -> None:
        """Hand on the newly expected events, and mend a step that rounding misled."""
        whole, programme = self.whole, self.whole.programme
        programme.aside_score[:] += part.programme.aside_score - self.first_score
        whole.refresh(on)
        if whole.excess.max() > _MISLED:
            whole.solve()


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
