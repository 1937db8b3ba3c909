"""Find the grids that a response was rounded to, such as whole dollars and fives.

Each row is taken to be rounded to a point of one of several grids, or not at all. A
point then collects that grid's share of all that lies in its *cell*. The largest heaps
suggest grids, and the likelihood says which of them are in use.

The response may be the logarithm of what was rounded, in any base and units. So grids
are even on a scale ``exp(bend * y)``, where the heaps choose the bend, which may be 0.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from qrlib.models.unconditional.marginal import Marginal
from qrlib.validation import Floats, Indices

Function = Callable[[Floats], Floats]

# Tolerances, for heaps that were converted and then rounded again, say to cents.
_UNEVEN = 0.002  # the share by which two equal distances may differ
_OFF_GRID = 0.02  # in steps
# These keep the arithmetic finite, and its rounding error out of every choice.
_NO_BEND, _MOST_BEND = 1e-12, 30
_DECIMALS = 9

# These choose the grids, so the estimate depends on them.
# So many of the largest heaps choose the bend, suggest steps, and are tried as origins.
_FOR_BEND, _FOR_STEPS, _FOR_ORIGIN = 12, 30, 2
_LEAST_BEND = 0.05  # of a logarithm
FEWEST_POINTS = 4  # of a grid must hold ties...
_LEAST_FILLED = 0.7  # ...and their cells this share of the distribution
_FULLEST_CELL = 0.6  # a grid with more in one cell cannot be told from a spike
_LEAST_SHARE = 0.04  # of the rows, for a grid to be in use
_LONE = 0.2  # the rows expected at a value that is on no grid
_BEND_STEPS, _EM_STEPS = 20, 100


class Grids(NamedTuple):
    """Some grids, and their cells at each tied value.

    Attributes
    ----------
    shares : ndarray, shape (grids,)
        Of the rows that were rounded to each.
    cells : ndarray, shape (2, grids, ties)
        Both ends of each cell. They are equal at a value that is not on the grid.
    likelihood : float
        Its logarithm, for one row.
    """

    shares: Floats
    cells: Floats
    likelihood: float


def find_grids(
    marginal: Marginal, ties: Indices, cdf: Function, lean: int = 0
) -> Grids:
    """Return the likeliest grids, given a smooth guess at the unrounded `cdf`.

    `ties` are places among the `marginal`'s values. The cells lie around their points
    if `lean` is 0, above them if it is 1, as in rounding down, and below them if -1.

    Examples
    --------
    >>> y = np.linspace(0.5, 100.5, 2000, endpoint=False).round()
    >>> y[::5] = 5 * np.round(y[::5] / 5)
    >>> marginal = Marginal(y, np.ones(2000))
    >>> grids = find_grids(marginal, np.arange(101), lambda y: (y / 100).clip(0, 1))
    >>> np.ptp(grids.cells, axis=0).max(axis=1).round(), grids.shares.round(1)
    (array([1., 5.]), array([0.8, 0.2]))
    """
    values, masses = marginal.values[ties], marginal.masses[ties]
    heaps = marginal.values[marginal.heaps]
    scale, found = _Scale.of(heaps[:_FOR_BEND]), []
    even, heaps = scale.to(values), scale.to(heaps[:_FOR_STEPS])
    # The grids share one point: the zero of what was logged, or else a large heap.
    zero = [-1 / scale.bend] * (abs(scale.bend) > _LEAST_BEND)
    for origin in [*zero, *heaps[:_FOR_ORIGIN]]:
        reaches = _reaches(even - origin, _steps(heaps - origin), masses)
        ends = scale.back(even + np.multiply.outer([lean - 1, lean + 1], reaches))
        cells = np.where(reaches > 0, ends, values)
        found.append(_fit(cells, cdf, masses, _LONE / len(marginal.position)))
    return max(found, key=lambda grids: round(grids.likelihood, _DECIMALS))


class _Scale(NamedTuple):
    """The scale ``expm1(bend * u) / bend``, where ``u = (y - origin) / unit``."""

    origin: float
    unit: float
    bend: float

    @staticmethod
    def of(heaps: Floats) -> "_Scale":
        """Return the scale on which the most triples of `heaps` are evenly spaced."""
        unit = float(np.ptp(heaps))
        first, second = np.diff(list(combinations(np.sort(heaps), 3))).T / unit

        def unevenness(bend: Floats) -> Floats:
            """Return the log ratio of each triple's two distances."""
            return np.log(
                second / first * exprel(bend * second) / exprel(-bend * first)
            )

        bends = np.zeros(len(first))  # each triple's own, by steps like Newton's
        for _ in range(_BEND_STEPS):
            bends -= 2 * unevenness(bends) / (first + second)
            bends = bends.clip(-_MOST_BEND, _MOST_BEND)
        votes = np.exp(-np.abs(unevenness(bends[:, None])) / _UNEVEN).sum(axis=1)
        bend = float(bends[votes.round(_DECIMALS // 2).argmax()])
        return _Scale(heaps[0], unit, bend if abs(bend) > _NO_BEND else _NO_BEND)

    def to(self, y: Floats) -> Floats:
        powers = self.bend * (y - self.origin) / self.unit
        return np.expm1(powers.clip(max=_MOST_BEND)) / self.bend

    def back(self, values: Floats) -> Floats:
        with np.errstate(divide="ignore"):  # a cell may reach the logarithm of zero
            powers = np.log1p((self.bend * values).clip(-1))
        return self.origin + self.unit * powers / self.bend


def _steps(heaps: Floats) -> Floats:
    """Return each distance between two heaps of which both are multiples."""
    pairs = heaps[np.array(np.triu_indices(len(heaps), 1))]
    pairs = pairs[:, pairs[0] != pairs[1]]  # a strong bend can merge two
    sizes = np.abs(pairs).max(axis=0)
    multiples = sizes / np.ptp(pairs, axis=0)
    fits = np.abs(multiples - multiples.round()) < 2 * _OFF_GRID
    steps = np.sort(sizes[fits] / multiples[fits].round())
    return steps[np.diff(np.log(steps), prepend=-np.inf) > _UNEVEN]


def _reaches(values: Floats, steps: Floats, masses: Floats) -> Floats:
    """Return, for each step, half of it at the `values` that are its multiples."""
    order = np.argsort(-masses.round(_DECIMALS), kind="stable")
    reaches = np.zeros((len(steps), len(values)))
    for reach, step in zip(reaches, steps, strict=True):
        multiples = values[order] / step
        near = np.flatnonzero(np.abs(multiples - multiples.round()) < _OFF_GRID)
        # Of several values near one point, the heaviest is the point.
        heaviest = np.unique(multiples[near].round(), return_index=True)[1]
        reach[order[near[heaviest]]] = step / 2
    return reaches


def _fit(cells: Floats, cdf: Function, masses: Floats, lone: float) -> Grids:
    """Estimate the grids' shares by the EM algorithm, and drop those of little use."""
    chances = np.ptp(cdf(cells), axis=0)
    shares = 1.0 * (
        (np.count_nonzero(chances, axis=1) >= FEWEST_POINTS)
        & (chances.sum(axis=1) > _LEAST_FILLED)
        & (chances.max(axis=1) < _FULLEST_CELL)
    )
    # The bar rises slowly, so that of two like grids one survives.
    for bar in _LEAST_SHARE * np.linspace(-1, 2, _EM_STEPS * shares.any()).clip(0, 1):
        ratios = masses / (expected := shares @ chances + lone)
        if bar:  # the heap least explained may be a spike, which must not make a grid
            ratios[np.argmax(masses - expected)] = 1
        shares *= chances @ ratios
        shares[shares < bar] = 0
    likelihood = masses @ np.log(shares @ chances + lone) - shares.sum()
    return Grids(shares[shares > 0], cells[:, shares > 0], likelihood)
