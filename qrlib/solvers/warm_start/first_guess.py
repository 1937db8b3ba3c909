"""Where the search begins: least squares, then a few Newton steps on a subsample."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from qrlib.solvers.exact.working_set import handful
from qrlib.solvers.numerics.arrays import noise, rough_quartiles, spread_out, take_rows
from qrlib.solvers.numerics.conditioning import BLOCK
from qrlib.solvers.numerics.gram import normal_equations
from qrlib.solvers.programme import Programme
from qrlib.solvers.warm_start.newton import Guess, first_guess, smooth
from qrlib.validation import Floats


def _leverage(programme: Programme, count: int) -> Floats:
    """Return each row's leverage relative to the average, from `count` directions.

    It is exact if `count` is the number of columns, and a cheap estimate if less.
    """
    X = programme.X
    n, p = X.shape
    directions = np.eye(p)
    if count < p:
        directions = _directions(p, count)
    directions = (lapack.dtrtri(programme.root)[0] @ directions).T / np.sqrt(count)
    squares = np.empty(n)
    for first in range(0, n, BLOCK):
        images = directions @ X[first : first + BLOCK].T
        np.einsum("ij,ij->j", images, images, out=squares[first : first + BLOCK])
    return squares


@lru_cache(maxsize=16)
def _directions(p: int, count: int) -> Floats:
    """Return `count` arbitrary orthonormal columns of length `p`."""
    return np.linalg.qr(noise(p * count).reshape(p, count) - 0.5)[0]


def greatest_reach(programme: Programme) -> Floats:
    """Return the most that each fitted value can move when the fit moves by 1."""
    p = programme.X.shape[1]
    return np.sqrt(p * _leverage(programme, p))


def reach_of_rows(programme: Programme) -> Floats:
    """Return a guide, never below 1, to how far each fitted value moves with the fit.

    A row with a heavy weight also counts as far-reaching, so that it is kept in view.
    """
    p = programme.X.shape[1]
    reach = _leverage(programme, min(p, 4 + p // 12))
    np.maximum(reach, 1.0, out=reach)
    if not programme.is_even():
        spans = programme.upper - programme.lower
        reach *= np.maximum(spans / spans.mean(), 1.0)
    return np.sqrt(reach, out=reach)


def level(programme: Programme) -> float:
    """Return the share of the rows that should end up below the fit."""
    upper, lower = programme.upper, programme.lower
    if programme.is_even():
        return float(upper[0] / (upper[0] - lower[0]))
    rows = spread_out(len(upper), 100)
    return float(np.mean(upper[rows] / (upper[rows] - lower[rows])))


def least_squares(programme: Programme, tau: float) -> tuple[Floats, Floats]:
    """Return the coefficients and residuals of least squares, shifted to `tau`."""
    X, y = programme.X, programme.y
    n = len(y)
    low, _, high = rough_quartiles(y)
    # Regress the response, without its gross outliers, and a constant to shift by.
    targets = np.ones((2, n))
    y.clip(low - 15 * (high - low), high + 15 * (high - low), out=targets[0])
    sums = (targets @ X).T
    if programme.root is None:
        solutions = normal_equations(X)(targets[1])(sums)
    else:
        solutions = lapack.dpotrs(programme.root, sums / n)[0]
    resid = y - X.dot(solutions[:, 0])
    rank = min(int(tau * n), n - 1)
    resid.partition(rank)
    params = solutions.dot([1.0, resid[rank]])
    return params, y - X.dot(params)


def cold_guess(programme: Programme, reach: Floats) -> Guess:
    """Return a guess for a tall programme, knowing nothing about its optimum."""
    n, p = programme.X.shape
    tau = level(programme)
    tail = max(min(tau, 1 - tau), 1 / n)
    size = int(max((n * np.sqrt(p)) ** (2 / 3), 12 * p / tail))
    if 3 * size > n:
        params, resid = least_squares(programme, tau)
        guess = first_guess(programme, params, resid, reach, max(tail, 4 * p / n))
        return smooth(programme, guess, handful(p), thorough=True)

    sample, sample_reach = _subsample(programme, reach, size)
    params, resid = least_squares(sample, tau)
    guess = first_guess(sample, params, resid, sample_reach, tail)
    settled = smooth(sample, guess, int(2 * np.sqrt(size * p * tail)), thorough=True)
    resid = programme.X @ -settled.params
    resid += programme.y
    share = min(3.8 * np.sqrt(p * tail * (1 - tail) / size), 2 * tail)
    # If the sample's fit came to rest on ties, it misses them only by a little.
    ties = np.abs(sample.y - sample.X @ settled.params)[settled.resid == 0]
    tied = 10 * float(np.median(ties)) if len(ties) else 0.0
    return first_guess(programme, settled.params, resid, reach, share, tied)


def _subsample(
    programme: Programme, reach: Floats, size: int
) -> tuple[Programme, Floats]:
    """Draw rows with odds that follow their reach, weighted to stand for all rows."""
    total = reach.cumsum()
    marks = (np.arange(size) + noise(size)) * (total[-1] / size)
    rows = total.searchsorted(marks)
    X, weights = take_rows(programme.X, rows), 1 / reach[rows]
    # Borrow a little of the whole design, in case the draw missed a rare level.
    gram = X.T @ X / size + programme.root.T @ programme.root / size
    gram += 1e-10 * np.diag(gram.diagonal())  # or wild rows could make it singular
    sample = replace(
        programme,
        X=X,
        y=programme.y[rows],
        lower=programme.lower[rows] * weights,
        upper=programme.upper[rows] * weights,
        root=lapack.dpotrf(gram)[0],
    )
    return sample, reach[rows]
