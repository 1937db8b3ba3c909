"""The options of ``summary``, and the method of inference that they select."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qrlib.errors import InputError, shorten
from qrlib.inference import density
from qrlib.inference.bootstrap import bootstrap
from qrlib.inference.cautions import Gap, find_gaps, find_groups, has_thin_tail
from qrlib.inference.rank import RankInversion, require_affordable
from qrlib.inference.resampling import Resampler
from qrlib.inference.sample import Quantile, Sample
from qrlib.inference.sandwich import Influence, sandwich
from qrlib.inference.score import invert_score
from qrlib.inference.uncertainty import Uncertainty
from qrlib.validation import Floats, Indices, Mask, validate_tau

NAMES = {
    "score": "score-test inversion",
    "boot": "pairs bootstrap",
    "rank": "rank-test inversion",
    "nid": "Hendricks-Koenker sandwich",
    "ker": "Powell kernel sandwich",
    "iid": "iid errors",
}
_DENSITIES: dict[str, Callable[[Sample, Quantile], Floats]] = {
    "nid": density.difference_density,
    "ker": lambda s, fit: density.kernel_density(fit.weighted_resid, fit.tau),
    "iid": density.common_density,
}
# With fewer clusters than this, even the default's intervals are too short.
_FEW_CLUSTERS = 10


@dataclass(frozen=True, eq=False)
class Method:
    """A method of inference with its settings, as ``summary`` documents them.

    Examples
    --------
    >>> print(Method("boot", n_boot=200))
    pairs bootstrap (se="boot"), 200 draws, percentile intervals
    """

    se: str = "score"
    cluster: Indices | None = None
    level: float = 0.95
    block: int | None = None
    iid: bool = False
    interval: str = "percentile"
    n_boot: int = 1000
    seed: int = 0
    n_jobs: int = 1

    def __post_init__(self) -> None:
        validate_tau(self.level, "level")
        if not isinstance(self.se, str) or self.se not in NAMES:
            choices = ", ".join(map(repr, NAMES))
            raise InputError(f"se must be one of {choices}, but got {self.se!r}.")
        if self.interval not in ("percentile", "normal"):
            raise InputError(
                f"interval must be 'percentile' or 'normal', but got {self.interval!r}."
            )
        if self.block is not None and self.se != "boot":
            raise InputError(f"block needs se='boot', but got se={self.se!r}.")
        if self.iid and self.se not in ("rank", "iid"):
            raise InputError("iid=True goes with se='rank'. Or did you mean se='iid'?")
        if self.cluster is not None and self.se in ("rank", "iid"):
            raise InputError(
                f"se={self.se!r} assumes independent rows, so it cannot take cluster. "
                "Leave se out, or use 'boot', 'nid' or 'ker'."
            )
        if self.cluster is not None and self.cluster.max() < 2:
            raise InputError(
                f"cluster has only {self.cluster.max() + 1} distinct value(s), too few "
                "to show how clusters vary. Put it in the formula as a factor instead."
            )

    def __str__(self) -> str:
        name = NAMES[self.se] if self.block is None else "moving-block bootstrap"
        parts = [f'{name} (se="{self.se}")']
        if self.se == "rank":
            parts.append("iid errors" if self.iid else "robust to heteroskedasticity")
        if self.cluster is not None:
            parts.append(f"{self.cluster.max() + 1:,} clusters")
        if self.block is not None:
            parts.append(f"blocks of {self.block:,} rows")
        if self.se == "boot":
            parts.append(f"{self.n_boot:,} draws, {self.interval} intervals")
        return ", ".join(parts)


@dataclass(frozen=True, eq=False)
class Inference:
    """What a method found, and where the data did not support it.

    Attributes
    ----------
    uncertainty : Uncertainty
    withheld : ndarray of bool, shape (p, m)
        The coefficients that get no standard error, test or interval.
    problems : tuple of str
        Why they do not, and what else makes the result doubtful.
    remarks : tuple of str
        What a reader should know, though nothing is wrong.
    """

    uncertainty: Uncertainty
    withheld: Mask
    problems: tuple[str, ...]
    remarks: tuple[str, ...]


def infer(
    sample: Sample,
    fits: Sequence[Quantile],
    method: Method,
    columns: Sequence[str],
    terms: Mapping[str, slice],
) -> Inference:
    """Apply `method` to the `fits`, naming any problem by `columns` and `terms`."""
    if sample.df < 1:
        raise InputError(
            f"Too few observations for inference: {sample.n} for {sample.p} "
            "coefficients, so the fit passes through every one."
        )
    groups = find_groups(sample, columns, terms, method.cluster)
    gaps = [list(find_gaps(sample, fit, groups)) for fit in fits]
    skip = np.zeros((sample.p, len(fits)), dtype=bool)
    for k, found in enumerate(gaps):
        for gap in found:
            skip[gap.terms, k] = True

    remarks: tuple[str, ...] = ()
    uncertainty: Uncertainty
    if method.se == "score":
        uncertainty = invert_score(sample, fits, method.level, method.cluster, skip)
    elif method.se == "rank":
        uncertainty = _ranked(sample, fits, method, skip)
    elif method.se == "boot":
        uncertainty, remarks = _resampled(sample, fits, method)
    else:
        uncertainty, further = _sandwich(sample, fits, method)
        gaps = [[*found, gap] for found, gap in zip(gaps, further, strict=True)]

    withheld, problems = describe_gaps(gaps, [fit.tau for fit in fits], columns)
    reported = [fit.tau for k, fit in enumerate(fits) if not withheld[:, k].all()]
    problems += _cautions(sample, reported, method)
    return Inference(uncertainty, withheld, tuple(problems), remarks)


def _resampled(
    sample: Sample, fits: Sequence[Quantile], method: Method
) -> tuple[Uncertainty, tuple[str, ...]]:
    resampler = Resampler(sample.n, method.cluster, method.block)
    settings = {"n_boot": method.n_boot, "seed": method.seed, "n_jobs": method.n_jobs}
    draws, repaired = bootstrap(sample, fits, resampler, **settings)
    df = sample.df if method.cluster is None else resampler.units - 1
    remark = (
        f"{repaired:,} of the {method.n_boot:,} resamples lost a rare level. They "
        "were kept, with that level placed by its own rows."
    )
    return Uncertainty.from_draws(draws, df), (remark,) * bool(repaired)


def _sandwich(
    sample: Sample, fits: Sequence[Quantile], method: Method
) -> tuple[Uncertainty, list[Gap]]:
    influences = [Influence(sample, _DENSITIES[method.se](sample, fit)) for fit in fits]
    reason = (
        "the response is too tied near the quantile to estimate its density this "
        "way. Try leaving se out"
    )
    gaps = [Gap(influence.unknown, reason) for influence in influences]
    return sandwich(sample, fits, influences, method.cluster), gaps


def _ranked(
    sample: Sample, fits: Sequence[Quantile], method: Method, skip: Mask
) -> Uncertainty:
    """Return rank intervals and tests, with the default method's covariance."""
    require_affordable(sample)
    score = invert_score(sample, fits, method.level, skip=skip)
    estimate = _equal if method.iid else _positive_differences
    return RankInversion(
        score.roots,
        score.correlation,
        score.df,
        sample=sample,
        fits=fits,
        influences=[Influence(sample, estimate(sample, fit)) for fit in fits],
    )


def _equal(sample: Sample, fit: Quantile) -> Floats:
    return np.ones(sample.n)


def _positive_differences(sample: Sample, fit: Quantile) -> Floats:
    """Return the ``nid`` density with a floor, so that every column has some."""
    estimate = density.difference_density(sample, fit)
    return np.maximum(estimate, 1e-10 * (estimate.mean() or 1))


def describe_gaps(
    gaps: Sequence[Sequence[Gap]], taus: Sequence[float], columns: Sequence[str]
) -> tuple[Mask, list[str]]:
    """Return what is withheld, and a sentence for each first reason to do so."""
    withheld = np.zeros((len(columns), len(taus)), dtype=bool)
    levels: dict[tuple[str, str], list[str]] = {}
    for k, tau in enumerate(taus):
        for gap in gaps[k]:
            new = np.flatnonzero(gap.terms & ~withheld[:, k])
            withheld[new, k] = True
            if len(new):
                names = shorten([columns[j] for j in new.tolist()])
                levels.setdefault((names, gap.reason), []).append(f"{tau:g}")
    return withheld, [
        f"No interval for {names} at tau = {shorten(where)}: {reason}."
        for (names, reason), where in levels.items()
    ]


def _cautions(sample: Sample, taus: Sequence[float], method: Method) -> list[str]:
    cautions = []
    thin = [f"{tau:g}" for tau in taus if has_thin_tail(sample, tau)]
    if thin and method.se != "rank":  # which then reports an unbounded interval
        cautions.append(
            f"At tau = {shorten(thin)}, too few points lie in the tail for "
            "a model of this size, so the intervals are only rough."
        )
    if method.cluster is not None and method.cluster.max() + 1 < _FEW_CLUSTERS:
        cautions.append(
            f"With only {method.cluster.max() + 1} clusters, the intervals are rough."
        )
    return cautions
