"""Get close to the optimum with Newton's method on a loss whose kink is rounded off.

Within a band around the fit, a row's force changes gradually with its residual
instead of jumping. Only the rows in the band give the loss curvature, so a step is
cheap. The band narrows as the fit settles.

Each narrower band starts from the forces found in the last (the method of
multipliers). Rows that are tied with the optimum then come to lie exactly on the fit,
with forces that balance, however many of them there are.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from qrlib.solvers.numerics.arrays import repeated, spread_out, take_rows
from qrlib.solvers.numerics.gram import cross_product, factorise
from qrlib.solvers.programme import Programme
from qrlib.validation import Floats, Indices


class Guess(NamedTuple):
    """A fit near the optimum.

    Attributes
    ----------
    params, resid, dual : ndarray
        Its coefficients, and each row's residual and force.
    reach : ndarray
        How far each fitted value tends to move when the fit does. Rare levels and
        outlying rows move most. Distances from the fit are ``abs(resid) / reach``.
    width : float
        Half the width of the next band, as such a distance; 0 once smoothing is over.
    """

    params: Floats
    resid: Floats
    dual: Floats
    reach: Floats
    width: float

    def take(self, rows: Indices) -> "Guess":
        """Return the same guess for some of the rows."""
        return Guess(
            self.params, self.resid[rows], self.dual[rows], self.reach[rows], self.width
        )


MARGIN = 2.5  # rows farther from the fit than this many widths can be set aside


def first_guess(
    programme: Programme,
    params: Floats,
    resid: Floats,
    reach: Floats,
    share: float,
    tied: float | None = 0.0,
) -> Guess:
    """Return a guess at `params` whose band holds about `share` of the rows.

    If that many are on the fit already, or within `tied` of it, it may well be the
    optimum, and the band then holds little else. None says that it is not.
    """
    rows = spread_out(len(resid), int(20 / share) + 100)
    sizes, scale = np.abs(resid[rows]), np.abs(programme.y[rows])
    sizes[sizes <= 1e-12 * scale + (tied or 0.0)] = 0.0
    distance = np.sort(sizes / reach[rows])
    on_fit = int(distance.searchsorted(0.0, "right"))
    wanted = int(min(share, 0.5) * len(distance))
    width = distance[min(on_fit + wanted, len(distance) - 1)] or scale.max() or 1.0

    lower, upper = programme.lower, programme.upper
    blend = 0.5  # where between its bounds a row on the fit starts
    if tied is not None and on_fit > max(wanted, 2 * len(params)):
        width /= 100
        pull, spare = programme.forces(resid - width).sum(), np.abs(resid) < width
        blend = min(max(-pull / ((upper - lower) @ spare), 0.0), 1.0)
    if programme.is_even():
        dual = repeated(lower[0] + blend * (upper[0] - lower[0]), len(resid))
    else:
        dual = lower + blend * (upper - lower)
    return Guess(params, resid, dual, reach, float(width))


def smooth(
    programme: Programme, guess: Guess, enough: int, thorough: bool = False
) -> Guess:
    """Take Newton steps until most rows can be set aside, or to the end if `thorough`.

    The end, marked by a width of 0, comes when about `enough` rows are near the fit or
    the band holds only ties.
    """
    X = programme.X
    n, p = X.shape
    params, resid, anchor, reach, width = guess
    if width == 0 or (not thorough and _mostly_far(resid, reach, width)):
        return guess
    give = programme.upper - programme.lower
    give /= reach
    metric = programme.root.T @ programme.root * (give.sum() / (2 * n))
    dual, crowded = anchor, 0.8 * n
    for _ in range(30):
        stiffness = give * (0.5 / width)
        free = stiffness * resid
        free += anchor
        dual = free.clip(programme.lower, programme.upper)
        band = (dual == free).nonzero()[0]
        count = len(band) + 1
        gradient = dual @ X + programme.pull
        # A few rows' worth of curvature everywhere covers directions the band misses.
        hessian = cross_product(take_rows(X, band), stiffness[band])
        hessian += metric * (min(0.3 * p, 0.01 * count + 1) / width)
        move = factorise(hessian)(gradient)
        change = X @ move
        stiffness *= change
        length = _line_search(programme, dual, free, stiffness, change, move, gradient)
        if not np.isfinite(length * move.sum()):
            break
        params = params + length * move
        change *= -length
        resid = np.add(resid, change, out=change)

        inside = band[:: 1 + count // 50]
        tied = np.abs(resid[inside]) < 1e-3 * width * reach[inside]
        if count > 2 * p and 2 * np.count_nonzero(tied) > len(inside) and length == 1:
            resid[band[np.abs(resid[band]) < 1e-2 * width * reach[band]]] = 0.0
            break
        moved = length * sqrt(np.square(programme.root @ move).sum())
        if moved > 0.47 * width or length < 0.3:  # not settled yet
            if count < 4 * p:
                width = min(max(width, moved / 2), 4 * width)
            continue
        shrink = min(max(1.5 * moved / width, 1.5 * sqrt(p / count), 1 / 8), 0.7)
        if count > crowded:  # narrowing did not thin the band out: these may be ties
            anchor, crowded = dual, n + 1
            continue
        anchor, width, crowded = dual, width * shrink, count * max(0.6, 1.3 * shrink)
        if MARGIN * shrink * count < 1.5 * enough:
            break
        if not thorough and _mostly_far(resid, reach, width):
            return Guess(params, resid, dual, reach, width)
    return Guess(params, resid, dual, reach, 0.0)


def _mostly_far(resid: Floats, reach: Floats, width: float) -> bool:
    """Say whether enough rows are far from the fit to be worth setting aside."""
    if len(resid) < 3000:
        return False
    rows = spread_out(len(resid), 200)
    near = np.count_nonzero(np.abs(resid[rows]) < MARGIN * width * reach[rows])
    return bool(near < 0.55 * 200)


def _line_search(
    programme: Programme,
    dual: Floats,
    free: Floats,
    rate: Floats,
    change: Floats,
    move: Floats,
    gradient: Floats,
) -> float:
    """Return a step length at which the smooth loss is nearly level.

    The forces at that length, ``free - length * rate`` clipped, are left in `dual`.
    """
    first_slope, pull = float(gradient @ move), float(programme.pull @ move)
    low, high = (0.0, first_slope), (np.inf, 0.0)  # lengths, and the slopes there
    length = 1.0
    for _ in range(12):
        np.multiply(rate, -length, out=dual)
        dual += free
        slope = float(programme.clip(dual) @ change) + pull
        if not abs(slope) > 0.3 * first_slope > 0:
            return length
        if slope > 0:
            low = (length, slope)
        else:
            high = (length, slope)
        if high[0] == np.inf:
            length *= first_slope / max(first_slope - slope, first_slope / 4)
        else:
            share = min(max(low[1] / (low[1] - high[1]), 0.1), 0.9)
            length = low[0] + share * (high[0] - low[0])
    # Still falling this far out: the rows at hand do not hold the fit in place.
    return length if high[0] < np.inf else np.inf
