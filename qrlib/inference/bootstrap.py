"""The pairs bootstrap of a linear quantile regression."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from qrlib.inference.resampling import Counts, Resampler, resample
from qrlib.inference.sample import Quantile, Sample
from qrlib.matrices import Matrix
from qrlib.solvers import solve_reweighted
from qrlib.validation import Floats

# The weight of a row that a resample left out, when the fit cannot do without it.
_TOKEN_WEIGHT = 1e-6
# Wide fits are slow, so they come in small chunks that keep the progress bar moving.
_CHUNK_WORK = 10**10


def bootstrap(
    sample: Sample,
    fits: Sequence[Quantile],
    resampler: Resampler,
    *,
    n_boot: int,
    seed: int,
    n_jobs: int,
) -> tuple[Floats, int]:
    """Return the estimates from resampled rows, and how many lost a level.

    Every level of `tau` sees the same resamples. A resample can miss every row
    of a rare category. Discarding it would bias the other coefficients' draws,
    so its missing rows come back with a token weight: enough to place the lost
    category, and too little to move anything else.

    Returns
    -------
    draws : ndarray, shape (n_boot, p, m)
    repaired : int
        The number of resamples that needed the token weights.
    """
    starts = [(fit.tau, fit.params) for fit in fits]
    refit = partial(_refit, sample.X, sample.y, sample.weights, starts)
    chunk = min(500, _CHUNK_WORK // (sample.n * sample.p**2))
    results = resample(
        refit, resampler, n_boot=n_boot, seed=seed, n_jobs=n_jobs, chunk=chunk
    )
    return results[:, :-1], int(results[:, -1, 0].sum())


def uniform_multiple(draws: Floats, estimates: Floats, level: float) -> float:
    """Return how many standard errors hold a share `level` of the draws whole.

    Parameters
    ----------
    draws : ndarray, shape (B, m)
        One coefficient's draws at each level of `tau`.
    estimates : ndarray, shape (m,)
    level : float
    """
    worst = np.abs((draws - estimates) / draws.std(axis=0, ddof=1)).max(axis=1)
    return float(np.quantile(worst, level))


def _refit(
    X: Matrix,
    y: Floats,
    weights: Floats | None,
    starts: Sequence[tuple[float, Floats]],
    counts: Counts,
) -> Floats:
    """Return the estimates at each level, and after them a flag for a repair."""

    def solve_all(counts: Counts | Floats, tau: float, start: Floats) -> Floats:
        weighted = counts if weights is None else counts * weights
        return solve_reweighted(X, y, tau, weighted, start)

    results = []
    for tau, start in starts:
        draws = solve_all(counts, tau, start)
        lost = np.isnan(draws).any(axis=1)
        if lost.any():
            draws[lost] = solve_all(np.maximum(counts[lost], _TOKEN_WEIGHT), tau, start)
        results.append(np.column_stack([draws, lost]))
    return np.stack(results, axis=-1)
