"""The score statistic of one estimate, as the fit moves away from the optimum.

Let ``z`` be the rows' influence on the estimate. At the true coefficients the
score, the sum of ``z * (tau - below)``, has mean 0 and variance
``tau (1 - tau) z @ z`` whatever the errors' distribution. Move the fit so that
the estimate changes and the rest follows as the Hessian says it should. Each point
that the fit crosses changes the score by its ``abs(z)``, and the interval ends
where the score reaches the critical value.

The estimated density sets the direction of the move, but the points themselves
set its length. So the interval is not thrown by a poor estimate of the density,
and is lopsided when the points are.
"""

import numpy as np
from scipy.special import stdtrit

from qrlib.inference.sample import Quantile, Sample
from qrlib.inference.sandwich import signs
from qrlib.inference.uncertainty import row_norms
from qrlib.validation import Floats, Indices, Mask

# The fit leaves the rows that it passes through as soon as it moves. An exact refit
# would keep all but one of them, so this share of one row counts as crossed.
_HEAD_START = 1 / 3


class ScoreTest:
    """The points that the fit crosses as one estimate moves away from its value.

    Parameters
    ----------
    sample : Sample
    fit : Quantile
    target : ndarray, shape (p,)
        The estimate, as a combination of the coefficients of ``sample.Z``.
    direction : ndarray, shape (p,)
        The inverse Hessian times `target`.
    cluster : ndarray of int, optional

    Attributes
    ----------
    moves : ndarray
        The signed change in the estimate at which each point is crossed.
    jumps : ndarray
        How much each point adds to the t statistic.
    ceilings : ndarray
        The most that the statistic can reach, downwards and upwards.
    df : float
        The statistic's degrees of freedom.
    scale : float
        The sandwich standard error, which says roughly how far to look.
    """

    def __init__(
        self,
        sample: Sample,
        fit: Quantile,
        target: Floats,
        direction: Floats,
        cluster: Indices | None,
    ) -> None:
        length = row_norms(direction)
        direction = direction / length
        z = sample.Z @ direction
        if cluster is None:
            noise, self.df = np.sqrt(fit.variance * (z @ z)), float(sample.df)
        else:
            noise, self.df = cluster_noise(z, signs(fit), cluster)
        self.scale = noise * length
        self.jumps = np.abs(z) / noise
        # Once every point is crossed, the score no longer depends on the response.
        skew = (1 - 2 * fit.tau) * z.sum() / noise
        self.ceilings = (self.jumps.sum() + np.array([-skew, skew])) / 2
        # Rows without influence, but for rounding, are never crossed.
        z[self.jumps < 1e-9 * self.jumps.max()] = np.inf
        self.moves = np.divide(fit.weighted_resid, z, out=z)
        self.moves *= target @ direction
        held = self.jumps[fit.on_fit]
        self.start = _HEAD_START * (held @ held) / (held.sum() or 1)

    def distances(self, levels: list[float]) -> tuple[Floats, Mask]:
        """Return how far the estimate can move before the test rejects it.

        Returns
        -------
        distances : ndarray, shape (2, len(levels))
            Downwards and upwards; at most as far as the last point.
        unbounded : ndarray of bool, shape (2, len(levels))
            Whether the test still does not reject beyond the last point.
        """
        cutoffs = self.cutoffs(levels)
        # Sort only the points nearby, unless they prove too few.
        for limit in (3 * cutoffs.max() * self.scale, np.inf):
            near = np.flatnonzero(np.abs(self.moves) < limit)
            near = near[np.argsort(self.moves[near])]
            moves, jumps = self.moves[near], self.jumps[near]
            down = self._stairs(-moves[::-1], jumps[::-1])
            up = self._stairs(moves, jumps)
            if min(down[0][-1], up[0][-1]) >= cutoffs.max():
                break
        distances = np.array([np.interp(cutoffs, *side) for side in (down, up)])
        return distances, (self.ceilings[:, None] < cutoffs) | (distances == 0)

    def cutoffs(self, levels: list[float]) -> Floats:
        """Return the critical values of two-sided tests."""
        return stdtrit(self.df, (1 + np.array(levels)) / 2)

    def statistic(self, move: float) -> float:
        """Return the size of the t statistic once the estimate has moved so far."""
        ahead, distance = self.moves if move > 0 else -self.moves, abs(move)
        crossed = (ahead > 0) & (ahead <= distance)
        total = self.start + self.jumps @ crossed
        before = (ahead * crossed).argmax()
        after = np.where(ahead > distance, ahead, np.inf).argmin()
        if not ahead[after] > distance:
            return self.ceilings[int(move > 0)] if crossed[before] else 0.0
        left = (
            (ahead[before], total - self.jumps[before] / 2)
            if crossed[before]
            else (0, 0)
        )
        right = (ahead[after], total + self.jumps[after] / 2)
        return np.interp(distance, *np.transpose([left, right]))

    def _stairs(self, moves: Floats, jumps: Floats) -> tuple[Floats, Floats]:
        """Return the statistic halfway up each step ahead, and where the step is."""
        first = moves.searchsorted(0, side="right")
        moves, jumps = moves[first:], jumps[first:]
        middles = self.start + np.cumsum(jumps) - jumps / 2
        return np.concatenate([[0], middles]), np.concatenate([[0], moves])


def cluster_noise(z: Floats, signs: Floats, cluster: Indices) -> tuple[float, float]:
    """Return the score's standard deviation, and its degrees of freedom.

    The fit leans towards a cluster with a large share of the influence, which
    shrinks that cluster's total. A few such clusters also tell little of the noise.
    """
    totals = np.bincount(cluster, z * signs)
    shares = np.bincount(cluster, z * z) / (z @ z)
    variance = np.sum(totals**2 / np.maximum(1 - shares, 0.1))
    return np.sqrt(variance) or 1e100, max(1 / float(shares @ shares) - 1, 1)
