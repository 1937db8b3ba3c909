"""Fit a mean and a log variance in turn, on arrays."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from qrlib.errors import InputError
from qrlib.solvers.numerics.least_squares import residuals, weighted_solve
from qrlib.validation import Floats, Mask

LOG_BIAS = np.euler_gamma + np.log(2)  # minus the mean of log(z**2) for a normal z
MAX_ROUNDS = 200
_SETTLED = 1e-5  # the mean relative change of the fitted means
_ZERO = 1e-10  # a residual this share of the typical one has no logarithm
_EXACT = 1e-14  # and a fit is exact if all are this share of the response's range

# A residual near zero has a logarithm that swings wildly with the mean, and can keep
# the rounds from settling. So after some rounds the steps are damped, and a residual
# counts as no smaller than a share of its standard deviation, which doubles when stuck.
_FULL_STEPS = 20
_DAMPED_STEP = 0.5
_FIRST_FLOOR = 0.01
_PATIENCE = 10  # rounds, over which the moves must shrink


class Rounds(NamedTuple):
    """Where the rounds ended: the mean's residuals, and log variances ``Q @ gamma``."""

    resid: Floats
    gamma: Floats
    n_iter: int
    converged: bool
    n_zero: int  # residuals that the model of the variance left out


def fit_in_turn(Q: Floats, y: Floats, weights: Floats, correct_bias: bool) -> Rounds:
    """Regress the log squared residuals and refit the mean, until it settles."""
    weights = weights / weights.mean()
    resid = residuals(Q, y)
    if np.ptp(weights):
        resid = resid - Q @ weighted_solve(Q, resid, weights)
    spread = float(np.mean(weights * np.abs(resid)))
    rounding = _rounding_floor(y, weights, spread)
    usable = _rows_that_show_variance(Q, y, np.maximum(np.abs(resid), rounding))
    roots = np.sqrt(weights[usable])
    regress = np.linalg.pinv(Q[usable] * roots[:, None]) * roots
    sd, converged, n_iter = np.zeros(len(y)), False, 0
    start, floor, moves = resid, 0.0, list[float]()
    while not converged and n_iter < MAX_ROUNDS:
        n_iter += 1
        if n_iter == _FULL_STEPS + 1:  # those rounds have only magnified rounding
            resid, sd, floor = start, np.full(len(y), spread), _FIRST_FLOOR
        elif n_iter > _FULL_STEPS and n_iter % _PATIENCE == 1:
            is_stuck = max(moves[-_PATIENCE // 2 :]) > max(moves[-_PATIENCE:]) * 0.7
            floor = min(2 * floor, 1.0) if is_stuck else floor
        size = np.maximum(np.abs(resid), np.maximum(rounding, floor * sd))
        logs = 2 * np.log(np.maximum(size[usable], _ZERO * spread / 100))
        # The floor raises the mean of a normal error's log square by about this much.
        logs -= floor * np.sqrt(8 / np.pi)
        gamma = regress @ (logs + LOG_BIAS * correct_bias)
        sd = np.exp((Q @ gamma + LOG_BIAS * (not correct_bias)) / 2)
        change = Q @ weighted_solve(Q, resid, weights * (spread / sd) ** 2)
        # Means near 0, or far from it, are measured against the residuals instead.
        scale = np.clip(np.abs(y - resid), spread / 100, spread * 100)
        moves.append(float(np.mean(weights * np.abs(change) / scale)))
        converged = moves[-1] <= _SETTLED
        resid = resid - change * (1 if n_iter <= _FULL_STEPS else _DAMPED_STEP)
    return Rounds(resid, gamma, n_iter, converged, int(np.sum(~usable)))


def _rounding_floor(y: Floats, weights: Floats, spread: float) -> Floats:
    """Return the least size that each residual can have, if its response is rounded.

    A value that many rows share stands for an interval. Even if the mean falls right
    on it, the true residuals there have a geometric mean of its width over ``2 e``.
    """
    position, values = pd.factorize(y, sort=True)
    if len(values) in (1, len(y)) or not spread:
        return np.zeros(len(y))
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    share = np.bincount(position, weights) / len(y)
    # It reaches to the next value, or holds its share of a normal distribution.
    width = np.maximum(np.minimum(gaps[:-1], gaps[1:]), np.pi * spread * share)
    # Rounding that is fine beside the errors does no harm, so the floor fades out.
    width *= (np.bincount(position) > 1) * np.minimum(width / spread, 1) ** 2
    return np.minimum(width, np.pi * spread)[position] / (2 * np.e)


def _rows_that_show_variance(Q: Floats, y: Floats, sizes: Floats) -> Mask:
    """Return which residuals have a logarithm, if they are enough for the model."""
    usable = sizes > _ZERO * sizes.mean()
    is_exact = sizes.max() <= _EXACT * np.ptp(y)
    if is_exact or (
        not usable.all() and np.linalg.matrix_rank(Q[usable], tol=1e-7) < Q.shape[1]
    ):
        raise InputError(
            "The variance cannot be estimated: the mean passes exactly through some "
            "observations, as it does for a level that is seen once "
            f"({np.sum(~usable):,} of {len(y):,} residuals are zero). Merge rare "
            "levels or use fewer terms."
        )
    return usable
