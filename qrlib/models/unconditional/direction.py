"""Tell whether a response was rounded down, up or to the nearest point.

Rounding down lowers a value more on a coarse grid than on a fine one. That leaves two
signs. The large heaps lie lower than the other rows. And a row in such a heap has the
covariates of a higher response than it reports. Either sign alone has other causes: the
poor may round more coarsely, or the educated. So the two are weighed together.

One grid alone leaves neither sign, as rounding down then just shifts every value.
"""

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
_LEAST_CONTRAST = 0.05  # the share of the cells' squared widths that is not a trend
_DEGREE = 4  # of that trend
_WIDEST = 1  # half a cell, in normal scores


def directed(
    marginal: Marginal, ties: Indices, grids: Grids, curve: Curve, index: Floats
) -> tuple[Grids, Curve]:
    """Return the grids and the curve of normal scores, for the likeliest direction.

    The `grids` and `curve` given are those for the nearest point. `index` is each row's
    score as its covariates predict it.
    """
    values = marginal.values[ties]
    odds = grids.shares[:, None] * np.ptp(curve.cdf(grids.cells), axis=0)
    odds /= odds.sum(axis=0).clip(TINY)

    def by_row(by_grid: Floats) -> Floats:
        """Return a mean over the grids that each row may have been rounded to."""
        found = np.zeros(len(marginal.values))
        found[ties] = np.sum(odds * by_grid, axis=0)
        return found[marginal.position]

    reaches = (curve.score(grids.cells[1]) - curve.score(values)).clip(max=_WIDEST)
    lean, evidence = _by_covariates(marginal, curve, by_row(reaches), index)
    if evidence <= _FROM_COVARIATES[lean]:
        return grids, curve
    # A cell's end for the nearest point is its middle for this direction.
    middles = grids.cells[int(lean > 0)].clip(*marginal.values[[0, -1]])
    moved = Marginal(marginal.y + by_row(middles - values), marginal.shares)
    other_curve = Curve.of(moved, BRIDGING)
    others = find_grids(marginal, ties, other_curve.cdf, lean)
    rows = 1 / (marginal.shares @ marginal.shares)
    evidence += float(rows) * (others.likelihood - grids.likelihood)
    if len(others.shares) and evidence > _EVIDENCE:
        return others, other_curve
    return grids, curve


def _by_covariates(
    marginal: Marginal, curve: Curve, reaches: Floats, index: Floats
) -> tuple[int, float]:
    """Return the lean that the covariates favour, and its log-likelihood over none.

    A row's true score is about the reported one plus the lean times its `reaches`, or
    half its cell. So the lean is a ratio of two slopes of the `index`.
    """
    is_inner = (marginal.position > 0) & (marginal.position < len(marginal.values) - 1)
    shares, scores = marginal.shares * is_inner, curve.tame_score(marginal.y)
    trend = least_squares(np.vander(scores, _DEGREE + 1)[:, :-1], shares)
    contrast, rest = reaches - trend(reaches), index - trend(index)
    information = shares @ contrast**2
    (variance, covariance), _ = np.cov(scores, index, aweights=shares)
    if information <= _LEAST_CONTRAST * (shares @ reaches**2) or covariance <= TINY:
        return 1, 0.0
    slope = (shares * contrast) @ rest / information
    noise = np.linalg.norm(shares * contrast * (rest - slope * contrast)) / information
    lean, error = np.array([slope, max(noise, TINY)]) * variance / covariance
    # No rounding gives a lean beyond 1, so that is no further evidence.
    return (1 if lean > 0 else -1), (min(abs(lean), 1) - 0.5) / error**2
