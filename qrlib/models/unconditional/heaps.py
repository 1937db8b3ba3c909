"""Undo rounding: give each heaped row a value that it may have had before.

Rounding changes how the covariates go with the response, and spreading a heap evenly
changes that further. So each row is given one of the grids that it may have been
rounded to, and a value in that grid's cell, by a *pilot* model of the response at its
covariates. The pilot only places rows within cells, so the finer they are, the less it
matters.

Multiple imputation would draw such values at random, several times. Here one evenly
spread set of draws stands for their average.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from qrlib.inference.ties import rounding_remarks
from qrlib.models.unconditional.direction import Heaps, find_leans
from qrlib.models.unconditional.grids import FEWEST_POINTS, Grids, find_grids
from qrlib.models.unconditional.marginal import Marginal, Smoothing
from qrlib.models.unconditional.pilot import (
    BRIDGING,
    TINY,
    Curve,
    Pilot,
    even_draws,
    least_squares,
)
from qrlib.validation import Floats, Indices, Mask

# The estimate depends on these.
_LEAST_HEAP = 0.005  # the share of the weight that two heaps must each hold
_ROUNDS = 3  # of fitting the pilot and drawing from it
_HABIT_STEPS = 2  # of the EM algorithm, in each round
_LARGEST = 9  # most of so many heaps must be explained
_MOST_EXCESS = 1.4  # times what the grids explain; a larger heap is partly real...
_NOISE = 3  # ...if it passes that by so many standard errors
_RAREST = 0.1  # of a grid's share, at any covariates

# These say how far to doubt the grids. They were chosen by simulation, and the
# intervals depend on them.
_CHANCE = 1.5  # standard errors, by which a heap may differ from what the grids expect
_FULL_MISFIT = 0.015  # with this share of nearby rows misplaced, they earn no credit
# A heap of this share, and so many times all that lies beyond it, may be a legal limit.
# The lower ratio is enough if it so exceeds a tail drawn from these scores inwards.
_LEAST_LIMIT, _LIMIT_RATIOS = 0.02, (2, 5)
_LIMIT_EXCESS, _INNER_SCORES = 1.2, np.array([[0.4], [1.2]])
_MAY_BE_ZERO = 0.6  # inside a real spike the effects are 0, which this blur reaches

_NOTABLE_BLUR = 0.01  # a smaller one gets no note
_UNDONE = (
    "The response is heaped. The estimates are for its values before rounding, which "
    "is taken to be {}."
)
_WAYS = {0: "to the nearest round number", 1: "downwards", -1: "upwards"}


class Unheaped(NamedTuple):
    """A response as it was `reported`, and as it may have been `before` rounding.

    Attributes
    ----------
    reported, before : Marginal
        They are the same if no grids explain the heaps.
    misfits : ndarray
        At each reported value, the mass by which the grids miss it, beyond chance.
    lean : int or None
        As in `find_grids`, if any rounding was undone.
    """

    reported: Marginal
    before: Marginal
    misfits: Floats
    lean: int | None = None

    @property
    def is_undone(self) -> bool:
        """Whether any rounding was undone."""
        return self.lean is not None

    def smoothing(self, tau: float) -> Smoothing:
        """Return how to smooth `before`, and the blur that may be left in it."""
        own = self.before.smoothing(tau)
        if not self.is_undone:
            return own
        rough = self.reported.smoothing(tau)
        if own.is_heaped:  # the grids have failed here
            return rough if rough.is_heaped else own
        near = self.reported.near(tau)
        misfit = self.misfits[near].sum() / self.reported.masses[near].sum()
        place = self.reported.values.searchsorted(self.reported.quantile(tau))
        is_limit = bool(self.misfits[place] >= self.reported.masses[place])
        is_inside = is_limit or rough.is_on_spike
        most = max(rough.blur, _MAY_BE_ZERO if is_inside else min(misfit, _MAY_BE_ZERO))
        return own._replace(blur=most * min(misfit / _FULL_MISFIT, 1))


def unheaped(y: Floats, weights: Floats, Q: Floats) -> Unheaped:
    """Return the response before and after rounding.

    `Q` holds the covariates, in well-conditioned columns.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(0, [[1], [0.5]], (2, 5000))
    >>> found = unheaped(np.round(x + noise), np.ones(5000), x[:, None])
    >>> [round(float(np.std(m.y - x)), 1) for m in (found.reported, found.before)]
    [0.6, 0.5]
    """
    return unheaped_groups([(y, weights, Q)])[0]


def unheaped_groups(groups: list[tuple[Floats, Floats, Floats]]) -> list[Unheaped]:
    """Return `unheaped` for each group's arguments. Each may have its own grids."""
    reported = [Marginal(y, weights) for y, weights, _ in groups]
    found = [_find(each, Q) for each, (*_, Q) in zip(reported, groups, strict=True)]
    leans = iter(find_leans([heaps for heaps in found if heaps]))
    return [
        _undo(heaps, next(leans)) if heaps else _as_it_is(marginal)
        for marginal, heaps in zip(reported, found, strict=True)
    ]


def _as_it_is(reported: Marginal) -> Unheaped:
    return Unheaped(reported, reported, np.zeros(len(reported.values)))


def _find(reported: Marginal, Q: Floats) -> Heaps | None:
    largest = reported.heaps
    if len(largest) < FEWEST_POINTS or reported.masses[largest[1]] < _LEAST_HEAP:
        return None
    ties, curve = np.flatnonzero(reported.counts > 1), Curve.of(reported, BRIDGING)
    grids = find_grids(reported, ties, curve.cdf)
    return Heaps(reported, ties, grids, curve, Q) if len(grids.shares) else None


def _undo(heaps: Heaps, lean: int) -> Unheaped:
    reported, ties, regress = heaps.marginal, heaps.ties, heaps.regress
    grids, curve = heaps.under(lean)
    rounding = _Rounding(reported, ties, grids, heaps.Q, curve)
    if np.median(rounding.explained[ties.searchsorted(reported.heaps[:_LARGEST])]) < 1:
        return _as_it_is(reported)
    misfits = np.zeros(len(reported.values))
    misfits[ties] = rounding.misfits

    draws = even_draws(reported.position, heaps.index, reported.shares)
    draws = draws[:, rounding.rows]
    pilot = Pilot.of(reported, curve.straightened(), regress)
    for _ in range(_ROUNDS - 1):
        current = rounding.undone(pilot, draws)
        pilot = Pilot.of(current, pilot.relinked(current), regress)
    return Unheaped(reported, rounding.undone(pilot, draws), misfits, lean)


def heap_remarks(
    taus: list[float], blur: Floats, responses: list[Unheaped]
) -> list[str]:
    """Return a summary's notes on what was done about the heaps of each group."""
    ways = dict.fromkeys(_WAYS[r.lean] for r in responses if r.lean is not None)
    undone = _UNDONE.format(" in the reference group, and otherwise ".join(ways))
    return [undone] * bool(ways) + rounding_remarks(taus, blur > _NOTABLE_BLUR)


def _may_be_limit(
    marginal: Marginal, ties: Indices, grids: Grids, curve: Curve
) -> Mask:
    """Return which `ties` are heaps with so little beyond that a law may be the cause.

    Such a heap bends the `curve` until it seems explained. So it is compared with what
    the grids would make of a normal tail, drawn through the curve on its inner side.
    """
    masses = marginal.masses[ties]
    below = marginal.masses.cumsum()[ties] - masses
    beyond = np.minimum(below, 1 - below - masses)
    inwards = np.where(below == beyond, 1, -1)
    scores = inwards * (ndtri((beyond + masses).clip(max=1 - TINY)) + _INNER_SCORES)
    (start, end), values = scores, curve.value(scores)
    line = start + (grids.cells - values[0]) * (end - start) / (values[1] - values[0])
    expected = grids.shares @ np.ptp(ndtr(line), axis=0)
    least = masses * (1 - 2 / np.sqrt(marginal.counts[ties]))  # allowing for chance
    ratios = np.where(least > _LIMIT_EXCESS * expected, *_LIMIT_RATIOS)
    return masses > np.maximum(ratios * beyond, _LEAST_LIMIT) + TINY


class _Rounding:
    """Who rounds to which of the `grids`, among the `rows` with tied values.

    Attributes
    ----------
    habits : ndarray, shape (rows, grids)
        The chance of each grid, at a row's covariates and size of response.
    explained : ndarray, shape (ties,)
        The share of each heap that is taken for rounding. The rest is real.
    misfits : ndarray, shape (ties,)
        As in `Unheaped`.
    """

    def __init__(
        self, marginal: Marginal, ties: Indices, grids: Grids, Q: Floats, curve: Curve
    ) -> None:
        self.marginal, self.grids = marginal, grids
        self.rows = np.flatnonzero(marginal.counts[marginal.position] > 1)
        self.tie = ties.searchsorted(marginal.position[self.rows])  # of each such row
        columns = np.column_stack([Q, curve.tame_score(marginal.y)])
        self.regress = least_squares(columns, marginal.shares)
        self.habits = np.tile(grids.shares, (len(self.rows), 1))
        self.explained = np.ones(len(ties))
        self.may_be_limit = _may_be_limit(marginal, ties, grids, curve)
        in_cells = np.ptp(curve.cdf(grids.cells), axis=0).T[self.tie]
        for _ in range(_HABIT_STEPS):
            self._chances(in_cells)
            self.explained, self.misfits = self._compare(ties, in_cells)

    def _compare(self, ties: Indices, in_cells: Floats) -> tuple[Floats, Floats]:
        """Return `explained` and `misfits`, from the heaps that the `habits` make."""
        marginal = self.marginal
        masses, counts = marginal.masses[ties], marginal.counts[ties]
        chances = np.sum(self.habits * in_cells, axis=1) * marginal.shares[self.rows]
        expected = np.bincount(self.tie, chances) / masses**2  # over what is there
        errors = np.sqrt(expected / counts)
        is_real = _MOST_EXCESS * expected + _NOISE * (errors + 1 / counts) < 1
        # An end is a limit, and a value on no grid was not rounded.
        is_inner = (ties > 0) & (ties < len(marginal.values) - 1) & (expected > 0)
        misfits = masses * (np.abs(expected - 1) - _CHANCE * errors).clip(0)
        # A round minimum wage looks like a heap on a steep slope, so all is in doubt.
        misfits = np.where(self.may_be_limit, masses, misfits)
        return np.where(is_real, expected, 1) * is_inner, misfits * is_inner

    def _chances(self, in_cells: Floats) -> Floats:
        """Return each row's chance of each grid, given its value; refit `habits`."""
        chances = np.zeros((len(self.marginal.position), len(self.grids.shares)))
        odds = self.habits * in_cells
        totals = odds.sum(axis=1, keepdims=True)
        odds *= self.explained[self.tie, None] / np.where(totals > 0, totals, 1)
        chances[self.rows] = odds
        self.habits = self.regress(chances)[self.rows].clip(_RAREST * self.grids.shares)
        return odds

    def undone(self, pilot: Pilot, draws: Floats) -> Marginal:
        """Return the response, after drawing each row's grid and value in its cell."""
        rows, tie, cells = self.rows, self.tie, self.grids.cells
        mean, scale = pilot.mean[rows], pilot.scale[rows]
        low, high = ndtr((pilot.link.score(cells)[:, :, tie] - mean) / scale)
        in_cells = ((high - low + TINY) * (cells[1] > cells[0])[:, tie]).T
        for _ in range(_HABIT_STEPS):
            chances = self._chances(in_cells)
        grid = np.sum(chances.cumsum(axis=1) <= draws[0, :, None], axis=1)
        moves = np.flatnonzero(grid < len(low))
        grid, y = grid[moves], self.marginal.y
        low, high = low[grid, moves], high[grid, moves]
        z = mean[moves] + scale[moves] * ndtri(low + draws[1, moves] * (high - low))
        y[rows[moves]] = pilot.link.value(z).clip(*cells[:, grid, tie[moves]])
        return Marginal(y, self.marginal.shares)
