"""The simplex method for many small problems at once, which differ only in weights.

Here a dual is counted from its lower bound: it is the weight of a row above the fit, 0
for a row below it, and anything between for a row on it.
"""

import numpy as np

from qrlib.solvers.refits.pivots import Vertices
from qrlib.validation import Floats, Indices, Mask

# Tolerance.
_ROUNDING = 1e-12  # of a sum over the rows, as a share of their sizes

# Tuning. A problem that needs more steps is left to the careful solver.
_MOST_STEPS, _STEPS_PER_COLUMN = 20, 8
_ROWS_TRIED_FIRST, _SHARE_TRIED_FIRST = 24, 1 / 8


def step_together(
    X: Floats,
    resid: Floats,
    start: Indices,
    weights: Floats,
    target: Floats,
    root: Floats,
) -> Indices:
    """Return the rows that each problem's optimum passes through, or -1 if unknown.

    Parameters
    ----------
    X, resid : ndarray
        The design, and the residuals of a fit through the rows `start`.
    start : ndarray of int
        Where every problem begins.
    weights : ndarray, shape (problems, rows)
        The weight of each row in each problem.
    target : ndarray, shape (problems, columns)
        What the duals, times `X`, must add up to.
    root : ndarray
        Measures the length of a move, as in `Programme`.
    """
    count, p = target.shape
    found = np.full((count, p), -1)
    # In these coordinates, an edge's length is how far it moves the fitted values.
    whiten = np.linalg.inv(root)
    X, target = X @ whiten, target @ whiten
    tolerance = _ROUNDING * (np.abs(target).sum(axis=1) + weights.sum(axis=1))[:, None]

    fits = Vertices(X, resid, start, count)
    for _ in range(_MOST_STEPS + _STEPS_PER_COLUMN * p):
        lacking = target - (weights * (fits.resid > 0)) @ X
        dual = np.einsum("bji,bi->bj", fits.edges, lacking)
        upper = weights[fits.each[:, None], fits.basis]
        excess = np.maximum(dual - upper, -dual)
        lengths = np.sqrt(np.einsum("bji,bji->bj", fits.edges, fits.edges))
        steepness = excess / lengths
        slot = steepness.argmax(axis=1)
        at = fits.at(slot)
        slope, sinks = excess.take(at) * (1 - _ROUNDING), dual.take(at) >= 0

        if not (going := steepness.take(at) > tolerance[:, 0]).all():
            proved = ~going & _add_up(dual, X[fits.basis], lacking, tolerance)
            # Where several fits are equally good, the careful solver must choose.
            proved &= steepness.take(at) < -tolerance[:, 0]
            found[fits.active[proved]] = fits.basis[proved]
            if not going.any():
                break
            fits.keep(going)
            weights, target, tolerance = weights[going], target[going], tolerance[going]
            slot, slope, sinks = slot[going], slope[going], sinks[going]

        change = fits.change(slot, sinks)
        entering, length = _last_crossings(fits.resid, change, weights, slope)
        target[~(length > 0)] = np.nan  # no row stops the fit: give up
        fits.pivot(slot, entering, length, change)
    return found


def _add_up(dual: Floats, rows: Floats, wanted: Floats, tolerance: Floats) -> Mask:
    """Say whether each problem's duals, times their rows, really give `wanted`."""
    error = np.einsum("bj,bji->bi", dual, rows) - wanted
    return (np.abs(error) <= tolerance).all(axis=1)


def _last_crossings(
    resid: Floats, change: Floats, weights: Floats, slope: Floats
) -> tuple[Indices, Floats]:
    """Return the row at which each loss stops falling, and the step to it (or NaN)."""
    count, n = resid.shape
    each = unfinished = np.arange(count)
    entering = np.zeros(count, dtype=np.intp)
    order = np.negative(change / resid).argsort(axis=1)
    few = min(n, _ROWS_TRIED_FIRST + int(_SHARE_TRIED_FIRST * n))
    for width in (few, n):  # most steps cross few rows
        first = order[unfinished, :width] + n * unfinished[:, None]
        used = (np.abs(change.take(first)) * weights.take(first)).cumsum(axis=1)
        stop = (used < slope[unfinished, None]).sum(axis=1)
        entering[unfinished] = order[unfinished, np.minimum(stop, width - 1)]
        unfinished = unfinished[stop == width]
    length = resid[each, entering] / change[each, entering]
    length[unfinished] = np.nan
    return entering, length
