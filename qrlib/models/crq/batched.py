"""Follow the censored quantiles of many resamples at once, for the bootstrap.

The steps are those of `qrlib.models.crq.walk`, with a line in each array for every
resample, so that they share Python's overhead. A resample that rounding has led
astray is done again by itself.
"""

from contextlib import suppress

import numpy as np

from qrlib.models.crq.hazard import AT_ONCE, rounding_in_weights, waits
from qrlib.models.crq.solver import HAIR, CensoredProblem
from qrlib.models.crq.windows import WindowedFits
from qrlib.progress import pulse
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.solvers.refits.reweighted import Weights
from qrlib.validation import Floats, Indices, Mask

# Tuning.
BATCH = 250  # resamples; this many share the overhead well
_MOST_CELLS = 2**23  # in an array of a batch, which bounds the memory
_WINDOW_PER_COLUMN = 30  # about so many rows are near a fit
_FEWEST = 16  # smaller batches are slower than one resample at a time
_MOST_STEPS, _STEPS_PER_CELL = 100, 4


def refit_censored(data: CensoredProblem, taus: Floats, counts: Weights) -> Floats:
    """Return the fit of each resample at each of the rising levels `taus`.

    Parameters
    ----------
    data : CensoredProblem
    taus : ndarray, shape (m,)
    counts : ndarray of int, shape (draws, n)
        How often each row was drawn. They multiply the weights of `data`.

    Returns
    -------
    ndarray, shape (draws, p + 1, m)
        The coefficients and, after them, 1 if the resample does not identify the
        level. The coefficients are then those of the last level that it does.
    """
    n, p = data.X.shape
    results = np.empty((len(counts), p + 1, len(taus)))
    batch = min(BATCH, 1 + _MOST_CELLS // (n + _WINDOW_PER_COLUMN * p * p))
    for draws in np.array_split(np.arange(len(counts)), -(-len(counts) // batch)):
        weights = data.merge(counts[draws])
        bases = np.empty((len(draws), len(taus), p), dtype=np.intp)
        limits = np.full(len(draws), np.nan)
        if len(draws) >= _FEWEST and n > p:
            with solver_arithmetic(data.X), suppress(np.linalg.LinAlgError):
                _follow_together(data, taus - HAIR, weights, bases, limits)
        for draw in np.isnan(limits).nonzero()[0]:
            bases[draw], limits[draw], _ = data.follow(taus, weights[draw])
        params = data.params(bases.reshape(-1, p)).reshape(bases.shape)
        results[draws, :p], results[draws, p] = params.mT, taus - HAIR > limits[:, None]
    return results


def _follow_together(
    data: CensoredProblem, taus: Floats, weights: Floats, bases: Indices, limits: Floats
) -> None:
    """Fill in `bases`, and the `limits` of the resamples whose walks can be trusted."""
    walks = _Walks(data, weights)
    fits = walks.fits
    reached = np.zeros(len(weights), dtype=np.intp)  # how many levels each has passed
    upcoming = np.append(taus, np.inf)
    for _ in range(_MOST_STEPS + _STEPS_PER_CELL * data.X.size):
        slot, sinks, has_ended = walks.raise_tau()
        basis = fits.basis.copy()
        has_ended |= walks.step(slot, sinks)

        # A vertex is the fit at the levels that it passed. The last gets the rest.
        passed = np.where(has_ended, np.inf, 1 - walks.survival)
        for k in (passed >= upcoming[reached]).nonzero()[0].tolist():
            bases[fits.active[k], reached[k] :] = basis[k]
            reached[k] = taus.searchsorted(passed[k], "right")
            if not fits.is_true(k):
                reached[k] = len(taus)
            elif reached[k] == len(taus):
                limits[fits.active[k]] = 1 - walks.survival[k]
        pulse()

        if not (going := reached < len(taus)).all():
            if not going.any():
                return
            walks.keep(going)
            reached = reached[going]


class _Walks:
    """The walks of several resamples, in the words of `qrlib.models.crq.hazard`.

    Attributes
    ----------
    fits : WindowedFits
    survival : ndarray
        ``1 - tau``, for each resample.
    basic_weights, remaining : ndarray, shape (resamples, p)
        The weight of each row on the fit, and how much of its event is still to come.
    sums : ndarray, shape (resamples, 3, p)
        The weighted rows of the design, added up over the rows above the fit, over
        the events above it, and over all rows.
    """

    def __init__(self, data: CensoredProblem, weights: Floats) -> None:
        self.data, self.weights = data, weights
        self.tolerance = rounding_in_weights(weights)
        X, start, generic = data.X, data.start.basis, data.generic_factors
        self.fits = WindowedFits(data, weights > 0)
        self.survival = np.ones(len(weights))
        self.basic_weights = weights[:, start]
        self.remaining = self.basic_weights * data.event[start]

        counted = np.column_stack([np.ones(len(X)), generic * data.event, generic])
        terms = counted[:, :, None] * X[:, None, :]
        # What the sums gain when a row comes to lie above the fit.
        self._if_above = terms * np.array([1, 1, 0])[:, None]
        self.sums = np.tensordot(weights, terms, 1)
        self.sums -= np.tensordot(self.basic_weights, self._if_above[start], 1)

    def raise_tau(self) -> tuple[Indices, Mask, Mask]:
        """Raise each tau until a row must leave the fit.

        Returns that row's slot, whether the fit sinks below it, and whether the walk
        has ended instead.
        """
        data, fits, remaining = self.data, self.fits, self.remaining
        along_edges = np.ascontiguousarray((self.sums @ fits.edges.mT).swapaxes(0, 1))
        at_risk, events_ahead, lift = along_edges
        events = self.basic_weights * data.event[fits.basis]
        censored = self.basic_weights - events
        wait, drift = waits(at_risk, remaining, events, censored, lift, self.tolerance)
        slot = wait.argmin(axis=1)
        at = fits.at(slot)
        wait, sinks = wait.take(at), drift.take(at) < 0

        is_free = (np.abs(events_ahead) < self.tolerance) & (censored > 0)
        has_ended = events_ahead.sum(axis=1) < data.few_events
        has_ended &= data.is_past_the_data(lift, fits.basis)
        has_ended = (has_ended | is_free.any(axis=1)) & (wait > AT_ONCE)

        rate = (at_risk + remaining) * (events > 0)
        hazard = np.minimum(wait, 1.0)
        hazard[(wait <= AT_ONCE) | has_ended] = 0.0
        self.survival *= 1 - hazard
        remaining -= hazard[:, None] * rate
        return slot, sinks, has_ended

    def step(self, slot: Indices, sinks: Mask) -> Mask:
        """Move each fit on, and bring the sums up to date; say if no row stopped it."""
        fits, at = self.fits, self.fits.at(slot)
        leaving, weight_out = fits.basis.take(at), self.basic_weights.take(at)
        was_above, is_lost = fits.step(slot, sinks)
        entering = fits.basis.take(at)
        weight_in = self.weights[fits.active, entering]
        from_above = weight_in * was_above
        self.sums += (weight_out * sinks)[:, None, None] * self._if_above[leaving]
        self.sums -= from_above[:, None, None] * self._if_above[entering]
        self.basic_weights.put(at, weight_in)
        self.remaining.put(at, from_above * self.data.event[entering])
        return is_lost

    def keep(self, going: Mask) -> None:
        """Drop the resamples that are not `going`."""
        self.fits.keep(going)
        self.survival, self.sums = self.survival[going], self.sums[going]
        self.basic_weights = self.basic_weights[going]
        self.remaining = self.remaining[going]
