"""The bootstrap of a censored fit, in which a resample may run out of events."""

import numpy as np

from qrlib.inference.cautions import Gap
from qrlib.inference.estimation import Estimation
from qrlib.inference.methods import Method
from qrlib.inference.resampling import Counts
from qrlib.matrices import to_dense
from qrlib.models.crq.batched import refit_censored
from qrlib.models.crq.solver import CensoredProblem
from qrlib.validation import Floats, Indices, Mask

_CHUNK_COUNTS = 2**18
_SMALLEST_CHUNK, _LARGEST_CHUNK = 16, 250


class CensoredEstimation(Estimation):
    """Resamples the rows of `problem`. That and `event` are set after construction."""

    allows_for = "censoring"
    problem: CensoredProblem
    event: Mask

    @property
    def chunk(self) -> int:
        """The number of resamples to follow at once."""
        size = _CHUNK_COUNTS // self.sample.n
        return max(_SMALLEST_CHUNK, min(_LARGEST_CHUNK, size))

    def refit(self, weights: Floats) -> Floats:
        """Solve the sample anew, and resample that problem from now on."""
        sample, taus = self.sample, np.array([fit.tau for fit in self.fits])
        self.problem = CensoredProblem(
            to_dense(sample.X), sample.y, self.event, weights
        )
        bases = self.problem.follow(np.sort(taus)).bases
        return self.problem.params(bases[taus.argsort().argsort()]).T

    def refit_all(self, counts: Counts) -> Floats:
        """Refit the resamples, and flag the levels that each leaves unidentified."""
        taus = np.array([fit.tau for fit in self.fits])
        results = refit_censored(self.problem, np.sort(taus), counts)
        return results[..., taus.argsort().argsort()]

    def judge(self, flagged: Indices, method: Method) -> tuple[list[Gap], list[str]]:
        """Withhold a level that too many resamples could not reach."""
        gaps, remarks = [], []
        for fit, lost in zip(self.fits, flagged.tolist(), strict=True):
            share = f"{lost:,} of {method.n_boot:,} resamples"
            # Such resamples lie beyond every bound. One tail has room for only a few.
            too_many = lost > method.n_boot * (1 - method.level) / 2
            reason = f"the censoring leaves it unidentified in {share}"
            gaps.append(Gap(np.full(self.sample.p, too_many), reason))
            if lost and not too_many:
                remarks.append(
                    f"At tau = {fit.tau:g}, {share} ran out of events. They count with "
                    "the highest quantile that they identify."
                )
        return gaps, remarks
