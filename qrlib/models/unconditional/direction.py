"""Tell whether a response was rounded down, up or to the nearest point.

Rounding down lowers a value more on a coarse grid than on a fine one. That leaves two
signs. The large heaps lie lower than the other rows. And a row in such a heap has the
covariates of a higher response than it reports. Either sign alone has other causes: the
poor may round more coarsely, or the educated. So the two are weighed together.

One grid alone leaves neither sign, as rounding down then just shifts every value.
"""

from functools import cached_property

import numpy as np

from qrlib.models.unconditional.grids import Grids, find_grids
from qrlib.models.unconditional.marginal import Marginal
from qrlib.models.unconditional.pilot import BRIDGING, TINY, Curve, least_squares
from qrlib.validation import Floats, Indices

# These were chosen by simulation, and the estimate depends on them.
_EVIDENCE = 2  # the log-likelihood by which a direction must beat the nearest point
# So much must come from the covariates. Rounding up needs more, since large values are
# often rounded more coarsely, which leaves the same heaps.
_FROM_COVARIATES = {1: 0, -1: 2}
_APART = 10  # by so much a group's own direction must beat the shared one
_LEAST_CONTRAST = 0.05  # the share of the cells' squared widths that is not a trend
_DEGREE = 4  # of that trend
_WIDEST = 1  # half a cell, in normal scores


class Heaps:
    """A response whose heaps some grids explain, and its signs of a direction.

    A direction is given as a `lean`, as in `find_grids`.

    Parameters
    ----------
    marginal : Marginal
    ties : ndarray of int
    grids, curve : Grids, Curve
        Those for rounding to the nearest point.
    Q : ndarray
        The covariates.

    Attributes
    ----------
    regress : callable
        Least squares on the covariates.
    index : ndarray
        Each row's normal score, as they predict it.
    """

    def __init__(
        self, marginal: Marginal, ties: Indices, grids: Grids, curve: Curve, Q: Floats
    ) -> None:
        self.marginal, self.ties, self.Q = marginal, ties, Q
        self._grids, self._curve, self._found = grids, curve, {0: (grids, curve)}
        self.regress = least_squares(Q, marginal.shares)
        self.index = self.regress(curve.tame_score(marginal.y))

    def _by_row(self, by_grid: Floats) -> Floats:
        """Return a mean over the grids that each row may have been rounded to."""
        grids, found = self._grids, np.zeros(len(self.marginal.values))
        odds = grids.shares[:, None] * np.ptp(self._curve.cdf(grids.cells), axis=0)
        found[self.ties] = np.sum(odds * by_grid, axis=0) / odds.sum(axis=0).clip(TINY)
        return found[self.marginal.position]

    def under(self, lean: int) -> tuple[Grids, Curve]:
        """Return the grids, and the curve of normal scores, for a direction."""
        if lean not in self._found:
            marginal = self.marginal
            # A cell's end for the nearest point is its middle for this direction.
            middles = self._grids.cells[int(lean > 0)].clip(*marginal.values[[0, -1]])
            y = marginal.y + self._by_row(middles - marginal.values[self.ties])
            curve = Curve.of(Marginal(y, marginal.shares), BRIDGING)
            self._found[lean] = find_grids(marginal, self.ties, curve.cdf, lean), curve
        return self._found[lean]

    @cached_property
    def _slope(self) -> tuple[float, float]:
        """The lean that the covariates show, and its standard error.

        A row's true score is about the reported one, plus the lean times half its cell.
        So the lean is a ratio of two slopes of the `index`.
        """
        marginal, curve, index = self.marginal, self._curve, self.index
        points, ends = marginal.values[self.ties], self._grids.cells[1]
        reaches = (curve.score(ends) - curve.score(points)).clip(max=_WIDEST)
        reaches = self._by_row(reaches)
        is_end = np.isin(marginal.position, [0, len(marginal.values) - 1])
        shares, scores = marginal.shares * ~is_end, curve.tame_score(marginal.y)
        trend = least_squares(np.vander(scores, _DEGREE + 1)[:, :-1], shares)
        contrast, rest = reaches - trend(reaches), index - trend(index)
        information = shares @ contrast**2
        (variance, covariance), _ = np.cov(scores, index, aweights=shares)
        if information <= _LEAST_CONTRAST * (shares @ reaches**2) or covariance <= TINY:
            return 0.0, np.inf
        parts, per_index = shares * contrast / information, variance / covariance
        slope = parts @ rest
        error = np.linalg.norm(parts * (rest - slope * contrast))
        return float(slope * per_index), max(float(error * per_index), TINY)

    def by_covariates(self, lean: int) -> float:
        """Return their log-likelihood for a direction, less that for the nearest."""
        slope, error = self._slope
        # No rounding gives a slope beyond 1, so that is no further evidence.
        return (min(lean * slope, 1) - lean**2 / 2) / error**2

    def evidence(self, lean: int) -> float:
        """Return the same from both signs."""
        grids, rows = self.under(lean)[0], float(self.marginal.effective_n)
        if not len(grids.shares):
            return -np.inf
        gain = rows * (grids.likelihood - self._grids.likelihood)
        return gain + self.by_covariates(lean)


def find_leans(groups: list[Heaps]) -> list[int]:
    """Return each group's direction. They share one, unless they clearly differ.

    Otherwise chance could shift one group alone, which would pass for a gap.
    """
    shared, leans = _likeliest(groups), []
    for group in groups:
        own = _likeliest([group])
        leans.append(
            own if group.evidence(own) > group.evidence(shared) + _APART else shared
        )
    return leans


def _likeliest(groups: list[Heaps]) -> int:
    for lean, least in _FROM_COVARIATES.items():
        if (
            sum(group.by_covariates(lean) for group in groups) > least
            and sum(group.evidence(lean) for group in groups) > _EVIDENCE
        ):
            return lean
    return 0
