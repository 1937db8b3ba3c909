"""``rq("y ~ x | unit")``: the exact fit with a dummy for each unit, out of sight."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from qrlib.design import Design
from qrlib.errors import CollinearError
from qrlib.inference.absorbed import AbsorbedSample
from qrlib.inference.cautions import Gap, short_panel
from qrlib.inference.estimation import Estimation
from qrlib.inference.groups import Group
from qrlib.inference.methods import Method
from qrlib.inference.persistence import Persistence
from qrlib.inference.robust import RobustSandwich, estimate_curvature, robust_sandwich
from qrlib.inference.sample import PenalisedSample, Quantile, Sample
from qrlib.inference.sandwich import signs
from qrlib.inference.targets import TargetedEstimation, from_totals, totals
from qrlib.inference.uncertainty import Uncertainty, row_norms
from qrlib.inference.unit_quantiles import UnitQuantiles, tamed
from qrlib.matrices import Matrix, to_dense
from qrlib.models.fit.absorbed import absorb, cut_in_two, default_clusters
from qrlib.models.fit.linear import AbsorbedFit
from qrlib.models.fit.periods import find_periods, in_order
from qrlib.models.noncrossing import NoncrossingFit, solve_jointly
from qrlib.models.rq.fit import RqFit
from qrlib.models.rq.inference import DENSITIES, RqEstimation
from qrlib.progress import progress
from qrlib.solvers import rq_fit
from qrlib.solvers.effects import Effects
from qrlib.solvers.numerics.least_squares import weighted_solve
from qrlib.validation import Floats, Mask, validate_taus

# In standard errors: the noise in an estimate of the bias, and an estimate so large
# that no interval is given. Both were chosen by simulation.
_NOISE, _TOO_BIASED = 0.5, 2.5


class AbsorbedRqFit(AbsorbedFit, RqFit, stored_as="absorbed rq"):  # type: ignore[misc]
    """The fit that ``rq("y ~ x | unit + year", ...)`` returns.

    It is that of ``y ~ x + C(unit) + C(year)``, with the effects in `effects` and not
    in `params`.
    """

    _stored = ("_size",)

    def _estimation(self) -> RqEstimation:
        return _AbsorbedEstimation(self.design, *self._linear_parts()[:2])

    @cached_property
    def _size(self) -> int:
        return len(self.coef) + Effects(self.design.groups[self.design.counted]).rank


class AbsorbedJointFit(AbsorbedFit, NoncrossingFit, stored_as="absorbed noncrossing"):
    """The fit that ``rq("y ~ x | unit", ..., noncrossing=True)`` returns."""

    def _estimation(self) -> RqEstimation:
        return _JointEstimation(self.design, *self._linear_parts()[:2])


def fit_absorbed(
    design: Design, tau: ArrayLike, noncrossing: bool
) -> AbsorbedRqFit | AbsorbedJointFit:
    """Return the exact fit of a design with effects after a ``|``."""
    (X, y, weights), (effects, _) = design.weighted_rows(), absorb(design)
    with progress("Fitting"):
        coef, resid = _solve(X, y, validate_taus(tau), weights, effects, noncrossing)
    kind = AbsorbedJointFit if noncrossing else AbsorbedRqFit
    fit = kind(design, tau, coef, resid, effects)
    fit._clusters = default_clusters(design)
    return fit


def _with_dummies(X: Matrix, effects: Effects) -> Matrix:
    """Return the whole design. The effects take up any offset, so `X` is centred."""
    X = to_dense(X)
    centred = sparse.csr_array(X - np.quantile(X, 0.5, axis=0, method="lower"))
    return sparse.hstack([centred, effects.dummies], format="csr")


def _solve(
    X: Matrix, y: Floats, taus: Floats, weights: Floats, effects: Effects, jointly: bool
) -> tuple[Floats, Floats]:
    """Return the coefficients of `X` and the residuals, a column for each level."""
    whole, y = _with_dummies(X, effects), y - np.median(y)
    if jointly:
        coef, resid = solve_jointly(whole, y, taus, weights)
        return coef[: X.shape[1]], resid
    found = rq_fit(whole, y, taus, weights=weights)
    return found.params[: X.shape[1]], found.resid


class _AbsorbedEstimation(TargetedEstimation, RqEstimation):
    methods: tuple[str, ...] = ("sandwich", "boot", "nid", "ker")
    allows_for = "absorbed effects"
    sample: AbsorbedSample
    chunk = 10
    refit_all = Estimation.refit_all  # one by one, since the batched refits are dense

    def __init__(self, design: Design, sample: Sample, fits: list[Quantile]) -> None:
        super().__init__(sample, fits, design.columns, design.terms)
        self._design = design

    def _solve(
        self, weights: Floats | None, effects: Effects, jointly: bool = False
    ) -> tuple[Floats, Floats]:
        sample, taus = self.sample, np.array([fit.tau for fit in self.fits])
        weights = np.ones(sample.n) if weights is None else weights
        return _solve(sample.X, sample.y, taus, weights, effects, jointly)

    @property
    def _resid(self) -> Floats:
        resid = np.array([fit.weighted_resid for fit in self.fits])
        return (resid / self.sample.weigh(np.ones(self.sample.n))).T

    @cached_property
    def _persistence(self) -> Persistence | None:
        """That of the errors of least squares, if a column gives their order."""
        sample, term = self.sample, self.sample.effects.largest
        if (periods := find_periods(self._design, term=term)) is None:
            return None
        rows = in_order(sample, periods, np.ones(sample.n, dtype=bool), term)
        weights = sample.weigh(np.ones(sample.n))
        X, y = sample.Z / weights[:, None], tamed(sample.within(sample.y))
        resid = y - X @ weighted_solve(X, y, weights)
        return Persistence(sample.effects.codes[term][rows], resid[rows], weights[rows])

    @cached_property
    def _unit_quantiles(self) -> UnitQuantiles:
        sample, taus = self.sample, [fit.tau for fit in self.fits]
        units = sample.effects.codes[sample.effects.largest]
        weights = sample.weigh(np.ones(sample.n))
        return UnitQuantiles(units, weights, taus, self._persistence)

    def _aims(self, resid: Floats) -> Floats:
        """Return the fitted values that the targets average.

        A unit's effect is one of its own few points, which is a biased quantile.
        """
        is_biased = self.sample.has_many(self.sample.absorbed)
        misses = self._unit_quantiles.of(resid) if is_biased else 0
        return self.sample.y[:, None] - resid + misses

    @property
    def estimates(self) -> Floats:
        if self.targets is None:
            return self.slopes
        return self.targets.after(self.slopes, self._aims(self._resid))

    def refit(self, weights: Floats) -> Floats:
        coef, resid = self._refit_with_residuals(weights)
        if self.targets is None:
            return coef
        return self.targets.after(coef, self._aims(resid), weights)

    def _refit_with_residuals(self, weights: Floats) -> tuple[Floats, Floats]:
        return self._solve(weights, self.sample.effects)

    @cached_property
    def _jackknife(self) -> tuple[Floats, Floats]:
        """How far the noise in many effects has moved the slopes, and their errors.

        Cutting each unit in two doubles that bias, so the change estimates it.
        """
        sample, none = self.sample, np.zeros(self.slopes.shape)
        if not sample.has_many(sample.absorbed):
            return none, none
        halves = cut_in_two(sample.effects, to_dense(sample.X), sample.y)
        try:
            bias = self._solve(sample.weights, halves)[0] - self.slopes
        except CollinearError:  # a covariate varies only from one half to the other
            return none, none
        return bias, robust_sandwich(sample, self.fits, None, none > 0).std_errors()

    @property
    def biases(self) -> list[Floats]:
        """The part of the jackknife's estimate that is more than its own noise."""
        bias, errors = self._jackknife
        excess = (np.abs(bias) - _NOISE * errors).clip(0)
        found = [self.padded(np.sign(bias) * excess)] if excess.any() else []
        is_biased = self.sample.has_many(self.sample.absorbed)
        if self.targets and is_biased and self._persistence:
            heights = [tamed(resid).mean() for resid in self._resid.T]
            found.append(self.on_targets(self._persistence.doubt * np.array(heights)))
        return found

    def analytic(self, method: Method, skip: Mask) -> tuple[Uncertainty, list[Gap]]:
        """Add any targets, whose effects move with their rows' signs and the slopes."""
        found, gaps = super().analytic(method, skip)
        if (targets := self.targets) is None:
            return found, gaps
        sample, cluster, parts = self.sample, method.cluster, []
        errors = found.std_errors()
        curvatures = (
            found.curvatures
            if isinstance(found, RobustSandwich)
            else [estimate_curvature(sample, fit) for fit in self.fits]
        )
        aims = self._aims(self._resid)
        sampling = totals(targets.sampling(self.slopes, aims), cluster)
        for k, fit in enumerate(self.fits):
            inverse, _, level = curvatures[k]
            assert isinstance(level, AbsorbedSample)
            hessian = level.hessian_for(inverse)
            slopes = totals(level.Z * signs(fit)[:, None], cluster)
            slopes = slopes @ inverse @ sample.transform.T
            slopes *= errors[:, k] / row_norms(slopes.T).clip(1e-300)  # as summarised
            leverage = targets.leverage(hessian)
            scores = sample.weigh(sample.within(signs(fit)))
            own = totals(leverage * scores[:, None], cluster) + sampling[:, [k]]
            own += slopes @ targets.drift(hessian, leverage).T
            parts.append((slopes.T, own.T))
        slopes, own = map(np.stack, zip(*parts, strict=True))
        return from_totals(slopes, own, found.df), gaps

    def gaps(self, k: int, groups: Sequence[Group], method: Method) -> Iterator[Gap]:
        sample = self.sample
        yield from short_panel(*sample.shared_levels(), self.fits[k].tau, sample.p)
        yield from super().gaps(k, groups, method)
        bias, errors = self._jackknife
        yield Gap(
            np.abs(bias[:, k]) > _TOO_BIASED * errors[:, k],
            "the noise in so many effects biases it by more than its standard error. "
            "Use rq_panel",
        )

    def _density(self, se: str, fit: Quantile) -> Floats:
        """Estimate it on the whole design, since ``nid`` refits the effects too."""
        sample = self.sample
        whole = _with_dummies(sample.X, sample.effects)
        rows = PenalisedSample(whole, np.empty(0), sample.y, sample.weights)
        return DENSITIES[se](rows, fit)


class _JointEstimation(_AbsorbedEstimation):
    """As without effects, the errors are those of the levels fitted apart."""

    methods = ("sandwich", "boot")
    allows_for = "the constraints between levels"

    def _refit_with_residuals(self, weights: Floats) -> tuple[Floats, Floats]:
        return self._solve(weights, self.sample.effects, jointly=True)

    @cached_property
    def _apart(self) -> _AbsorbedEstimation:
        sample, taus = self.sample, [fit.tau for fit in self.fits]
        coef, resid = self._solve(sample.weights, sample.effects)
        fits = list(map(sample.quantile, taus, coef.T, resid.T))
        apart = _AbsorbedEstimation(self._design, sample, fits)
        apart.targets = self.targets
        return apart

    @cached_property
    def _jackknife(self) -> tuple[Floats, Floats]:
        return self._apart._jackknife

    def analytic(self, method: Method, skip: Mask) -> tuple[Uncertainty, list[Gap]]:
        return self._apart.analytic(method, skip)
