"""Every method of inference for the plain linear fit."""

from collections.abc import Callable

import numpy as np

from qrlib.inference import density
from qrlib.inference.cautions import Gap
from qrlib.inference.estimation import TOKEN_WEIGHT, Estimation
from qrlib.inference.methods import Method
from qrlib.inference.rank import RankInversion, require_affordable
from qrlib.inference.resampling import Counts
from qrlib.inference.sample import Quantile, Sample
from qrlib.inference.sandwich import Influence, sandwich
from qrlib.inference.score import invert_score
from qrlib.inference.uncertainty import Uncertainty
from qrlib.solvers import solve_reweighted
from qrlib.validation import Floats, Indices, Mask

_DENSITIES: dict[str, Callable[[Sample, Quantile], Floats]] = {
    "nid": density.difference_density,
    "ker": lambda s, fit: density.kernel_density(fit.weighted_resid, fit.tau),
    "iid": density.common_density,
}
# Wide fits are slow, so they come in small chunks that keep the progress bar moving.
_CHUNK_WORK = 10**10
_LARGEST_CHUNK = 500


class RqEstimation(Estimation):
    """The sampling distribution of the minimiser of a plain check loss."""

    methods = ("score", "boot", "rank", "nid", "ker", "iid")

    @property
    def chunk(self) -> int:
        """The number of resamples to refit at once."""
        return min(_LARGEST_CHUNK, _CHUNK_WORK // (self.sample.n * self.sample.p**2))

    def analytic(self, method: Method, skip: Mask) -> tuple[Uncertainty, list[Gap]]:
        """Invert a test, or build a sandwich from an estimate of the density."""
        sample, fits = self.sample, self.fits
        if method.se == "score":
            return invert_score(sample, fits, method.level, method.cluster, skip), []
        if method.se == "rank":
            return self._ranked(method, skip), []
        estimate = _DENSITIES[method.se]
        influences = [Influence(sample, estimate(sample, fit)) for fit in fits]
        reason = (
            "the response is too tied near the quantile to estimate its density this "
            "way. Try leaving se out"
        )
        gaps = [Gap(influence.unknown, reason) for influence in influences]
        return sandwich(sample, fits, influences, method.cluster), gaps

    def _ranked(self, method: Method, skip: Mask) -> Uncertainty:
        """Return rank intervals and tests, with the score method's covariance."""
        sample, fits = self.sample, self.fits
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

    def refit_all(self, counts: Counts) -> Floats:
        """Refit all the resamples together, and flag those that lost a rare level.

        Discarding such a resample would bias the other coefficients' draws, so it is
        solved again with a token weight on the rows that it missed.
        """
        X, y, weights = self.sample.X, self.sample.y, self.sample.weights

        def solve_all(counts: Counts | Floats, fit: Quantile) -> Floats:
            weighted = counts if weights is None else counts * weights
            return solve_reweighted(X, y, fit.tau, weighted, fit.params)

        results = []
        for fit in self.fits:
            draws = solve_all(counts, fit)
            lost = np.isnan(draws).any(axis=1)
            if lost.any():
                draws[lost] = solve_all(np.maximum(counts[lost], TOKEN_WEIGHT), fit)
            results.append(np.column_stack([draws, lost]))
        return np.stack(results, axis=-1)

    def judge(self, flagged: Indices, method: Method) -> tuple[list[Gap], list[str]]:
        """Remark on the resamples that lost a level."""
        remark = (
            f"{flagged[0]:,} of the {method.n_boot:,} resamples lost a rare level. "
            "They were kept, with that level placed by its own rows."
        )
        return [], [remark] * bool(flagged[0])


def _equal(sample: Sample, fit: Quantile) -> Floats:
    return np.ones(sample.n)


def _positive_differences(sample: Sample, fit: Quantile) -> Floats:
    """Return the ``nid`` density with a floor, so that every column has some."""
    estimate = density.difference_density(sample, fit)
    return np.maximum(estimate, 1e-10 * (estimate.mean() or 1))
