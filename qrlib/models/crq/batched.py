"""Follow the censored quantiles of many resamples at once, for the bootstrap.

The steps are those of `qrlib.models.crq.solver`, with a row in each array for every
resample, so that they share Python's overhead. A resample whose residuals have
drifted through rounding is done again by itself.
"""

from typing import Any

import numpy as np

from qrlib.models.crq.solver import (
    AT_ONCE,
    HAIR,
    CensoredProblem,
    rounding_in_counts,
    waits,
)
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.validation import Floats, Indices

_CELLS = 2**16  # arrays of this size stay in the processor's cache
_FEWEST = 8  # smaller batches are slower than one resample at a time
_MOST_ROWS = 20_000  # beyond this, looking only at the rows near the fit wins


def refit_censored(data: CensoredProblem, taus: Floats, counts: Any) -> Floats:
    """Return the fit of each resample at each of the rising levels `taus`.

    Parameters
    ----------
    data : CensoredProblem
    taus : ndarray, shape (m,)
    counts : ndarray of int, shape (draws, n)
        How often each row was drawn.

    Returns
    -------
    ndarray, shape (draws, p + 1, m)
        The coefficients and, after them, 1 if the resample does not identify the
        level. The coefficients are then those of the last level that it does.
    """
    n, p = data.X.shape
    results = np.empty((len(counts), p + 1, len(taus)))
    batch = max(_CELLS // n, 2 * _FEWEST) if n <= _MOST_ROWS else 1
    for draws in np.array_split(np.arange(len(counts)), -(-len(counts) // batch)):
        weights = data.merge(counts[draws])
        bases = np.empty((len(draws), len(taus), p), dtype=np.intp)
        limits = np.full(len(draws), np.nan)
        if len(draws) >= _FEWEST:
            with solver_arithmetic(data.X):
                _follow_together(data, taus - HAIR, weights, bases, limits)
        for draw in np.isnan(limits).nonzero()[0]:
            bases[draw], limits[draw], _ = data.follow(taus, weights[draw])
        params = data.params(bases.reshape(-1, p)).reshape(bases.shape)
        results[draws, :p], results[draws, p] = params.mT, taus - HAIR > limits[:, None]
    return results


def _follow_together(
    data: CensoredProblem, taus: Floats, weights: Floats, bases: Indices, limits: Floats
) -> None:
    """Fill in `bases`, and the `limits` of the resamples whose paths can be trusted."""
    X, start, count = data.X, data.start.basis, len(weights)
    n, p = X.shape
    tolerance, columns = rounding_in_counts(weights), np.ascontiguousarray(X.T)
    active, left = np.arange(count), np.ones(count)
    basis = np.tile(start, (count, 1))
    edges = np.tile(np.linalg.inv(X[start]).T, (count, 1, 1))  # one for each slot
    held = weights[:, start]
    stock = held * data.event[start]
    # Sums over the rows above the fit, the events above it, and all rows.
    kinds = np.stack([np.ones(n), data.emphasis * data.event, data.emphasis])
    kinds = kinds.T[:, :, None] * X[:, None, :]
    leaves_sums = kinds * np.array([1, 1, 0])[:, None]
    sums = np.tensordot(weights, kinds, 1) - np.tensordot(held, leaves_sums[start], 1)
    # An infinite residual keeps steps away from rows on the fit and rows not drawn.
    resid = np.where(weights > 0, np.maximum(data.start.resid, 1e-150), np.inf)
    resid[:, start] = np.inf
    reached = np.zeros(count, dtype=np.intp)  # how many levels each has passed
    upcoming = np.append(taus, np.inf)

    for _ in range(100 + 4 * n * p):
        each = np.arange(len(active))
        risk, ahead, tilt = np.ascontiguousarray((sums @ edges.mT).swapaxes(0, 1))
        events = held * data.event[basis]
        wait, push = waits(risk, stock, events, held - events, tilt, tolerance)
        slot = wait.argmin(axis=1)
        at = each * p + slot
        wait, sinks, weight = wait.take(at), push.take(at) < 0, held.take(at)
        rate = (risk + stock) * (events > 0)
        spent = (stock.take(at) - events.take(at) * sinks) / rate.take(at)
        spent[wait <= AT_ONCE], spent[wait >= 1] = 0.0, 1.0
        loose = ((np.abs(ahead) < tolerance) & (held > events)).any(axis=1)
        loose |= (ahead.sum(axis=1) < data.few) & data.is_past_the_data(tilt, basis)
        loose &= wait > AT_ONCE
        spent[loose] = 0.0
        left *= 1 - spent
        stock -= spent[:, None] * rate

        edge = edges[each, slot]
        change = (edge * (1.0 - 2.0 * sinks)[:, None]) @ columns
        entering, length = _first_crossings(resid, change)
        passed = np.where(loose | np.isnan(length), np.inf, 1 - left)
        for draw in (passed >= upcoming[reached]).nonzero()[0].tolist():
            bases[active[draw], reached[draw] :] = basis[draw]
            reached[draw] = taus.searchsorted(passed[draw], "right")
            if reached[draw] == len(taus) and _is_true(data, basis[draw], resid[draw]):
                limits[active[draw]] = 1 - left[draw]

        leaving, row = basis.take(at), X[entering]
        from_above, arriving = resid[each, entering] > 0, weights[active, entering]
        sums += (weight * sinks)[:, None, None] * leaves_sums[leaving]
        sums -= (arriving * from_above)[:, None, None] * leaves_sums[entering]
        resid[each, leaving] = np.where(weight > 0, 0.0, np.inf)
        change *= length[:, None]
        resid -= change
        resid[each, entering] = np.inf
        basis.put(at, entering)
        held.put(at, arriving)
        stock.put(at, arriving * (from_above & data.event[entering]))

        parts = (edges @ row[:, :, None])[:, :, 0]
        edge /= parts.take(at)[:, None]
        parts.put(at, parts.take(at) - 1.0)
        edges -= np.einsum("bi,bj->bij", parts, edge)

        if not (going := reached < len(taus)).all():
            if not going.any():
                return
            state = active, left, basis, edges, held, stock, sums, resid, reached
            active, left, basis, edges, held, stock, sums, resid, reached = (
                np.ascontiguousarray(array[going]) for array in state
            )


def _first_crossings(resid: Floats, change: Floats) -> tuple[Indices, Floats]:
    """Return the first row that each fit meets, and the step to it (NaN if none)."""
    each = np.arange(len(resid))
    entering = (change / resid).argmax(axis=1)
    # A row that moves only through rounding cannot hold the fit: pass it by.
    for draw in (np.abs(change[each, entering]) < 1e-9).nonzero()[0].tolist():
        change[draw, np.abs(change[draw]) < 1e-9] = 0.0
        entering[draw] = (change[draw] / resid[draw]).argmax()
    length = resid[each, entering] / change[each, entering]
    length[~((length > 0) & (length < np.inf))] = np.nan
    return entering, length


def _is_true(data: CensoredProblem, basis: Indices, resid: Floats) -> bool:
    """Say whether `resid`, after its updates, is that of the fit through `basis`."""
    fresh = data.y - data.X @ np.linalg.lstsq(data.X[basis], data.y[basis])[0]
    agrees = np.abs(resid - fresh) <= 1e-11 * (data.scale + np.abs(data.y))
    return bool(((agrees & (resid != 0)) | np.isinf(resid)).all())
