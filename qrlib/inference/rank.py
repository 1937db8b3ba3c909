"""Intervals that invert the regression rank test.

To test that a coefficient equals ``b``, hold it there and refit the others. The
statistic is that column's product with the dual, which is the slope of the least
loss as a function of ``b``. That function is convex and piecewise linear, so the
statistic is a staircase, and the interval ends where it passes the cut-off.

There is no need to climb every stair. Add the cut-off times the coefficient to the
loss, and the optimum lands where the slopes cancel: one warm-started solve.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from qrlib.errors import InputError
from qrlib.inference.sample import Quantile, Sample
from qrlib.inference.sandwich import Influence
from qrlib.inference.uncertainty import Combinations, Uncertainty, row_norms, two_sided
from qrlib.solvers import Solution, solve
from qrlib.validation import Floats

# The work grows with rows times coefficients cubed; this much takes minutes.
MAX_RANK_WORK = 10**10


class Profile:
    """The least loss of a fit, as one coefficient moves away from its estimate.

    The programme is the fit's own, centred on its solution, with one more row
    that rewards a change in the coefficient.
    """

    def __init__(self, sample: Sample, fit: Quantile) -> None:
        self.sample, self.tau = sample, fit.tau
        resid = fit.weighted_resid
        self.X = np.vstack([sample.Z, np.zeros(sample.p)])
        self.y = np.append(resid, 0.0)
        self.above = np.full(len(self.y), fit.tau)
        self.below = 1 - self.above
        sizes = np.abs(resid[resid != 0]) if resid.any() else np.ones(1)
        self.tiny, self.far = 1e-11 * np.quantile(sizes, 0.1), 1e6 * sizes.sum()

    def bound(self, row: Floats, cutoff: float) -> float:
        """Return the value of ``row @ change`` at which the slope reaches `cutoff`.

        The slope jumps past `cutoff` at one vertex. Like R, interpolate between
        that vertex and the one before, each with the slope that leads away from it.
        """
        vertex = self._solve(row, self.far, cutoff, np.zeros(len(row)))
        if vertex.resid[-1] <= 0:
            return np.inf
        outer = float(row @ vertex.params)
        if outer < self.tiny:  # the estimate itself
            return 0.0
        if np.count_nonzero(vertex.resid == 0) > len(row):
            # With ties, one basis shows only part of the jump.
            low, high = (self.slope(row, outer * (1 + d)) for d in (-1e-7, 1e-7))
        else:
            low, high = self._slopes(vertex, row)
        weaker = max(low - 1e-8 * cutoff, 0)
        inner = float(row @ self._solve(row, self.far, weaker, vertex.params).params)
        return inner + (outer - inner) * (cutoff - low) / (high - low or 1)

    def slope(self, row: Floats, value: float) -> float:
        """Return the size of the slope where ``row @ change`` is held at `value`."""
        held = self._solve(row * np.sign(value or 1), abs(value), np.inf, row * value)
        return abs(held.dual[-1])

    def _solve(
        self, row: Floats, target: float, cost: float, start: Floats
    ) -> Solution:
        """Solve with a `cost` for each unit that ``row @ change`` is below `target`."""
        self.X[-1], self.y[-1] = row, target
        self.above[-1], self.below[-1] = cost, 0.0
        return solve(self.X, self.y, self.above, self.below, start=start)

    def _slopes(self, vertex: Solution, row: Floats) -> tuple[float, float]:
        """Return the range of costs for which `vertex` stays optimal."""
        rate = -np.linalg.solve(self.X[vertex.basis].T, row)
        moving = np.abs(rate) > 1e-12 * np.abs(rate).max()
        dual = vertex.dual[vertex.basis][moving]
        limits = np.array([self.tau - 1 - dual, self.tau - dual]) / rate[moving]
        cost = vertex.dual[-1]
        return cost + limits.min(axis=0).max(), cost + limits.max(axis=0).min()


@dataclass(frozen=True, eq=False, kw_only=True)
class RankInversion(Uncertainty):
    """A sandwich covariance whose intervals and tests come from the rank test."""

    sample: Sample = field(repr=False)
    fits: Sequence[Quantile] = field(repr=False)
    influences: Sequence[Influence] = field(repr=False)
    test_name = "rank"

    def of(self, rows: Combinations | None = None) -> Uncertainty:
        """Keep the test's own intervals for coefficients; combine by the covariance."""
        return self if rows is None else super().of(rows)

    def margins(
        self, params: Floats, level: float, rows: Combinations | None = None
    ) -> Floats:
        """Return how far the intervals reach, finite or not, of shape (2, p, m)."""
        if rows is not None:
            raise InputError(
                "se='rank' gives intervals for coefficients, not bands. Leave se out."
            )
        critical = stdtrit(self.df, (1 + level) / 2)
        lengths, units = self._coefficients()
        moves = np.empty((2, *params.shape))
        for k, fit in enumerate(self.fits):
            profile, cutoffs = Profile(self.sample, fit), critical * self._noise(k)
            for j, (unit, cutoff) in enumerate(zip(units, cutoffs, strict=True)):
                moves[0, j, k] = -profile.bound(-unit, cutoff)
                moves[1, j, k] = profile.bound(unit, cutoff)
        return moves * lengths[:, None]

    def tests(self, params: Floats) -> tuple[Floats, Floats]:
        """Return the rank statistics and p-values for each coefficient being zero."""
        lengths, units = self._coefficients()
        statistics = np.sign(params)
        for k, fit in enumerate(self.fits):
            profile = Profile(self.sample, fit)
            slopes = list(map(profile.slope, units, -params[:, k] / lengths))
            statistics[:, k] *= slopes / self._noise(k)
        return statistics, two_sided(statistics, self.df)

    def _coefficients(self) -> tuple[Floats, Floats]:
        """Return each coefficient as a length times a unit row for the sample's `Z`."""
        lengths = row_norms(self.sample.transform)
        return lengths, self.sample.transform / lengths[:, None]

    def _noise(self, k: int) -> Floats:
        """Return each slope's standard deviation at level `k`, under the null.

        That is the length of the column's residual on the other columns, in a
        regression weighted by the density.
        """
        matrix = self.influences[k].matrix
        lengths = row_norms(matrix)
        along = np.vecdot(matrix, self._coefficients()[1])
        ratio = np.divide(lengths, along, out=np.ones(len(along)), where=along > 0)
        return np.sqrt(self.fits[k].variance) * ratio


def require_affordable(sample: Sample) -> None:
    """Raise if rank inversion, which solves five programmes a column, is too slow."""
    if sample.is_sparse or sample.n * sample.p**3 > MAX_RANK_WORK:
        raise InputError(
            f"se='rank' would take too long for {sample.p:,} coefficients on "
            f"{sample.n:,} rows. Leave se out, or use se='score', which inverts the "
            "same kind of test at far less cost."
        )
