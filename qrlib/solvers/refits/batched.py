"""The simplex method for many small problems at once, which differ only in weights.

On a few hundred rows a simplex step is mostly Python's overhead, so here each array
has a row for every problem. This is the bare method, without the care that
`qrlib.solvers.exact.simplex` takes over ties and rounding. It reports the problems
that it could not finish, and its caller checks the rest.
"""

import numpy as np

from qrlib.validation import Floats, Indices


def step_together(
    X: Floats,
    resid: Floats,
    start: Indices,
    weights: Floats,
    owed: Floats,
    root: Floats,
) -> Indices:
    """Return the rows that each problem's optimum passes through, or -1 if unknown.

    Here forces are counted from their lower bound: a row above the fit supplies its
    weight, a row below it nothing, and a row on it anything between.

    Parameters
    ----------
    X, resid : ndarray
        The design, and the residuals of a fit through the rows `start`.
    start : ndarray of int
        Where every problem begins.
    weights : ndarray, shape (problems, rows)
        The weight of each row in each problem.
    owed : ndarray, shape (problems, columns)
        What the forces, times `X`, must add up to.
    root : ndarray
        Measures the length of a move, as in `Programme`.
    """
    count, p = owed.shape
    found = np.full((count, p), -1)
    # In these coordinates, the lengths of the edges are those of the inverse's columns.
    whiten = np.linalg.inv(root)
    X, owed = X @ whiten, owed @ whiten
    tolerance = 1e-12 * (np.abs(owed).sum(axis=1) + weights.sum(axis=1))[:, None]

    active = np.arange(count)
    basis = np.tile(start, (count, 1))
    inverse = np.tile(np.linalg.inv(X[start]), (count, 1, 1))
    resid = np.tile(resid, (count, 1))
    resid[:, start] = -np.inf
    for _ in range(20 + 8 * p):
        each = np.arange(len(active))
        lacking = owed[active] - (weights * (resid > 0)) @ X
        needed = np.einsum("bi,bij->bj", lacking, inverse)
        allowed = weights[each[:, None], basis]
        excess = np.maximum(needed - allowed, -needed)
        steepness = excess / np.sqrt(np.einsum("bij,bij->bj", inverse, inverse))
        going = (steepness > tolerance[active]).any(axis=1)
        slot = steepness.argmax(axis=1)
        slope = excess[each, slot] * (1 - 1e-12)
        sign = np.where(needed[each, slot] < 0, 1.0, -1.0)

        if not going.all():
            # Trust a finished problem if its forces, multiplied out, really balance.
            done = (~going).nonzero()[0]
            supplied = np.einsum("bj,bji->bi", needed[done], X[basis[done]])
            sound = np.abs(supplied - lacking[done]) <= tolerance[active[done]]
            done = done[(sound & (allowed[done] > 0)).all(axis=1)]
            found[active[done]] = basis[done]
            state = active, basis, inverse, resid, weights, slot, slope, sign
            active, basis, inverse, resid, weights, slot, slope, sign = (
                array[going] for array in state
            )
            each = each[: len(active)]
            if len(active) == 0:
                break

        edge = inverse[each, :, slot]
        change = (edge * sign[:, None]) @ X.T
        entering, length = _last_crossings(resid, change, weights, slope)
        owed[active[~(length > 0)]] = np.nan  # no row stops the fit: give up
        resid[each, basis[each, slot]] = 0.0
        change *= length[:, None]
        resid -= change
        resid[each, entering] = -np.inf
        basis[each, slot] = entering

        parts = np.einsum("bi,bij->bj", X[entering], inverse)
        edge /= parts[each, slot, None]
        parts[each, slot] -= 1.0
        inverse -= edge[:, :, None] * parts[:, None, :]
    return found


def _last_crossings(
    resid: Floats, change: Floats, weights: Floats, slope: Floats
) -> tuple[Indices, Floats]:
    """Return the row at which each loss stops falling, and the step to it (or NaN)."""
    count, n = resid.shape
    each = np.arange(count)
    entering = np.zeros(count, dtype=np.intp)
    order = np.negative(change / resid).argsort(axis=1)
    for width in (min(n, 24 + n // 8), n):  # most steps cross few rows
        first = order[each, :width] + n * each[:, None]
        used = (np.abs(change.take(first)) * weights.take(first)).cumsum(axis=1)
        stop = (used < slope[each, None]).sum(axis=1)
        entering[each] = order[each, np.minimum(stop, width - 1)]
        each = each[stop == width]
    everyone = np.arange(count)
    length = resid[everyone, entering] / change[everyone, entering]
    length[each] = np.nan
    return entering, length
