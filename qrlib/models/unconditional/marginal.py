"""The distribution of the response alone, and how far to smooth it at a quantile.

Reported wages pile up at round numbers. Such *heaps* have others like them nearby, and
stand for the values between. A *spike*, such as at zero or a minimum wage, stands alone
and is real.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from qrlib.inference.density import normal_density
from qrlib.validation import Floats, Indices

# Tolerance.
_ROUNDING = 1e-12  # of a sum of shares

# These choose the bandwidth, so the estimate depends on them.
_QUARTILE = float(ndtri(0.75))  # of the standard normal
_ROWS_EACH_SIDE = 15  # the least within one bandwidth of the quantile
# Past so many rows, the bandwidth shrinks as their cube root, and not their fifth. Its
# bias then fades faster than the noise does, however bumpy the density.
_MANY_ROWS = 1000
_FEWEST_TIED = 5
# As shares of the mass in one bandwidth, which add 4% and 10% to the kernel estimate.
_LEAST_HEAP, _LEAST_SPIKE = 0.1, 0.25
_ALIKE = 1 / 4  # a neighbour with this share of a heap's mass is a heap too
_CLEARANCE = 3  # bandwidths between a quantile and a spike
_WIDEST = 0.4  # of the window around the quantile, so about half a standard deviation
_MARGIN = 1.25  # ripples bias the effects more than a lost shape does
# Rounding to one standard deviation may bias an effect by this share of it. That was
# chosen by simulation, and the intervals depend on it.
_BLUR = 0.7
_BINS, _POINTS = 500, 41
_REACH = 8  # bandwidths, beyond which the kernel is all but zero


class Smoothing(NamedTuple):
    """How to treat the response near one quantile.

    `blur` is the share of an effect by which rounding may have changed it.
    """

    bandwidth: float
    blur: float = 0.0
    is_heaped: bool = False
    is_on_spike: bool = False


class Marginal:
    """A weighted sample of one variable.

    Attributes
    ----------
    values : ndarray
        The distinct values, in order.
    position : ndarray of int
        Where each row's value stands among them.
    counts, masses : ndarray
        The number of rows, and the share of the weight, at each.
    shares : ndarray
        Each row's share of the weight.
    effective_n : float
        The number of equally weighted rows that would be as precise.

    Examples
    --------
    >>> float(Marginal(np.array([5.0, 1.0, 3.0]), np.array([3.0, 1, 1])).quantile(0.5))
    5.0
    """

    def __init__(self, y: Floats, weights: Floats) -> None:
        self.values, self.position, self.counts = np.unique(
            y, return_inverse=True, return_counts=True
        )
        self.reweigh(weights)

    def reweigh(self, weights: Floats) -> None:
        """Give the rows other weights."""
        self.shares: Floats = weights / weights.sum()
        self.effective_n = 1 / (self.shares @ self.shares)
        self.masses: Floats = np.bincount(self.position, self.shares).astype(float)
        self._cumulative = self.masses.cumsum()
        vars(self).pop("_spread", None)

    @property
    def y(self) -> Floats:
        """Each row's value."""
        return self.values[self.position]

    @property
    def heaps(self) -> Indices:
        """The places of the values that several rows share, from the heaviest down."""
        places = np.flatnonzero(self.counts >= _FEWEST_TIED)
        sizes = (self.masses[places] / _ROUNDING).round()
        return places[np.argsort(-sizes, kind="stable")]

    def _place(self, tau: float | Floats) -> Indices:
        return self._cumulative[:-1].searchsorted(np.asarray(tau) - _ROUNDING)

    def quantile(self, tau: float | Floats) -> Floats:
        """Return the least value with at least this share at or below it."""
        return self.values[self._place(tau)]

    def below(self, tau: float) -> Floats:
        """Return how much of each value's mass lies within the lowest share `tau`."""
        return ((tau - self._cumulative) / self.masses + 1).clip(0, 1)

    def smoothed_quantile(self, tau: float, bandwidth: float) -> float:
        """Return the quantile of the response plus normal noise of this spread."""
        from scipy.optimize import brentq

        start = float(self.quantile(tau))
        distances = (start - self.values) / bandwidth

        def excess(step: float) -> float:
            return float(self.masses @ ndtr(distances + step)) - tau

        return start + bandwidth * float(brentq(excess, -_REACH, _REACH))

    def near(self, tau: float) -> Indices:
        """Return the places around a quantile; at the median, between the quartiles."""
        first, last = self._place(ndtr(ndtri(tau) + np.array([-1, 1]) * _QUARTILE))
        return np.arange(first, last + 1)

    def smoothing(self, tau: float) -> Smoothing:
        """Return Silverman's bandwidth, adapted to the spread and heaps near `tau`."""
        near, place = self.near(tau), int(self._place(tau))
        first, last = near[0], near[-1]
        window = float(self.values[last] - self.values[first])
        is_end = place in (0, len(self.values) - 1)
        if not window or (is_end and self.counts[place] >= _FEWEST_TIED):
            return Smoothing(np.inf, is_on_spike=True)

        # The spread of the normal that is as crowded here; at the median, IQR / 1.35.
        spread = min(window / (2 * _QUARTILE), self._spread)
        width = 0.9 * spread * self.effective_n**-0.2
        narrow = width * min(_MANY_ROWS / self.effective_n, 1) ** (1 / 3 - 1 / 5)
        share = min(_ROWS_EACH_SIDE / self.effective_n, tau / 3, (1 - tau) / 3)
        low, high = self.quantile(np.array([tau - share, tau + share]))
        least = float(high - low) / 2
        if self.counts[near].max() < _FEWEST_TIED:
            return Smoothing(max(narrow, least))

        sizes = self.masses[near] / (self.masses[near].sum() * width / window)
        sizes *= self.counts[near] >= _FEWEST_TIED
        for k in np.argsort(-sizes, kind="stable")[: np.sum(sizes > _LEAST_HEAP)]:
            distances = np.abs(self.values - self.values[near[k]])
            is_alike = self.masses >= _ALIKE * self.masses[near[k]]
            spacing = distances[is_alike & (distances > 0)].min(initial=np.inf)
            if spacing <= window:
                span = max(window, 2 * spacing)
                start = self.values[first] - (span - window) / 2
                bridging = self._bridging(start, span, max(width, least))
                blur = self._blur(near[k], bridging / spread)
                return Smoothing(bridging, blur, is_heaped=True)
            if sizes[k] > _LEAST_SPIKE:
                if near[k] == place:
                    return Smoothing(np.inf, is_on_spike=True)
                narrow = min(narrow, distances[place] / _CLEARANCE)
        return Smoothing(max(narrow, least))

    def _blur(self, heap: Indices, width: float) -> float:
        """Return `Smoothing.blur`, given the bandwidth in standard deviations.

        Rounding moves values by up to a step, which biases an effect in proportion to
        the variance that it adds. The kernel's `width` shows the step, and so does the
        stretch of a normal distribution that the largest `heap` would fill.
        """
        mass = self.masses[heap]
        step = mass / normal_density(ndtri(self._cumulative[heap] - mass / 2))
        return _BLUR * max(width, float(step)) ** 2

    def _bridging(self, start: float, window: float, least: float) -> float:
        """Return a little over the bandwidth at which the density changes least.

        Under it the heaps leave ripples in this `window`; over it the shape is lost.
        """
        places = (self.values - start) / window
        masses, edges = np.histogram(places, _BINS, (-2, 3), weights=self.masses)
        distances = np.linspace(0, 1, _POINTS)[:, None] - (edges[1:] + edges[:-1]) / 2
        least = min(least / window, _WIDEST)
        widths = least * 2 ** np.arange(0, np.log2(_WIDEST / least) + 0.51, 0.25)
        densities = np.array(
            [normal_density(distances / h) @ masses / h for h in widths]
        )
        changes = np.log(densities[2:] / densities[:-2])
        return _MARGIN * window * float(widths[np.square(changes).sum(axis=1).argmin()])

    @cached_property
    def _spread(self) -> float:
        """The smaller of the standard deviation and the quartiles' version."""
        unit = np.ptp(self.values)
        deviations = (self.values - self.masses @ self.values) / unit
        deviation = unit * np.sqrt(self.masses @ deviations**2)
        between = np.ptp(self.quantile(np.array([0.25, 0.75]))) / (2 * _QUARTILE)
        return min(float(deviation), float(between) or np.inf)
