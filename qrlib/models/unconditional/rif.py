"""Firpo, Fortin and Lemieux's regression of a quantile's recentred influence function.

With ``q`` the response's quantile and ``f`` its density there, that function is
``RIF = q + (tau - (y <= q)) / f``. Its mean is ``q``, so least squares shows how ``q``
moves with the means of the covariates.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from scipy.special import ndtr

from qrlib.design import Design, Rows, Table, build_design, warn
from qrlib.errors import InputError, shorten
from qrlib.inference.cautions import Gap
from qrlib.inference.density import normal_density
from qrlib.inference.estimation import Estimation
from qrlib.inference.groups import Group
from qrlib.inference.influence import influence_root
from qrlib.inference.methods import Method
from qrlib.inference.sample import row_forms
from qrlib.inference.targets import TargetedEstimation
from qrlib.inference.uncertainty import Uncertainty
from qrlib.models.fit import LinearFit
from qrlib.models.fit.absorbed import FittedEffects, absorb, default_clusters, sample_of
from qrlib.models.fit.base import Labelled, PerLevel
from qrlib.models.fit.edge import warn_beyond_the_data
from qrlib.models.unconditional.heaps import Unheaped, heap_remarks, unheaped
from qrlib.models.unconditional.marginal import Marginal, Smoothing
from qrlib.solvers.effects import Effects
from qrlib.solvers.numerics.least_squares import Orthonormal
from qrlib.validation import (
    Floats,
    Indices,
    Mask,
    PerRow,
    validate_positive,
    validate_taus,
)

# Tolerances.
_NO_CONSTANT = 1e-6  # what the columns may leave of a constant that they span
_MOST_LEVERAGE = 0.99

ON_SPIKE = "the quantile lies in a spike of tied values, where small changes leave it"


def rq_unconditional(
    formula: str,
    data: Table,
    tau: ArrayLike = 0.5,
    *,
    weights: PerRow | None = None,
    bandwidth: float | None = None,
) -> "UnconditionalFit":
    """Return the effects of the covariates on the quantiles of the whole population.

    A coefficient of `rq` compares rows that are alike in the other covariates. One of
    this fit says how far the response's own quantile moves, for each unit that is
    added to everyone's covariate or to the share of rows with an indicator.

    Parameters
    ----------
    formula : str
        Such as ``"log(wage) ~ union + education"``. Effects to absorb follow a bar, as
        in ``"y ~ x | unit + year"``.
    data : DataFrame or dict
        The table that holds the formula's columns.
    tau : float or sequence of float
        Levels of the response's own distribution.
    weights : str or array_like, optional
        A column's name, or a number for each row, by which it counts in the quantile,
        the density and the regression.
    bandwidth : float, optional
        The standard deviation of the normal kernel that estimates the density, on the
        scale of the formula's left side. By default each level gets Silverman's rule,
        narrowed in large samples and where the response is crowded, and widened to
        bridge any heaps that cannot be undone.

    Returns
    -------
    UnconditionalFit

    Examples
    --------
    >>> import qrlib as qr
    >>> flats = qr.load_dataset("munich_rent")
    >>> fit = qr.rq_unconditional("rent ~ area + location", flats, [0.1, 0.9])
    >>> fit.params.loc["area"].round().to_dict()
    {0.1: 2.0, 0.9: 8.0}
    """
    taus = validate_taus(tau)
    design = build_design(formula, data, weights=weights, absorb=True)
    design.require_enough_rows()
    _, y, weights = design.weighted_rows()
    regression = _Regression.of(design)
    if np.abs(regression.resid(np.ones((len(y), 1)))).max() > _NO_CONSTANT:
        raise InputError("rq_unconditional needs an intercept. Put it in the formula.")
    response = unheaped(y, weights, regression.Q)
    marginal, smoothings = response.before, [response.smoothing(t) for t in taus]
    if bandwidth is not None:
        bandwidth = validate_positive(bandwidth, "bandwidth")
        smoothings = [each._replace(bandwidth=bandwidth) for each in smoothings]
    if stuck := [
        f"{t:g}" for t, s in zip(taus, smoothings, strict=True) if s.is_on_spike
    ]:
        warn(f"The effects at tau = {shorten(stuck)} are zero: {ON_SPIKE}.")
    levels = _Levels.of(marginal, taus, smoothings)
    warn_beyond_the_data(
        taus, design.nobs, weights, lambda: marginal.y[:, None] - levels.quantile
    )
    coef = regression.coef(levels)
    effects = None
    if regression.effects is not None:
        left = levels.rif - design.weighted_rows()[0] @ coef
        effects = FittedEffects.of(regression.effects, left, weights)
    return UnconditionalFit(design, tau, coef, response, levels, smoothings, effects)


class _Levels(NamedTuple):
    """The parts of the influence function, with an entry or a column for each level."""

    quantile: Floats
    density: Floats  # infinite on a spike
    scores: Floats  # tau - (y <= quantile)

    @property
    def rif(self) -> Floats:
        """The recentred influence function."""
        return self.quantile + self.scores / self.density

    @staticmethod
    def of(
        marginal: Marginal, taus: Floats, smoothings: Sequence[Smoothing]
    ) -> "_Levels":
        quantiles, densities, scores = [], [], []
        for tau, smoothing in zip(taus, smoothings, strict=True):
            width, is_on_spike = smoothing.bandwidth, smoothing.is_on_spike
            # Among heaps the indicator is smoothed as the density is, so they agree.
            if smoothing.is_heaped:
                quantile = marginal.smoothed_quantile(tau, width)
                below = ndtr((quantile - marginal.values) / width)
            else:
                quantile, below = float(marginal.quantile(tau)), marginal.below(tau)
            kernel = normal_density((quantile - marginal.values) / width)
            quantiles.append(quantile)
            densities.append(
                np.inf if is_on_spike else marginal.masses @ kernel / width
            )
            scores.append((tau - below)[marginal.position])
        return _Levels(np.array(quantiles), np.array(densities), np.array(scores).T)


class _Regression:
    """Weighted least squares on the covariates and any absorbed effects."""

    def __init__(
        self, basis: Orthonormal, effects: Effects | None, weights: Floats
    ) -> None:
        self.basis, self.effects = basis, effects
        self.shares = weights / weights.sum()
        self.Q = self._within(basis.Q)
        self._weighted = self.Q.T * self.shares
        self.inverse = np.linalg.inv(self._weighted @ self.Q)

    @staticmethod
    def of(design: Design) -> "_Regression":
        X, _, weights = design.weighted_rows()
        effects, X = absorb(design) if design.absorbed else (None, X)
        with design.naming_collinear():
            return _Regression(Orthonormal(X), effects, weights)

    def _within(self, values: Floats) -> Floats:
        if self.effects is None:
            return values
        return self.effects.remove(values, self.shares)

    def solve(self, values: Floats) -> Floats:
        """Return the coefficients of `Q`."""
        return self.inverse @ (self._weighted @ values)

    def resid(self, values: Floats) -> Floats:
        return self._within(values) - self.Q @ self.solve(values)

    @cached_property
    def constant(self) -> Floats:
        """The coefficients of `Q` that make a column of ones; 0 if that is absorbed."""
        return self.solve(np.ones((len(self.Q), 1))) * (self.effects is None)

    def coef(self, levels: _Levels) -> Floats:
        """Return the covariates' coefficients in the regression of the RIF."""
        ones = self.basis.coef(self.constant)
        # Rounding must not pass a large quantile on to the slopes.
        ones = np.where(
            np.abs(ones - ones.round()) < _NO_CONSTANT**2, ones.round(), ones
        )
        return ones * levels.quantile + self.slopes(levels)

    def fitted(self, levels: _Levels) -> Floats:
        """Return the fitted values of the RIF."""
        return levels.rif - self.resid(levels.scores) / levels.density

    def slopes(self, levels: _Levels) -> Floats:
        """Return `coef` without the quantile itself."""
        return self.basis.coef(self.solve(levels.scores)) / levels.density


class UnconditionalFit(LinearFit, stored_as="unconditional"):
    """The regression of the recentred influence function from `rq_unconditional`.

    What it predicts is that function's mean, and no quantile of a row. The average
    prediction in a population near the observed one approximates that population's
    quantile. So it has no ``cdf``, ``density`` or ``score``.
    """

    _title = "Unconditional quantile regression"
    _stored = ("_quantile", "_bandwidth", "_effects")
    _tails = (None, None)
    _is_conditional = False

    def __init__(
        self,
        design: Design,
        tau: ArrayLike,
        coef: Floats,
        response: Unheaped,
        levels: _Levels,
        smoothings: Sequence[Smoothing],
        effects: FittedEffects | None,
    ) -> None:
        super().__init__(design, tau, coef)
        self._quantile, self._smoothings = levels.quantile, smoothings
        self._response = response
        self._bandwidth = np.array([each.bandwidth for each in smoothings])
        self._effects, self._clusters = effects, default_clusters(design)

    @property
    def quantile(self) -> PerLevel:
        """The response's own quantile; among heaps, as it was before rounding."""
        return self._per_level(self._quantile)

    @property
    def bandwidth(self) -> PerLevel:
        """The standard deviation of the kernel that estimated the density."""
        return self._per_level(self._bandwidth)

    @property
    def effects(self) -> dict[str, Labelled]:
        """The effects after the formula's ``|``, by term; empty if it has none."""
        found = {} if self._effects is None else self._effects.labelled(self.design)
        return {term: self._by_level(*each) for term, each in found.items()}

    def _quantiles(self, rows: Rows) -> Floats:
        linear = super()._quantiles(rows)
        return linear if self._effects is None else linear + self._effects.at(rows)

    def _for_distribution(self) -> NoReturn:
        raise InputError(
            "An unconditional fit does not describe a row's distribution. Use rq."
        )

    def _estimation(self) -> Estimation:
        return _RifEstimation(self)


class _RifEstimation(TargetedEstimation):
    methods = ("sandwich", "boot")
    allows_for = "an estimated quantile and density"

    def __init__(self, fit: UnconditionalFit) -> None:
        design = fit.design
        sample = sample_of(design)
        levels = zip(fit.taus.tolist(), fit.coef.T, strict=True)
        # Least squares passes through no row, so the residuals are of no account.
        fits = [sample.quantile(tau, coef, np.ones(sample.n)) for tau, coef in levels]
        super().__init__(sample, fits, design.columns, design.terms)
        self.marginal, self.regression = fit._response.before, _Regression.of(design)
        self.smoothings, self.response = fit._smoothings, fit._response
        self.blur = np.array([each.blur for each in self.smoothings])

    @cached_property
    def _own_levels(self) -> _Levels:
        return self._levels(self.marginal)

    def _levels(self, marginal: Marginal) -> _Levels:
        return _Levels.of(marginal, np.array(self.asked), self.smoothings)

    def _estimates(self, regression: _Regression, levels: _Levels) -> Floats:
        coef = regression.coef(levels)
        if self.targets is None:
            return coef
        return self.targets.after(coef, regression.fitted(levels), regression.shares)

    @property
    def estimates(self) -> Floats:
        if self.targets is None:
            return self.slopes
        return self._estimates(self.regression, self._own_levels)

    def refit(self, weights: Floats) -> Floats:
        marginal, own = copy.copy(self.marginal), self.regression
        marginal.reweigh(weights)
        regression = _Regression(own.basis, own.effects, weights)
        return self._estimates(regression, self._levels(marginal))

    @property
    def biases(self) -> list[Floats]:
        """The biases of smoothing and of rounding.

        A kernel of twice the variance doubles the first. Rounding has smoothed heaped
        values once already, so their kernel gets thrice. That change can vanish by
        chance, so heaps that may still bias the effects also get an error in
        proportion to them.
        """
        wider = [
            each._replace(bandwidth=each.bandwidth * np.sqrt(2 + each.is_heaped))
            for each in self.smoothings
        ]
        levels = _Levels.of(self.marginal, np.array(self.asked), wider)
        found = [self._estimates(self.regression, levels) - self.estimates]
        if self.blur.any():
            found.append(
                self.padded(self.blur * self.regression.slopes(self._own_levels))
            )
        return found

    def comments(self, method: Method) -> tuple[list[str], list[str]]:
        return [], heap_remarks(self.asked, self.blur, [self.response])

    def ties(self, k: int) -> Floats:
        return np.zeros(self.sample.p)  # the smoothing has dealt with them

    def gaps(self, k: int, groups: Sequence[Group], method: Method) -> Iterator[Gap]:
        yield Gap(np.full(self.sample.p, self.smoothings[k].is_on_spike), ON_SPIKE)
        yield from super().gaps(k, groups, method)

    def analytic(self, method: Method, skip: Mask) -> tuple[Uncertainty, list[Gap]]:
        """Add up each row's influence through the regression, quantile and density."""
        regression, marginal = self.regression, self.marginal
        quantile, density, scores = self._own_levels
        (n, m), p, shares = scores.shape, len(self.owners), regression.shares
        Q, to_estimates, constant = self._normal_equations()
        width = np.array([each.bandwidth for each in self.smoothings])
        distances = (quantile[:, None] - marginal.values) / width[:, None]
        # Each row's part in the density, and the density's slope, over the density.
        parts = normal_density(distances) / (width * density)[:, None]
        steepness = -(parts * distances) @ marginal.masses / (width * density)
        parts = parts.take(marginal.position, axis=1)
        resid = regression.resid(scores).T * self._inflation(method.cluster)
        if self.targets is not None:  # its average effect varies, in the same units
            fitted = regression.fitted(self._own_levels)
            sampling = self.targets.sampling(self.slopes, fitted)
            sampling = (sampling * np.where(np.isinf(density), 0, density)).T

        def influence(rows: slice) -> Floats:
            """Return the rows' terms in the normal equations, quantile and density."""
            terms = np.empty((m, p + 2, len(shares[rows])))
            np.multiply(resid[:, None, rows], Q[rows].T, out=terms[:, :p])
            terms[:, p], terms[:, p + 1] = scores[rows].T, parts[:, rows] - 1
            terms *= shares[rows]
            if self.targets is not None:
                terms[:, self.sample.p : p] += sampling[:, None, rows]
            return terms.reshape(m * (p + 2), -1).T

        # How those terms move the coefficients, in units of one over the density.
        solve = to_estimates @ (Q.T * shares)
        slopes = solve @ scores
        by_quantile = constant - solve @ parts.T - slopes * steepness
        moves = np.dstack([[to_estimates] * m, by_quantile.T, -slopes.T])
        moves /= density[:, None, None]
        root = influence_root(influence, n, m * (p + 2), method.cluster)
        roots = moves @ root.reshape(m, p + 2, -1)
        df = self.sample.df if method.cluster is None else method.cluster.max()
        return Uncertainty(roots, np.ones((m, m)), df), []

    def _normal_equations(self) -> tuple[Floats, Floats, Floats]:
        """Return their columns, what turns them into estimates, and those of a 1."""
        own = self.regression
        to_estimates, constant = (
            own.basis.coef(own.inverse),
            own.basis.coef(own.constant),
        )
        if self.targets is None:
            return own.Q, to_estimates, constant
        leverage = self.targets.leverage(own.shares)
        ones = np.ones((leverage.shape[1], 1))
        return (
            np.hstack([own.Q, leverage]),
            block_diag(to_estimates, np.eye(len(ones))),
            np.vstack([constant, ones]),
        )

    def _inflation(self, cluster: Indices | None) -> Floats:
        """Return factors that undo the shrinking of residuals by least squares."""
        own, n = self.regression, self.sample.n
        leverage = own.shares * row_forms(own.Q, own.inverse)
        for codes in [] if own.effects is None else own.effects.codes:
            levels = codes.max() + 1
            # Effects that lie within clusters take nothing from the clusters' totals.
            if cluster is None or len(np.unique(cluster * levels + codes)) > levels:
                leverage += own.shares / np.bincount(codes, own.shares)[codes] - 1 / n
        return 1 / np.sqrt(1 - leverage.clip(max=_MOST_LEVERAGE))
