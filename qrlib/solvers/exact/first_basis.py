"""Pick independent rows near a fit, for the simplex method to start from."""

import numpy as np
from scipy.linalg import lapack

from qrlib.matrices import Matrix, Sparse
from qrlib.solvers.numerics.arithmetic import TINY
from qrlib.solvers.numerics.arrays import noise, take_rows
from qrlib.solvers.numerics.elimination import (
    CANCELLED,
    eliminate,
    nearness,
    pivot_rows,
)
from qrlib.solvers.numerics.gram import normal_equations, weakest_combination
from qrlib.solvers.numerics.sparse_rows import first_independent
from qrlib.validation import Floats, Indices

# Tolerance.
_DEPENDENT_SQUARES = 1e-14  # as `weakest_combination` measures it

# Tuning.
_NEAR_ROWS, _NEAR_ROWS_PER_COLUMN, _WIDENING = 8, 4, 8
_MOST_PRIORITY = 1e6  # of the nearest row over the farthest
_MOST_SPARE_ROWS = 100
_MOST_PRIORITY_AMONG_SPARES = 100


def independent_rows(X: Matrix, distance: Floats) -> Indices | None:
    """Pick one independent row for each column, preferring a small `distance`.

    Returns None if the rows of `X` do not span all its columns.
    """
    n, p = X.shape
    if n < p:
        return None
    if not isinstance(X, np.ndarray):
        order = np.argsort(distance, kind="stable")
        rows = _thin_nearest(X, order, distance[order])
        return first_independent(X, order, distance) if rows is None else rows
    # The nearest few rows nearly always do. Widen the search if they do not.
    count = _NEAR_ROWS + _NEAR_ROWS_PER_COLUMN * p
    while count < n:
        near = distance.argpartition(count)[:count]
        rows = _choose_dense(take_rows(X, near), distance[near])
        if rows is not None:
            return near[rows]
        count *= _WIDENING
    return _choose_dense(X, distance)


def _choose_dense(X: Floats, distance: Floats) -> Indices | None:
    """Let elimination choose the rows, with priority for the near ones."""
    found = eliminate(X, nearness(distance, _MOST_PRIORITY))
    return pivot_rows(found.swaps) if found.left > CANCELLED else None


def _thin_nearest(X: Sparse, order: Indices, distance: Floats) -> Indices | None:
    """Take the rows that are clearly nearest, less a few that the others span.

    This is far quicker than elimination, when it does yield independent rows.
    """
    p = X.shape[1]
    candidates = distance[p - 1 : p + _MOST_SPARE_ROWS]
    jumps = np.diff(np.log(candidates + TINY), append=-np.inf)
    spare = int(jumps.argmax())
    block, kept = X[order[: p + spare]], np.ones(p + spare)
    solver_for = normal_equations(block)
    if spare:
        # What least squares leaves of random vectors shows which rows are redundant.
        probes = noise(len(kept) * spare).reshape(-1, spare) - 0.5
        probes -= block @ solver_for(kept)(block.T @ probes)
        priority = np.geomspace(1 / _MOST_PRIORITY_AMONG_SPARES, 1, len(kept))
        farther_first = probes.T * priority
        kept[lapack.dgeqp3(farther_first)[1][:spare] - 1] = 0.0
    size, _ = weakest_combination(block, kept, solver_for(kept))
    return order[kept.nonzero()[0]] if size > _DEPENDENT_SQUARES else None
