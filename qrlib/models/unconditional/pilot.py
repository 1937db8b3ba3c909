"""A rough, smooth model of a heaped response, by which to place rows within cells.

It is a normal regression of a smooth, increasing function of the response.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from qrlib.models.unconditional.grids import Function
from qrlib.models.unconditional.marginal import Marginal
from qrlib.validation import Floats, Indices

# The estimate depends on these.
BRIDGING, _SMOOTHING = 0.5, 0.3  # bandwidths in normal scores, with heaps and without
_LEAST_SCALE = 0.5  # of the average

# Their multiples fill the unit square evenly. Random draws would add noise.
_STRIDES = np.array([[2**0.5], [(5**0.5 - 1) / 2]])
_SCORES = np.linspace(-3.5, 3.5, 101)

# Tolerances.
TINY = 1e-12
_LEAST_RISE = 1e-6  # so that a curve has an inverse across a spike
_DECIMALS = 7  # so that rounding error does not order like rows


class Curve(NamedTuple):
    """An increasing function, through some `values` and their `scores`."""

    values: Floats
    scores: Floats

    @staticmethod
    def of(marginal: Marginal, width: float) -> "Curve":
        """Return the normal scores, smoothed by local lines of this bandwidth."""
        reach = -ndtri(0.5 / len(marginal.position))
        scores = _SCORES * min(1, reach / _SCORES[-1])
        distances = scores - scores[:, None]
        kernel = np.exp(-0.5 * (distances / width) ** 2)
        kernel /= kernel.sum(axis=1, keepdims=True)
        centre = np.sum(kernel * distances, axis=1, keepdims=True)
        variance = np.sum(kernel * (distances - centre) ** 2, axis=1, keepdims=True)
        lines = kernel * (1 - centre * (distances - centre) / variance)
        values = np.maximum.accumulate(lines @ marginal.quantile(ndtr(scores)))
        values += _LEAST_RISE * np.ptp(values) * scores
        return Curve(_extended(values), _extended(scores))

    def straightened(self) -> "Curve":
        """Return a line over the same values."""
        return Curve(self.values, (self.values - self.values[1]) / np.ptp(self.values))

    def score(self, y: Floats) -> Floats:
        """Return the function at `y`."""
        return np.interp(y, self.values, self.scores)

    def tame_score(self, y: Floats) -> Floats:
        """Return the `score`, with outliers pulled in."""
        return self.score(y).clip(self.scores[1], self.scores[-2])

    def cdf(self, y: Floats) -> Floats:
        """Return the normal distribution function of the `score`."""
        return ndtr(self.score(y))

    def value(self, scores: Floats) -> Floats:
        """Return the inverse of `score`."""
        return np.interp(scores, self.scores, self.values)


def _extended(points: Floats) -> Floats:
    """Return the sorted `points`, and one far beyond each end."""
    return np.r_[2 * points[0] - points[-1], points, 2 * points[-1] - points[0]]


def least_squares(Q: Floats, shares: Floats) -> Function:
    """Return a function that gives the fitted values of a regression on `Q`."""
    X = np.column_stack([np.ones(len(Q)), Q / np.abs(Q).max(axis=0).clip(TINY)])
    inverse = np.linalg.pinv(X.T * shares @ X, rtol=TINY, hermitian=True)
    return lambda values: X @ (inverse @ (X.T @ (values.T * shares).T))


def even_draws(kinds: Indices | int, index: Floats, shares: Floats) -> Floats:
    """Return two numbers a row, spread evenly among rows of one kind and like weight.

    They follow the order of the `index`, and not that of the rows.
    """
    sizes = np.log(shares / shares.max())
    keys = kinds, np.round(2 * sizes), index.round(_DECIMALS), sizes, index
    ranks = np.empty(len(index))
    ranks[np.lexsort(np.broadcast_arrays(*keys[::-1]))] = np.arange(len(index))
    return (ranks * _STRIDES + 0.5) % 1


class Pilot(NamedTuple):
    """The model in which each row's ``link(y)`` is normal, with this mean and scale."""

    link: Curve
    mean: Floats
    scale: Floats

    @staticmethod
    def of(marginal: Marginal, link: Curve, regress: Function) -> "Pilot":
        """Fit the mean and the scale by `regress`."""
        z, shares = link.tame_score(marginal.y), marginal.shares
        mean = regress(z)
        sizes = np.abs(z - mean) + TINY
        scale = (regress(sizes) / (shares @ sizes)).clip(_LEAST_SCALE)
        return Pilot(link, mean, scale * np.sqrt(shares @ sizes**2))

    def relinked(self, marginal: Marginal) -> Curve:
        """Return the link under which this model gives back the `marginal`."""
        shares = marginal.shares
        errors = ndtri(even_draws(0, self.mean, shares)[1])
        simulated = Marginal(self.mean + self.scale * errors, shares)
        return Curve(*(Curve.of(m, _SMOOTHING).values for m in (marginal, simulated)))
