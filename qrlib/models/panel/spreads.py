"""The spread of an error less its unit's mean, by weights, scales and persistence."""

from collections.abc import Callable

import numpy as np

from qrlib.validation import Floats, Indices, Mask

_LEAST_VARIANCE = 1e-12  # tolerance: of a residual, where an error's is 1
LEAST_SCALE = 0.1  # of the mean scale, where a linear one would fall further
_LEAST_SHOWN = 0.25  # of a pattern in the scales; to restore more would magnify noise

Correlate = Callable[[Floats], Floats]  # multiplies by the errors' correlation matrix


class Spreads:
    """The residuals that the weighted means of some `groups` leave of their rows.

    Attributes
    ----------
    factors : ndarray
        Each residual's spread among even weights and independent errors, over its own.

    Examples
    --------
    The heavy row has the smallest residual, and so the largest factor.

    >>> Spreads(np.zeros(3, int), np.array([1.0, 1, 4])).factors.round(2)
    array([0.76, 0.76, 2.  ])
    """

    def __init__(
        self, groups: Indices, weights: Floats, correlate: Correlate = np.asarray
    ) -> None:
        self._groups, self._weights, self._correlate = groups, weights, correlate
        self.shares = weights / self._total(weights)
        self._with_mean = correlate(self.shares)  # an error's covariance with the mean
        self._spreads = self._spreads_of(1, self._with_mean)
        self.sizes = np.bincount(groups)[groups]
        self.factors = np.sqrt(1 - 1 / self.sizes) / self._spreads

    def _total(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._groups, values), float)[self._groups]

    def _spreads_of(self, own: Floats | float, with_mean: Floats) -> Floats:
        """Return the spreads, from each error's `own` variance and its covariance."""
        variances = own - 2 * with_mean + self._total(self.shares * with_mean)
        return np.sqrt(variances.clip(_LEAST_VARIANCE))

    def centred(self, values: Floats) -> Floats:
        """Return the `values` less their groups' weighted means."""
        return values - self._total(self.shares * values)

    def _growth(self, x: Floats) -> Floats:
        """Return the derivative of each spread, as the scales become ``1 + t * x``."""
        rise = x * (1 - self._with_mean) - self._correlate(self.shares * x)
        return (rise + self._total(self.shares * self._with_mean * x)) / self._spreads

    def response(self, x: Floats) -> Floats:
        """Return that derivative for the residuals times their `factors`."""
        return self.factors * self._growth(x)

    def bend(self, x: Floats) -> Floats:
        """Return what the `response` fails to foresee, if the scales are ``1 + x``."""
        x = x.clip(LEAST_SCALE - 1)
        scales = 1 + x
        with_mean = scales * self._correlate(self.shares * scales)
        spreads = self._spreads_of(scales**2, with_mean)
        return self.factors * (spreads - self._spreads - self._growth(x))

    def shown(self, pattern: Floats, counted: Mask | bool = True) -> float:
        """Return the share of a `centred` pattern in the scales that residuals show.

        A unit's mean carries the errors of its wide rows into its narrow ones. Rows
        that are not `counted` show nothing.

        Examples
        --------
        >>> round(Spreads(np.zeros(5, int), np.ones(5)).shown(np.arange(5) - 2.0), 2)
        0.75
        """
        weighted = self._weights * pattern
        shown = weighted @ (counted * self._growth(pattern) / self._spreads)
        return max(float(shown / (weighted @ pattern or 1)), _LEAST_SHOWN)
