"""What inference asks of a model, and the one route from that to its intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qrlib.errors import InputError
from qrlib.inference.cautions import (
    Gap,
    Group,
    describe_gaps,
    doubts,
    find_gaps,
    find_groups,
)
from qrlib.inference.methods import Method
from qrlib.inference.resampling import Counts, Resampler, resample
from qrlib.inference.sample import Quantile, Sample
from qrlib.inference.uncertainty import Uncertainty
from qrlib.validation import Floats, Indices, Mask

# The weight of a row that a resample left out, when the fit cannot do without it.
TOKEN_WEIGHT = 1e-6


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
        For each estimate, the column whose cautions apply to it.
    """

    methods: tuple[str, ...] = ("boot",)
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

    def analytic(self, method: Method, skip: Mask) -> tuple[Uncertainty, list[Gap]]:
        """Apply a `method` other than the bootstrap; it may add a gap for each level.

        `skip` marks the columns and levels whose intervals will not be shown.
        """
        raise NotImplementedError

    def gaps(self, k: int, groups: Sequence[Group], method: Method) -> Iterator[Gap]:
        """Yield the reasons why some columns get no interval at level number `k`."""
        return find_gaps(self.sample, self.fits[k], groups)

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
    withheld : ndarray of bool, shape (q, m)
        The estimates that get no standard error, test or interval.
    problems : tuple of str
        Why they do not, and what else makes the result doubtful.
    remarks : tuple of str
        What a reader should know, though nothing is wrong.
    """

    method: Method
    estimates: Floats
    uncertainty: Uncertainty
    withheld: Mask
    problems: tuple[str, ...]
    remarks: tuple[str, ...]


def infer(model: Estimation, method: Method) -> Inference:
    """Apply `method` to `model`, and name what the data cannot support."""
    sample, taus = model.sample, [fit.tau for fit in model.fits]
    if sample.df < 1:
        raise InputError(
            f"Too few observations for inference: {sample.n} for {sample.p} "
            "coefficients, so the fit passes through every one."
        )
    groups = find_groups(sample, model.columns, model.terms, method.cluster)
    gaps = [list(model.gaps(k, groups, method)) for k in range(len(taus))]
    withheld, problems = describe_gaps(gaps, taus, model.columns)

    remarks: list[str] = []
    if method.se == "boot":
        uncertainty, flagged = _bootstrap(model, method)
        further, remarks = model.judge(flagged, method)
    else:
        uncertainty, further = model.analytic(method, withheld)
    if further:
        gaps = [[*found, gap] for found, gap in zip(gaps, further, strict=True)]
        withheld, problems = describe_gaps(gaps, taus, model.columns)

    shown = np.flatnonzero(~withheld.all(axis=0)).tolist()
    problems += doubts(sample, {taus[k]: model.size(k) for k in shown}, method)
    return Inference(
        method,
        model.estimates,
        uncertainty,
        withheld[model.owners],
        tuple(problems),
        tuple(remarks),
    )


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
