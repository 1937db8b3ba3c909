"""What inference asks of a model, and the one route from that to its intervals."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from qrlib.errors import InputError
from qrlib.inference.cautions import (
    Gap,
    describe_gaps,
    doubts,
    find_gaps,
    no_changes,
    unknown_changes,
)
from qrlib.inference.groups import Group, count_moves, find_groups
from qrlib.inference.methods import Method
from qrlib.inference.resampling import Counts, Resampler, resample
from qrlib.inference.sample import Quantile, Sample
from qrlib.inference.sandwich import signs
from qrlib.inference.ties import (
    is_mere_copy,
    jittered,
    rounding_remarks,
    rounding_steps,
    step_widths,
    tie_widths,
)
from qrlib.inference.two_way import two_way
from qrlib.inference.uncertainty import Combinations, Uncertainty
from qrlib.matrices import Sparse
from qrlib.progress import progress
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.validation import Floats, Indices, Mask

# The weight of a row that a resample left out, when the fit cannot do without it.
TOKEN_WEIGHT = 1e-6
# Ties on the fit, in standard deviations of the score. From the first width on, the
# sandwich and the bootstrap allow for them; past the second, no other method works.
_TIES_MATTER, _WIDEST_TIE = 0.7, 2
_ROUNDING = 64 * np.finfo(float).eps


class Estimation:
    """How a model's estimates vary from sample to sample.

    A family subclasses this. With `refit` alone it gets the bootstrap, by rows,
    clusters or blocks, and the cautions. If it has a formula for the covariance, it
    lists that first among its `methods` and supplies `analytic`. There is no formula
    here to inherit by mistake.

    Parameters
    ----------
    sample : Sample
        The rows of positive weight.
    fits : sequence of Quantile
        The estimates and residuals at each level.
    columns, terms
        The name of each column of the sample, and the slice that each term fills.

    Attributes
    ----------
    owners : ndarray of int
        For each estimate, the column whose cautions apply to it. One that belongs to
        no column, such as a tail index, names the first.
    """

    methods: tuple[str, ...] = ("boot",)
    # Those that allow for ties and biases. The others keep their published form.
    tie_aware_methods: tuple[str, ...] = ("sandwich", "boot")
    allows_for = "this model"  # ends the sentence "se='nid' does not allow for ..."

    def __init__(
        self,
        sample: Sample,
        fits: Sequence[Quantile],
        columns: Sequence[str],
        terms: Mapping[str, slice],
    ) -> None:
        self.sample, self.fits, self.columns, self.terms = sample, fits, columns, terms
        self.owners: Indices = np.arange(sample.p)

    @property
    def asked(self) -> list[float]:
        """The levels that messages name, though a fit may rest on rows near another."""
        return [fit.tau for fit in self.fits]

    @property
    def estimates(self) -> Floats:
        """The estimates, a column for each level; the reported ones come first."""
        return np.column_stack([fit.params for fit in self.fits])

    @property
    def chunk(self) -> int:
        """The number of resamples to refit at once; few, to keep the bar moving."""
        return 10

    def refit(self, weights: Floats) -> Floats:
        """Return `estimates` under other positive `weights`, one for each row."""
        raise NotImplementedError

    def with_response(self, y: Floats) -> Self:
        """Return the same model refitted to another response.

        This serves for a linear model whose `refit` reads the response from `sample`.
        """
        other = self._fresh_copy()
        sample = other.sample = copy.copy(self.sample)
        sample.y = y
        weights = np.ones(sample.n) if sample.weights is None else sample.weights
        coef, resid = other._refit_with_residuals(weights)
        levels = zip(self.fits, coef.T, resid.T, strict=True)
        other.fits = [sample.quantile(fit.tau, b, r) for fit, b, r in levels]
        return other

    def _fresh_copy(self) -> Self:
        """Return a copy that has forgotten its cached results."""
        other = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(other, name)
        return other

    def _refit_with_residuals(self, weights: Floats) -> tuple[Floats, Floats]:
        X, coef = self.sample.X, self.refit(weights)
        resid = self.sample.y[:, None] - X @ coef
        # Rounding must not move a point off the fit.
        resid[np.abs(resid) <= _ROUNDING * (abs(X) @ np.abs(coef))] = 0
        return coef, resid

    def analytic(self, method: Method, skip: Mask) -> tuple[Uncertainty, list[Gap]]:
        """Apply a `method` other than the bootstrap; it may add a gap for each level.

        `skip` marks the columns and levels whose intervals will not be shown.
        """
        raise NotImplementedError

    def gaps(self, k: int, groups: Sequence[Group], method: Method) -> Iterator[Gap]:
        """Yield the reasons why some columns get no interval at level number `k`."""
        yield from find_gaps(self.sample, self.fits[k], groups)
        reason = "the response is tied at the quantile, so the fit passes through "
        if method.se in self.tie_aware_methods:
            yield Gap(np.isinf(self.ties(k)), reason + "every point")
        else:
            yield Gap(self.ties(k) > _WIDEST_TIE, reason + "many points. Leave se out")

    def in_estimates(self, changes: Sparse) -> Sparse:
        """Return what `changes` in the columns' coefficients may do to the estimates.

        Where a column stands for a whole curve, any of that curve's estimates may move.
        """
        if not changes.shape[0]:
            return no_changes(len(self.owners))
        unit = sparse.eye_array(len(self.owners), format="csr")
        owners = np.where(self.owners > 0, self.owners, -1)
        owners[0] = self.owners[0]
        is_single = np.bincount(owners + 1)[owners + 1] == 1
        is_moved = (abs(changes).sum(axis=0) > 0)[owners] & (owners >= 0)
        direct = changes[:, self.owners] * (is_moved & is_single)
        return sparse.vstack([direct, unit[is_moved & ~is_single]], format="csr")

    def ties(self, k: int) -> Floats:
        """Return each column's width of the ties on the fit at level number `k`."""
        sample, fit = self.sample, self.fits[k]
        share = sample.tied_share(fit)
        return share * tie_widths(sample, fit) if share else np.zeros(sample.p)

    @property
    def biases(self) -> list[Floats]:
        """Errors that are not due to sampling, each shaped like `estimates`."""
        return []

    def size(self, k: int) -> float:
        """Return the degrees of freedom that the fit at level number `k` uses."""
        return self.sample.p

    def refit_all(self, counts: Counts) -> Floats:
        """Return the estimates of each resample, and after them a flag for each level.

        Rows that were not drawn keep a token weight: enough to place a category that
        the resample lost, and too little to move anything else.
        """
        own = 1.0 if self.sample.weights is None else self.sample.weights
        draws = [self.refit(np.maximum(row, TOKEN_WEIGHT) * own) for row in counts]
        return np.pad(draws, [(0, 0), (0, 1), (0, 0)])

    def comments(self, method: Method) -> tuple[list[str], list[str]]:
        """Return any further problems and remarks, whatever the method."""
        return [], []

    def judge(self, flagged: Indices, method: Method) -> tuple[list[Gap], list[str]]:
        """Return any gaps and remarks, given each level's count of flags."""
        return [], []


@dataclass(frozen=True, eq=False)
class Inference:
    """What a method found, and where the data did not support it.

    Attributes
    ----------
    method : Method
    estimates : ndarray, shape (q, m)
    uncertainty : Uncertainty
    problems : tuple of str
        Why some estimates are `withheld`, and what else makes the result doubtful.
    remarks : tuple of str
        What a reader should know, though nothing is wrong.
    outright : ndarray of bool, shape (q, m)
        The estimates of which no combination gets an interval.
    loose : tuple of sparse arrays, each with q columns
        For each `tau`, the changes in the estimates that too few rows decide.
    """

    method: Method
    estimates: Floats
    uncertainty: Uncertainty
    problems: tuple[str, ...]
    remarks: tuple[str, ...]
    outright: Mask
    loose: tuple[Sparse, ...]

    @cached_property
    def withheld(self) -> Mask:
        """The estimates that get no standard error, test or interval, by level."""
        withheld = self.outright.copy()
        for level, changes in zip(withheld.T, self.loose, strict=True):
            if changes.shape[0]:
                level |= abs(changes).sum(axis=0) > 0
        return withheld

    def unsupported(self, rows: Combinations) -> Mask:
        """Say which combinations of the estimates get no interval, at each level."""
        levels = zip(rows, self.outright.T, self.loose, strict=True)
        return np.column_stack(
            [
                abs(each[:, lost]).sum(axis=1) + count_moves(changes, each) > 0
                for each, lost, changes in levels
            ]
        )


def infer(model: Estimation, method: Method) -> Inference:
    """Apply `method` to `model`, and name what the data cannot support."""
    sample, taus = model.sample, [fit.tau for fit in model.fits]
    if sample.df < 1:
        raise InputError(
            f"Too few observations for inference: {sample.n} for "
            f"{sample.n - sample.df} coefficients, so the fit passes through every one."
        )
    groups = find_groups(sample, model.columns, model.terms, method.cluster)
    smooth, widths, remarks = _without_ties(model, method)
    biases = smooth.biases if method.se in model.tie_aware_methods else []
    if method.se == "boot" and (smooth is not model or biases):
        if method.interval == "percentile":
            remarks.append("The intervals are normal ones, to allow for bias.")
        method = replace(method, interval="normal")
    gaps = [list(smooth.gaps(k, groups, method)) for k in range(len(taus))]
    withheld, _ = describe_gaps(gaps, model.asked, model.columns)

    found = [_apply(smooth, each, withheld) for each in _ways_of_clustering(method)]
    uncertainty, further, said = found[0]
    if len(found) > 1:
        uncertainty = two_way(*(each[0] for each in found))
    for bias in biases:
        uncertainty = uncertainty.with_bias(bias)
    if smooth is not model:
        shift = model.estimates - smooth.estimates
        # Half of the ties' width lies on either side, beyond 1.96 standard errors.
        widening = 1 + widths[model.owners] / 2 / 1.96
        uncertainty = uncertainty.shifted(shift).widened(widening).with_bias(shift)

    if further:
        gaps = [[*known, gap] for known, gap in zip(gaps, further, strict=True)]
    withheld, problems = describe_gaps(gaps, model.asked, model.columns)
    shown = np.flatnonzero(~withheld.all(axis=0)).tolist()
    problems += doubts(sample, {taus[k]: model.size(k) for k in shown}, method)
    own_problems, own_remarks = smooth.comments(method)
    outright, changes = zip(*(unknown_changes(g, sample.p) for g in gaps), strict=True)
    return Inference(
        method,
        model.estimates,
        uncertainty,
        (*problems, *own_problems),
        (*remarks, *said, *own_remarks),
        np.column_stack(outright)[model.owners],
        tuple(map(model.in_estimates, changes)),
    )


def _without_ties(
    model: Estimation, method: Method
) -> tuple[Estimation, Floats, list[str]]:
    """Return the model or, if ties matter, a jittered one; and the ties' widths.

    A fit that is tied with few rows, in a response so coarse that it could be tied with
    many, lies between the two. So the widths are a geometric mean of both.
    """
    sample = model.sample
    widths = np.column_stack([model.ties(k) for k in range(len(model.fits))])
    if (
        not widths.any()
        or method.se not in model.tie_aware_methods
        or not np.ptp(sample.y)
    ):
        return model, widths, []
    steps = rounding_steps(sample.y) * ~is_mere_copy(sample)
    most = np.column_stack([step_widths(sample, fit, steps) for fit in model.fits])
    widths = np.cbrt(np.minimum(widths, most) * most**2)
    widths /= [_cluster_inflation(sample, fit, method.cluster) for fit in model.fits]
    is_tied = widths.max(axis=0) > _TIES_MATTER
    if not is_tied.any():
        return model, widths, []
    smooth = model.with_response(jittered(sample, steps))
    if method.se == "sandwich":  # it reads only residuals, so the other levels can stay
        choices = zip(smooth.fits, model.fits, is_tied, strict=True)
        smooth.fits = [new if tied else old for new, old, tied in choices]
    taus = [fit.tau for fit in model.fits]
    return smooth, widths * is_tied, rounding_remarks(taus, is_tied)


def _cluster_inflation(sample: Sample, fit: Quantile, cluster: Indices | None) -> float:
    """Return about how many times noisier than by rows the score is by clusters."""
    scores = sample.weigh(signs(fit))
    if cluster is None or not scores.any():
        return 1.0
    return max(
        1.0,
        float(np.linalg.norm(np.bincount(cluster, scores)) / np.linalg.norm(scores)),
    )


def _ways_of_clustering(method: Method) -> list[Method]:
    """Return the method itself or, for two ways, one for each and for their pairs."""
    first, second = method.cluster, method.second_cluster
    if first is None or second is None:
        return [method]
    pairs = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    ways = first, second, pairs
    return [replace(method, cluster=way, second_cluster=None) for way in ways]


def _apply(
    model: Estimation, method: Method, skip: Mask
) -> tuple[Uncertainty, list[Gap], list[str]]:
    """Return the distribution, any further gap for each level, and any remarks."""
    if method.se != "boot":
        with solver_arithmetic(model.sample.X), progress("Estimating errors"):
            return *model.analytic(method, skip), []
    uncertainty, flagged = _bootstrap(model, method)
    return uncertainty, *model.judge(flagged, method)


def _bootstrap(model: Estimation, method: Method) -> tuple[Uncertainty, Indices]:
    """Refit to resamples, the same at every level, and count those flagged."""
    resampler = Resampler(model.sample.n, method.cluster, method.block)
    results = resample(
        model.refit_all,
        resampler,
        n_boot=method.n_boot,
        seed=method.seed,
        n_jobs=method.n_jobs,
        chunk=model.chunk,
    )
    df = model.sample.df if method.cluster is None else resampler.units - 1
    percentile = method.interval == "percentile"
    flagged = results[:, -1].sum(axis=0).astype(int)
    return Uncertainty.from_draws(results[:, :-1], df, percentile), flagged
