"""The location-scale fit to a panel, and its inference."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from qrlib.design import Design, warn
from qrlib.errors import InputError, shorten
from qrlib.inference.absorbed import AbsorbedSample
from qrlib.inference.cautions import Gap
from qrlib.inference.estimation import Estimation
from qrlib.inference.groups import Group
from qrlib.inference.methods import Method
from qrlib.inference.persistence import Persistence
from qrlib.inference.targets import TargetedEstimation, from_totals, totals
from qrlib.inference.uncertainty import Uncertainty
from qrlib.inference.unit_quantiles import UnitQuantiles
from qrlib.levels import level_text
from qrlib.matrices import to_dense
from qrlib.models.fit.absorbed import SHORTEST, absorb, cut_in_two, units_of
from qrlib.models.fit.linear import AbsorbedFit
from qrlib.models.fit.periods import Periods, in_order
from qrlib.models.panel.correction import Correction, Corrections
from qrlib.models.panel.location import Location, Panel
from qrlib.models.panel.moments import Moments
from qrlib.models.panel.persistent import (
    correlator,
    find_persistence,
    likeliest_multiple,
)
from qrlib.progress import progress
from qrlib.validation import Floats, Indices, Mask, validate_taus

_NOTHING_LEFT = 1e-10  # tolerance: a share of the whole that counts as none
_MANY_NOT_POSITIVE = 0.05  # the share of such scales that earns a warning
_OUTLYING, _FEW_ROWS = 0.25, 100  # so does one row with this share, among more rows
_MOST_UNSCALED = 1 / 2  # a level is refused if such rows make up more of its tail
_MOST_OWN_SHARE = 1 / 2  # as in a unit of two rows, whose residuals have one size
_FEWEST_CLUSTERS = 2.5  # in effect; with fewer, a covariate gets no interval
# The jackknife leaves a bias of about its correction times this over the rows that
# a unit has in effect. These five were chosen by simulation.
_BIAS_LEFT = 1.0
# A band's is this over those rows, times the quantile's distance from the mean.
_HEIGHT_LEFT, _MOST_HEIGHT_LEFT = 0.07, 0.01
# With T rows a unit, the jackknife fails in a tail of less than this over T squared.
_THINNEST_TAIL = 0.45
_DOUBT = 0.2  # the share of a correction for persistence that may be wrong


class PanelFit(AbsorbedFit, stored_as="panel"):
    """The location-scale model of a panel that `rq_panel` returns.

    Attributes
    ----------
    location, scale : Series
        Each covariate's effect on the mean, and on the mean absolute error. The scale
        is as the whole units give it, before the jackknife.
    n_short : int
        The units with too few rows to tell of the scale.
    n_not_positive : int
        The rows of the others whose fitted scale is not positive. Such a row counts as
        lying beyond every quantile, and its own fitted quantiles may be out of order.
    """

    _stored = (
        "location",
        "scale",
        "n_short",
        "n_not_positive",
        "_is_corrected",
    )
    _periods: Periods | None = None  # a stored fit has none

    def __init__(
        self, design: Design, tau: ArrayLike, model: "_PanelEstimation"
    ) -> None:
        moments, panel, transform = model.moments, model.panel, model.sample.transform
        super().__init__(
            design, tau, model.estimates, moments.residuals(), panel.effects
        )
        terms = pd.Index(design.columns, name="term")
        self.location = pd.Series(transform @ moments.location.beta, terms)
        self.scale = pd.Series(transform @ moments.whole.gamma, terms)
        self.n_short, self.n_not_positive = model.n_short, model.n_not_positive
        self._is_corrected, self._clusters = panel.halves is not None, units_of(design)
        self._periods, self._lift = model.periods, moments.lift

    @property
    def _title(self) -> str:  # type: ignore[override]
        return "Panel quantile regression" + ", uncorrected" * (not self._is_corrected)

    def _estimation(self) -> Estimation:
        model = _PanelEstimation(
            self.design, self.taus, self._is_corrected, self._periods
        )
        model.moments.lift = self._lift
        return model


def fit_moments(
    design: Design, tau: ArrayLike, correct_bias: bool, periods: Periods | None
) -> PanelFit:
    """Return Machado and Santos Silva's fit."""
    with progress("Fitting"):
        model = _PanelEstimation(design, validate_taus(tau), correct_bias, periods)
        if len(lost := model.taus[model.moments.unscaled > _MOST_UNSCALED]):
            raise InputError(
                "The fitted scale is not positive in most of the rows beyond tau = "
                f"{shorten([*map(level_text, lost)])}, so they cannot be ranked. "
                "Try levels nearer the median, the logarithm of the response or of a "
                "skewed covariate, or method='cre'."
            )
        if correct_bias:
            model.moments.lift = model.find_lift()
        fit = PanelFit(design, tau, model)
    squares = model.sample.weigh((model.moments.location.resid / np.ptp(design.y)) ** 2)
    if (
        len(squares) > _FEW_ROWS
        and (share := squares.max() / squares.sum()) > _OUTLYING
    ):
        row = design.index[design.counted][squares.argmax()]
        warn(
            f"Row {row} alone holds {share:.0%} of the squared residuals. This fit is "
            "built on means, so an outlier moves every level. Check that row, or try "
            "the logarithm of the response, or method='cre'."
        )
    elif fit.n_not_positive > _MANY_NOT_POSITIVE * fit.nobs:
        warn(
            f"The fitted scale is not positive in {fit.n_not_positive:,} of "
            f"{fit.nobs:,} rows, so it is far from linear in the covariates. Try the "
            "logarithm of the response or of a skewed covariate, or method='cre'."
        )
    return fit


def _panel(
    design: Design, sample: AbsorbedSample, correct_bias: bool, periods: Periods | None
) -> Panel:
    """Return the rows in safe coordinates, or raise if they say nothing of scale."""
    X, y, effects = to_dense(sample.X), sample.y - np.median(sample.y), sample.effects
    units, Z = effects.codes[effects.largest], sample.Z
    rest = sample.weigh(sample.within(y))
    # A unit that the effects fit exactly has nothing to say of the scale.
    is_varied = np.bincount(units, np.abs(rest) > _NOTHING_LEFT * np.ptp(y)) > 0
    sizes = (np.bincount(units) * is_varied)[units]
    fewest = SHORTEST if correct_bias else 3  # two residuals have the same size
    if sizes.min() < fewest and _least_information(Z[sizes >= fewest]) < _NOTHING_LEFT:
        raise InputError(
            f"To model the scale, {design.response} and every covariate must vary "
            f"within some units of {fewest} rows or more. Use method='cre'."
        )
    weights, halves = sample.weigh(np.ones(len(y))), None
    if correct_bias:  # rows that differ only in weight or period must not swap halves
        others = [weights, periods.codes] if periods else [weights]
        halves = cut_in_two(effects, np.vstack([*others, X.T]).T, sample.y)
    is_long = sizes >= (SHORTEST if correct_bias else 2)
    X = (sample.transform.T @ (X - X.mean(axis=0)).T).T
    return Panel(X, y, effects, halves, is_long, weights)


def _least_information(rows: Floats) -> float:
    """Return the least share of any direction that some `rows` of ``Z`` hold."""
    return float(np.linalg.eigvalsh(rows.T @ rows).min())


class _PanelEstimation(TargetedEstimation):
    methods = ("sandwich", "boot")
    allows_for = "a model of the scale"
    sample: AbsorbedSample

    def __init__(
        self, design: Design, taus: Floats, correct_bias: bool, periods: Periods | None
    ) -> None:
        self.periods, self._unit = periods, design.absorbed[0]
        X, y, weights = design.weighted_rows()
        sample = AbsorbedSample(to_dense(X), y, weights, *absorb(design))
        self.sample, self.taus = sample, taus
        self.panel = _panel(design, sample, correct_bias, periods)
        self._location = Location(self.panel, self.panel.weights)
        self._correction = self._correction_for(persists=periods is not None)
        self.moments = Moments(self._location, taus, self._correction)
        # The fit is built from means, so it passes through no row.
        levels = zip(taus, (sample.transform @ self.moments.coef).T, strict=True)
        fits = [sample.quantile(tau, coef, np.ones(sample.n)) for tau, coef in levels]
        super().__init__(sample, fits, design.columns, design.terms)
        effects, is_long = self.panel.effects, self.panel.is_long
        self.n_short = len(np.unique(effects.codes[effects.largest][~is_long]))
        self.n_not_positive = int(np.sum(self.moments.whole.scales[is_long] <= 0))

    def gaps(self, k: int, groups: Sequence[Group], method: Method) -> Iterator[Gap]:
        if method.cluster is None:
            raise InputError(
                "The errors of rq_panel need clusters, as a unit's rows share its "
                "effects. Leave cluster=False and block out."
            )
        yield from super().gaps(k, groups, method)
        if self._correction is not None:
            tail = min(self.taus[k], 1 - self.taus[k])
            if tail < _THINNEST_TAIL * self._corrections.own_share**2:
                reason = "the units have too few rows to show so thin a tail"
                yield Gap(np.ones(self.sample.p, bool), reason)

    def comments(self, method: Method) -> tuple[list[str], list[str]]:
        counts = {
            "Units that count for the location alone": self.n_short,
            "Rows whose fitted scale is not positive": self.n_not_positive,
        }
        remarks = [f"{what}: {count:,}." for what, count in counts.items() if count]
        if self.panel.halves is not None:
            correlation = f"{self._persistence.share * self._persistence.decay:z.2f}"
            remarks.append(
                f"The errors have a correlation of {correlation} from one "
                f"{self.periods.name} to the next. The estimates allow for it."
                if self.periods
                else f"No column orders the rows within {self._unit}. In the table's "
                f"order, successive errors have a correlation of {correlation}, which "
                "only the intervals allow for. If the rows are periods, pass time=."
            )
        return [], remarks

    @cached_property
    def _in_order(self) -> Indices:
        return in_order(self.sample, self.periods, self.panel.is_long)

    @cached_property
    def _persistence(self) -> Persistence:
        """That of the errors in order of the periods, or else of the table's rows."""
        return find_persistence(self._location, self._in_order)

    @cached_property
    def _corrections(self) -> Corrections:
        assert self.panel.halves is not None
        found = Corrections(self.panel.effects, self.panel.halves, self._location.long)
        if found.own_share > _MOST_OWN_SHARE:
            raise InputError(
                "The weights are so uneven that the typical row holds "
                f"{found.own_share:.0%} of its unit's, which leaves too little to "
                "model the scale. Use method='cre', or weights that vary less within a "
                "unit."
            )
        return found

    def _correction_for(self, persists: bool) -> Correction | None:
        if self.panel.halves is None:
            return None
        if not persists:
            return self._corrections.under(None)
        found, units = self._persistence, self.panel.effects.codes[0]
        correlate = correlator(found, units, self._in_order)
        return self._corrections.under(correlate, bends=not found.is_slight)

    def _quantiles_under(self, persistence: Persistence | None) -> UnitQuantiles:
        effects, weights = self.panel.effects, self.panel.weights
        if effects.largest:  # the periods outnumber the units, and have the fewer rows
            persistence = None
        return UnitQuantiles(
            effects.codes[effects.largest], weights, self.taus, persistence
        )

    @cached_property
    def _unit_quantiles(self) -> UnitQuantiles:
        return self._quantiles_under(self._persistence)

    def find_lift(self) -> Floats:
        """Return how far the units' quantiles lie above the fitted ones, on average."""
        # The table's order may be chance, so it moves the intervals alone.
        found = self._unit_quantiles if self.periods else self._quantiles_under(None)
        misses = found.of(self.moments.residuals())
        return np.average(misses, 0, self.moments.location.weights)

    def _aims(self, moments: Moments) -> Floats:
        """Return each row's quantiles as its own unit shows them, for the targets."""
        resid = moments.residuals()
        misses = 0 if self.panel.halves is None else self._unit_quantiles.of(resid)
        return self.sample.y[:, None] - resid + misses

    def _estimates(self, moments: Moments) -> Floats:
        coef = self.sample.transform @ moments.coef
        if self.targets is None:
            return coef
        return self.targets.after(coef, self._aims(moments), moments.location.weights)

    @property
    def estimates(self) -> Floats:
        return self._estimates(self.moments)

    def refit(self, weights: Floats) -> Floats:
        moments = Moments(Location(self.panel, weights), self.taus, self._correction)
        moments.lift = self.moments.lift
        return self._estimates(moments)

    @cached_property
    def _slope_biases(self) -> list[Floats]:
        assert self._correction is not None
        moments, correction = self.moments, self._correction
        left = _BIAS_LEFT * self._corrections.own_share
        other = self._correction_for(persists=self.periods is None)
        assert other is not None
        moved = Moments(self._location, self.taus, other).coef - moments.coef
        found = [left * correction.stretch @ moments.jackknife]
        if self.periods is None:
            return [*found, (1 + _DOUBT) * moved]
        if (gamma := moments.understated) is not None:
            rows, beta = self._in_order, self._location.beta[:, None]
            multiple = likeliest_multiple(
                self._location, rows, self._persistence, gamma
            )
            found.append((multiple - 1) * (moments.coef - beta))
        # The stretch, the bend and the factors may cancel, but their errors need not.
        stretched = (other.stretch - correction.stretch) @ moments.shifts
        steps = stretched, moments.bend, moved - stretched - moments.bend
        return [*found, *(_DOUBT * step for step in steps)]

    @property
    def biases(self) -> list[Floats]:
        """What the corrections leave, and the doubt over errors that persist."""
        if self._correction is None:
            return []
        found = [self.padded(self.sample.transform @ b) for b in self._slope_biases]
        if self.targets is None:
            return found
        left = min(_HEIGHT_LEFT * self._corrections.own_share, _MOST_HEIGHT_LEFT)
        doubt = np.hypot(self._persistence.doubt, left)
        return [*found, self.on_targets(doubt * self.moments.heights)]

    def analytic(self, method: Method, skip: Mask) -> tuple[Uncertainty, list[Gap]]:
        """Add up each cluster's influence on all three steps."""
        cluster = method.cluster
        assert cluster is not None
        moments, total = self.moments, partial(totals, cluster=cluster)
        slopes = self.sample.transform @ moments.influence(total).mT
        # A covariate that varies in few clusters gets errors too small and too noisy.
        shares = self._shares(cluster)
        slopes /= np.sqrt(np.maximum(1 - shares, 0.1))
        effective, df = 1 / np.sum(shares**2, axis=1), cluster.max()
        widening = stdtrit(np.maximum(effective - 1, 1), 0.975) / stdtrit(df, 0.975)
        slopes *= widening[:, None]
        gap = Gap(effective < _FEWEST_CLUSTERS, "it varies within too few clusters")
        gaps = [gap] * len(slopes)
        if (targets := self.targets) is None:
            return Uncertainty(slopes, np.ones((len(slopes),) * 2), df), gaps
        weights = moments.location.weights
        means = targets.leverage(weights) * weights[:, None]
        own = moments.influence_on_means(total, means).mT
        own += total(targets.sampling(self.slopes, self._aims(moments))).T[:, None]
        return from_totals(slopes, own, df), gaps

    def _shares(self, cluster: Indices) -> Floats:
        """Return each cluster's share in the information on each slope."""
        squares = (self.sample.unit_influence @ self.sample.Z.T) ** 2
        return np.array([np.bincount(cluster, each) for each in squares])
