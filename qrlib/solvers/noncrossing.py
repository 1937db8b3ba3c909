"""Fit several levels at once, so that their quantiles are in order at every row.

The joint programme has a block of coefficients for each level, every row once for
each level, and a constraint for each row and each pair of neighbouring levels. Few
of these matter. So we start from the separate fits and solve a smaller programme:

* a constraint costs nothing until it is broken; then it becomes a row with a fine,
  which rises each time that it is broken again;
* the rows well above a level's fit are merged into their average, and so are those
  well below. That leaves their loss as it is while they stay on their side, and
  can only lower it otherwise.

The small programme is thus a relaxation. Its optimum is the true one as soon as it
breaks no constraint and no merged row has changed sides.
"""

import numpy as np
from scipy import sparse

from qrlib.errors import SolverError
from qrlib.matrices import Matrix
from qrlib.solvers import rq_fit, solve
from qrlib.solvers.numerics.conditioning import condition
from qrlib.solvers.programme import EPS
from qrlib.validation import Floats

_MAX_ROUNDS = 200


def solve_noncrossing(
    X: Matrix, y: Floats, taus: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the coefficients and residuals with the least total loss and no crossing.

    Parameters
    ----------
    X, y : ndarray
        The design, dense or sparse, and the response.
    taus : ndarray
        The levels, in increasing order.
    weights : ndarray
        A positive weight for each row.
    """
    separate = rq_fit(X, y, taus, weights=weights)
    safe = condition(X)
    Z, (n, p) = safe.X, X.shape
    coef, resid = safe.from_original(separate.params), separate.resid.copy()
    side = _sides(Z, safe.root, resid)
    np.put_along_axis(side, separate.basis, 0, axis=0)
    fines = np.zeros((n, len(taus) - 1))
    held = np.zeros(fines.shape, dtype=bool)  # constraints that the solver says hold
    moved = np.zeros(len(taus), dtype=bool)

    for _ in range(_MAX_ROUNDS):
        rounding = 16 * EPS * (abs(Z) @ np.abs(coef))
        gaps = Z @ np.diff(coef) + rounding[:, 1:] + rounding[:, :-1]
        broken, strayed = (gaps < 0) & ~held, side * resid < 0
        stale = strayed.sum(axis=0) > 0
        stale[1:] |= broken.any(axis=0)
        if not stale.any():
            return np.where(moved, safe.to_original(coef), separate.params), resid
        side[strayed] = 0
        fines[broken] *= 4
        fines[_some_of(broken & (fines == 0), gaps, 5 * p)] = weights.mean()
        # Levels that no fine links are separate problems.
        cuts = np.flatnonzero(~fines.any(axis=0)) + 1
        for run in np.split(np.arange(len(taus)), cuts):
            if stale[run].any():
                pairs, moved[run] = run[:-1], True
                coef[:, run], resid[:, run], held[:, pairs] = _solve_run(
                    Z,
                    y,
                    weights,
                    taus[run],
                    side[:, run],
                    fines[:, pairs],
                    coef[:, run],
                )
    raise SolverError("The joint fit did not settle. Try fewer levels, or rearranging.")


def _sides(Z: Matrix, root: Floats | None, resid: Floats) -> Floats:
    """Return the side of each level's fit that a row lies on, or 0 if it is near."""
    n, p = Z.shape
    distance = np.abs(resid)
    if root is not None:  # a fit moves most at the rows of high leverage
        reach = np.linalg.norm(Z @ np.linalg.inv(root), axis=1, keepdims=True)
        distance /= reach + 1e-9
    side, near = np.sign(resid), min(n - 1, 2 * p + int(np.sqrt(n * p)))
    np.put_along_axis(side, distance.argpartition(near, axis=0)[:near], 0, axis=0)
    return side


def _some_of(broken: np.ndarray, gaps: Floats, most: int) -> np.ndarray:
    """Return, for each pair of levels, broken rows from the worst to the mildest."""
    chosen = np.zeros_like(broken)
    for pair in np.flatnonzero(broken.any(axis=0)):
        rows = np.flatnonzero(broken[:, pair])
        rows = rows[np.unique(gaps[rows, pair], return_index=True)[1]]
        picks = np.geomspace(1, len(rows), most).round().astype(int) - 1
        chosen[rows[picks], pair] = True
    return chosen


def _solve_run(
    Z: Matrix,
    y: Floats,
    weights: Floats,
    taus: Floats,
    side: Floats,
    fines: Floats,
    start: Floats,
) -> tuple[Floats, Floats, np.ndarray]:
    """Solve the relaxation for linked levels; also say which fined constraints hold."""
    m, fined = len(taus), fines.T > 0
    blocks, responses, above, below = [], [], [], []
    for tau, sides in zip(taus, side.T, strict=True):
        kept = sides == 0
        merged = np.array([weights * (sides > 0), weights * (sides < 0)])
        merged = merged[merged.any(axis=1)]
        totals = merged.sum(axis=1)
        merged /= totals[:, None]
        blocks += [sparse.vstack([sparse.csr_array(b) for b in (Z[kept], merged @ Z)])]
        responses.append(np.concatenate([y[kept], merged @ y]))
        above.append(tau * np.concatenate([weights[kept], totals]))
        below.append((1 - tau) * np.concatenate([weights[kept], totals]))
    # A constraint's residual is the upper quantile less the lower, and is fined if < 0.
    constraints = [
        sparse.kron(np.eye(1, m, k) - np.eye(1, m, k + 1), Z[fined[k]], "csr")
        for k in range(m - 1)
    ]
    rows = sparse.csr_array(sparse.vstack([sparse.block_diag(blocks), *constraints]))
    rows.eliminate_zeros()
    zeros = np.zeros(fined.sum())
    found = solve(
        rows,
        np.concatenate([*responses, zeros]),
        np.concatenate([*above, zeros]),
        np.concatenate([*below, fines.T[fined]]),
        start=start.T.ravel(),
    )
    coef = found.params.reshape(m, -1).T
    resid = y[:, None] - Z @ coef
    *pieces, gaps = np.split(found.resid, np.cumsum([len(r) for r in responses]))
    for k, kept in enumerate(side.T == 0):
        resid[kept, k] = pieces[k][: kept.sum()]  # these have their exact zeros
    held = fined.copy()
    held[fined] = gaps >= 0
    return coef, resid, held.T
