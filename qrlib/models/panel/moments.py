"""Machado and Santos Silva's quantiles via moments, on arrays.

The model is ``y = a + x @ beta + (d + x @ gamma) * u``, with effects ``a`` and ``d``.
If the quantile of ``u`` is ``q``, the slopes of that of ``y`` are ``beta + q * gamma``.
Least squares gives `beta`; least squares on its absolute residuals gives `gamma`; and
``q`` is a quantile of the residuals over their fitted scales.

A unit's few residuals lie closer to their own mean than its errors do, so ``q * gamma``
comes out too small, by an amount proportional to one over the unit's rows. With every
unit cut in two that error doubles, so twice the first estimate less the second is free
of it. That is the half-panel jackknife. `beta` has no such bias, and is left alone.
Weights that vary within a unit, and errors that persist, call for more: a `Correction`.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from qrlib.inference.density import hall_sheather
from qrlib.models.panel.correction import Correction
from qrlib.models.panel.location import Location
from qrlib.solvers.effects import Effects
from qrlib.validation import Floats, Indices

# Tolerances.
_LEAST_SCALE = 1e-9  # of the mean scale; a row with less lies beyond every quantile
# Of the mean scale. It keeps single rows from ruling the standard errors.
_SMALL_SCALE = 0.1
_INWARDS = 0.03  # a bend that adds this share to the scale's slopes may fall short

Total = Callable[[Floats], Floats]  # sums over each cluster's rows


class Scale:
    """The model of the scale and the quantiles of ``u``, from one set of residuals.

    Parameters
    ----------
    location : Location
    effects : Effects
        Those of whole units, or of their halves.
    factors : ndarray or None
        Those of a `Correction`. With them, a unit's rows also count alike in its scale
        and in ``q``. A heavy row would otherwise be measured mostly against itself.
    taus : ndarray
    """

    def __init__(
        self, location: Location, effects: Effects, factors: Floats | None, taus: Floats
    ) -> None:
        self._within = within = location.long
        self._weights, self._taus = within.weights, taus
        is_whole = effects is location.panel.effects
        self._remove = within.remove if is_whole else effects.remover(within.weights)
        self._remove_scale = self._remove
        if factors is not None and (evened := location.evened) is not None:
            self._weights, self._remove_scale = evened, effects.remover(evened)
        self._factors = np.ones(1) if factors is None else factors
        self.resid = self._remove(location.resid) * self._factors
        self.sizes = np.abs(self.resid)
        self.gamma, self.errors = within.fit(self.sizes)
        self.scales = self.sizes - self._remove_scale(self.errors)
        self._typical = np.average(self.sizes, weights=within.weights)
        u = self.resid / np.maximum(self.scales, _LEAST_SCALE * self._typical or 1)
        self._u, self._sorted, weights = u, np.sort(u), self._weights
        if weights.min() < weights.max():
            weights = weights[self._order]
        self._share_below = weights.cumsum() / weights.sum()
        self.q = self._sorted[self._place(taus)]

    @property
    def unscaled(self) -> Floats:
        """The share of each level's tail whose scales are not positive."""
        shares = self._weights * (self.scales <= 0) / self._weights.sum()
        below, above = shares @ (self._u < 0), shares @ (self._u > 0)
        return np.maximum(below / self._taus, above / (1 - self._taus))

    @cached_property
    def _order(self) -> Indices:
        """The rows in order of ``u``; finding them takes longer than sorting it."""
        return self._u.argsort()

    def _place(self, levels: Floats) -> np.ndarray:
        # In floating point a sum of shares can fall just short of its level.
        return self._share_below.searchsorted(levels - 1e-10)

    def influence(self, total: Total, beta: Floats) -> tuple[Floats, Floats]:
        """Return what each cluster adds to `gamma`, and to `q` at each level.

        `beta` is what it adds to `beta`.
        """
        within, shares = self._within, self._weights / self._weights.sum()
        X = self._remove(within.X)
        falls = self._factors[:, None] * X  # how the residuals fall as beta rises
        signed = np.sign(self.resid)[:, None] * falls  # and how their sizes do
        gamma = total(within.shares * self.errors[:, None])
        gamma -= beta @ (signed.T @ within.shares)
        signed -= self._remove_scale(signed)  # and how the scale's effects then fall
        if self._remove_scale is not self._remove:
            X = self._remove_scale(X)
        scales = np.maximum(self.scales, _SMALL_SCALE * self._typical)
        found = []
        for tau, q, place in zip(
            self._taus, self.q, self._place(self._taus), strict=True
        ):
            h = hall_sheather(tau, round(1 / (shares @ shares)))
            low, high = self._place(np.array([tau - h, tau + h]))
            sparsity = (self._sorted[high] - self._sorted[low]) / (2 * h)
            signs = np.full(len(shares), tau)
            signs[self._order[: place + 1]] -= 1
            # The quantile also moves as the values of u around it do.
            near = self._order[low : high + 1]
            mean = shares[near] / scales[near] / shares[near].sum()
            by_beta = mean @ (q * signed[near] - falls[near])
            by_gamma = -q * mean @ X[near]
            found.append(
                sparsity * total(shares * signs) + beta @ by_beta + gamma @ by_gamma
            )
        return gamma, np.stack(found)


class Moments:
    """The estimates from a `location`, with a `correction` or without.

    Attributes
    ----------
    whole : Scale
    shifts, jackknife : ndarray
        ``q * gamma`` after any jackknife, and what that added to it.
    bend : ndarray
        What is taken off for large changes in the scale of errors that persist.
    understated : ndarray or None
        The scale's slopes over its mean, if the residuals' sizes may understate them.
    coef : ndarray
        The slopes, a column for each level.
    lift : ndarray
        What is added to the average unit's quantiles. It starts at zero.
    """

    def __init__(
        self, location: Location, taus: Floats, correction: Correction | None
    ) -> None:
        self.location, self._panel = location, location.panel
        self._resid, self._correction = location.resid, correction
        factors = correction.factors[0] if correction else None
        self.whole = Scale(location, self._panel.effects, factors, taus)
        self._parts, self._stretch = [(1.0, self.whole)], np.eye(len(location.beta))
        if correction is not None:
            assert self._panel.halves is not None
            halved = Scale(location, self._panel.halves, correction.factors[1], taus)
            self._parts = [(2.0, self.whole), (-1.0, halved)]
            self._stretch = correction.stretch
        self.shifts = sum(c * np.outer(s.gamma, s.q) for c, s in self._parts)
        self.jackknife = self.shifts - np.outer(self.whole.gamma, self.whole.q)
        stretched = self._stretch @ self.shifts
        self.bend, self.understated = np.zeros(stretched.shape), None
        if correction and correction.bend:
            gamma = self._stretch @ sum(c * s.gamma for c, s in self._parts)
            bend = correction.bend(gamma / self.mean_size)
            self.bend = bend.whole @ stretched
            if np.trace(bend.whole) < -_INWARDS:
                self.understated = (gamma - bend.whole @ gamma) / self.mean_size
            self._stretch = self._stretch - bend.marginal @ self._stretch
        self.coef = location.beta[:, None] + stretched - self.bend
        self.lift = np.zeros(len(taus))

    @property
    def unscaled(self) -> Floats:
        """The largest `Scale.unscaled` of the parts."""
        return np.max([scale.unscaled for _, scale in self._parts], axis=0)

    @cached_property
    def sizes(self) -> Floats:
        """Numbers whose mean in a unit is its scale, in proportion to the others'.

        With the correction, each gets back the spread that its unit's mean took, and a
        short unit has the average scale of the rest.
        """
        panel, sizes = self._panel, self.whole.sizes
        if panel.halves is None:
            return sizes
        units = panel.effects.codes[panel.effects.largest]
        sizes = sizes / np.sqrt(1 - 1 / np.bincount(units).clip(2))[units]
        typical = np.average(sizes, weights=self.location.weights * panel.is_long)
        return np.where(panel.is_long, sizes, typical)

    @property
    def mean_size(self) -> float:
        """The weighted mean of the `sizes`."""
        return float(np.average(self.sizes, weights=self.location.weights))

    @property
    def heights(self) -> Floats:
        """How far the average unit's quantiles lie above its mean."""
        return self.mean_size * self.whole.q + self.lift

    @cached_property
    def _scales(self) -> Floats:
        """The effects in the `sizes`, over their mean."""
        return (self.sizes - self.location.within.remove(self.sizes)) / self.mean_size

    @cached_property
    def _shown(self) -> float:
        """The share of the differences in scale between periods that `_scales` show."""
        assert self._correction is not None
        spreads = self._correction.spreads
        return spreads.shown(spreads.centred(self._scales), self._panel.is_long)

    def _hidden(self, effects: Floats) -> Floats:
        """Return what the residuals hide of these effects on the scale."""
        if self._correction is None or len(self._panel.effects.codes) == 1:
            return np.zeros(1)
        return (1 / self._shown - 1) * self._correction.spreads.centred(effects)

    def residuals(self) -> Floats:
        """Return the response less each fitted quantile."""
        within, scales = self.location.within, self._scales + self._hidden(self._scales)
        resid = (self.location.beta - self.coef.T) @ within.X.T
        for level, height in zip(resid, self.heights, strict=True):
            level += self._resid - height * scales
        return resid.T

    def influence(self, total: Total) -> Floats:
        """Return what each cluster adds to `coef`: shape (levels, clusters, p)."""
        beta = total(self.location.within.shares * self._resid[:, None])
        shifts = np.zeros(())
        for c, scale in self._parts:
            gamma, q = scale.influence(total, beta)
            shifts = shifts + c * (
                scale.q[:, None, None] * gamma + q[..., None] * scale.gamma
            )
        return beta + shifts @ self._stretch.T

    def influence_on_means(self, total: Total, shares: Floats) -> Floats:
        """Return the same for means of the fitted quantiles, a column of `shares` each.

        Each column must be the weights times a sum of effects. The error of a `lift`
        takes the place of that of ``q``, and is not included.
        """
        whole, resid = self.whole, self._resid[:, None]
        # A higher effect shrinks the residuals above it, and swells those below.
        errors = whole.errors[:, None] - np.sign(resid).mean() * resid
        weights = self.location.weights
        hidden = np.transpose([self._hidden(each / weights) for each in shares.T])
        sizes = total((shares + weights[:, None] * hidden) * errors)
        typical = np.average(whole.sizes, weights=weights)
        offsets = self.heights[:, None, None] / typical * sizes
        if self._panel.halves is None:
            _, q = whole.influence(total, total(self.location.within.shares * resid))
            offsets += q[..., None] * (whole.sizes @ shares)
        return total(shares * resid) + offsets
