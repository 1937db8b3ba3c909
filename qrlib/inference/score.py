"""``se="score"``: the values that a score test does not reject, if the model is right.

`score_test` explains the test. This module applies it to every coefficient, or to every
row of a band, and gives the result a covariance to match.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from qrlib.errors import InputError
from qrlib.inference.density import adaptive_density
from qrlib.inference.sample import Quantile, Sample
from qrlib.inference.sandwich import Influence, sandwich
from qrlib.inference.score_test import ScoreTest
from qrlib.inference.uncertainty import Combinations, Uncertainty, two_sided
from qrlib.validation import Floats, Indices, Mask

# Each interval takes a pass over the data; a band may ask for this many row visits.
MAX_BAND_WORK = 10**9
_SIDES = np.array([-1, 1])


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreInversion(Uncertainty):
    """A covariance, with intervals and tests that come from the score instead.

    Attributes
    ----------
    level : float
    moves : ndarray, shape (2, p, m)
        From each coefficient to the ends of its interval at that `level`.
    statistics, dfs : ndarray, shape (p, m)
        The t statistic for each coefficient being zero, and its degrees of freedom.
    """

    sample: Sample = field(repr=False)
    fits: Sequence[Quantile] = field(repr=False)
    influences: Sequence[Influence] = field(repr=False)
    cluster: Indices | None = field(repr=False)
    level: float
    moves: Floats
    statistics: Floats
    dfs: Floats
    test_name = "score"

    def of(self, rows: Combinations | None = None) -> Uncertainty:
        """Keep the test's own intervals for coefficients; combine by the covariance."""
        return self if rows is None else super().of(rows)

    def margins(
        self, params: Floats, level: float, rows: Combinations | None = None
    ) -> Floats:
        """Return how far the intervals reach, of shape (2, rows or p, m)."""
        sample = self.sample
        if rows is None and level == self.level:
            return self.moves
        rows = [np.eye(sample.p)] * len(self.fits) if rows is None else rows
        count = rows[0].shape[0]
        if count * sample.n > MAX_BAND_WORK:
            raise InputError(
                f"A band at {count:,} rows from a fit to {sample.n:,} is too much work "
                f"for se='score'. Pass at most {MAX_BAND_WORK // sample.n:,} rows as "
                "newdata, or another se."
            )
        moves = np.zeros((2, count, len(self.fits)))
        for k, (fit, each) in enumerate(zip(self.fits, rows, strict=True)):
            for i, target in enumerate(each @ sample.transform):
                direction = self.influences[k].inverse @ target
                if direction.any():
                    test = ScoreTest(sample, fit, target, direction, self.cluster)
                    moves[:, i, k] = _ends(*test.distances([level]))
        return moves

    def tests(self, params: Floats) -> tuple[Floats, Floats]:
        """Return the score statistics and p-values for each coefficient being zero."""
        return self.statistics, two_sided(self.statistics, self.dfs)


def invert_score(
    sample: Sample,
    fits: Sequence[Quantile],
    level: float,
    cluster: Indices | None = None,
    skip: Mask | None = None,
) -> ScoreInversion:
    """Return intervals and tests for every coefficient, but for those to `skip`.

    A kernel wide enough to steer by gives standard errors that are too small in a
    tail and too large at a peak. So each level's covariance is rescaled until, for
    the median coefficient, it agrees with the width of the 95% interval.

    Examples
    --------
    The median of 1, ..., 101 gets about the sign test's interval, from 41 to 61:

    >>> y = np.arange(1.0, 102)
    >>> sample = Sample(np.ones((101, 1)), y)
    >>> median = sample.quantile(0.5, np.array([51.0]), y - 51)
    >>> (51 + invert_score(sample, [median], 0.95).moves).round().ravel()
    array([41., 61.])
    """
    shape = (sample.p, len(fits))
    skip = np.zeros(shape, dtype=bool) if skip is None else skip
    influences = [Influence(sample, adaptive_density(sample, fit)) for fit in fits]
    plain = sandwich(sample, fits, influences, cluster)
    errors = plain.std_errors()
    moves, statistics = np.zeros((2, *shape)), np.zeros(shape)
    dfs, rescaling = np.ones(shape), np.ones(len(fits))
    for k, (fit, influence) in enumerate(zip(fits, influences, strict=True)):
        ratios = []
        for j in np.flatnonzero(~skip[:, k] & (errors[:, k] > 0)):
            test = ScoreTest(
                sample, fit, sample.transform[j], influence.matrix[j], cluster
            )
            distances, unbounded = test.distances([level, 0.95])
            moves[:, j, k] = _ends(distances, unbounded)
            statistics[j, k] = np.sign(fit.params[j]) * test.statistic(-fit.params[j])
            dfs[j, k] = test.df
            ratios.append(
                distances[:, 1].mean() / test.cutoffs([0.95])[0] / errors[j, k]
            )
        rescaling[k] = np.median(ratios or 1)
    return ScoreInversion(
        plain.roots * rescaling[:, None, None],
        plain.correlation,
        plain.df,
        sample=sample,
        fits=fits,
        influences=influences,
        cluster=cluster,
        level=level,
        moves=moves,
        statistics=statistics,
        dfs=dfs,
    )


def _ends(distances: Floats, unbounded: Mask) -> Floats:
    """Return the moves to the ends of the first interval of `ScoreTest.distances`."""
    return _SIDES * np.where(unbounded[:, 0], np.inf, distances[:, 0])
