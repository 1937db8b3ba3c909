"""Pick independent rows near a fit, for the simplex method to start from."""

from heapq import heapify, heappop, heappush

import numpy as np
from scipy.linalg import lapack

from qrlib.matrices import Matrix, Sparse
from qrlib.solvers.numerics.arithmetic import TINY
from qrlib.solvers.numerics.arrays import noise, take_rows
from qrlib.solvers.numerics.elimination import eliminate, pivot_rows
from qrlib.solvers.numerics.gram import normal_equations, weakest_combination
from qrlib.validation import Floats, Indices

# Tolerances, on the share of a row or column that elimination leaves.
_CANCELLED = 1e-10  # less is only rounding
_CLEARLY_INDEPENDENT = 1e-4  # a sparse row with less waits for a second chance
_NEGLIGIBLE_ENTRY = 1e-14
_DEPENDENT_SQUARES = 1e-14  # as `weakest_combination` measures it

# Tuning.
_LONG_ROW, _MOST_DENSE_CELLS = 8, 30_000_000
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
        if rows is not None:
            return rows
        if X.nnz < _LONG_ROW * n or n * p > _MOST_DENSE_CELLS:
            return _eliminate_sparse(X, order)
        X = X.toarray()  # long rows fill in, and then LAPACK is far quicker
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
    farthest = distance[distance.argmax()] or 1.0
    found = eliminate(X, farthest / (distance + farthest / _MOST_PRIORITY))
    return pivot_rows(found.swaps) if found.left > _CANCELLED else None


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


def _eliminate_sparse(X: Sparse, order: Indices) -> Indices | None:
    """Take rows in `order`, skipping each that the rows taken so far can cancel."""
    p = X.shape[1]
    crowding = np.bincount(X.indices, minlength=p).tolist()
    scale = abs(X).max(axis=0).toarray().ravel()
    if not scale.all():
        return None
    values = X.data / scale[X.indices]
    taken: list[int] = []
    reduced: list[tuple[int, dict[int, float]]] = []  # pivot column, rest of the row
    turn: dict[int, int] = {}  # for each pivot column, its place in `reduced`
    # Rows that barely differ from those taken go to the back, for a second chance.
    waiting = [(row, _CLEARLY_INDEPENDENT) for row in order.tolist()]
    for row, strictness in waiting:
        span = slice(X.indptr[row], X.indptr[row + 1])
        entries = dict(
            zip(X.indices[span].tolist(), values[span].tolist(), strict=True)
        )
        size = max(map(abs, entries.values()), default=0.0)
        _reduce(entries, reduced, turn, _NEGLIGIBLE_ENTRY * size)
        largest = max(map(abs, entries.values()), default=0.0)
        if largest <= strictness * size:
            if largest > _CANCELLED * size:
                waiting.append((row, _CANCELLED))
            continue
        # Of the entries large enough to be safe, the rarest column causes least fill.
        safe = (column for column in entries if abs(entries[column]) >= largest / 2)
        pivot = min(safe, key=crowding.__getitem__)
        lead = entries.pop(pivot)
        turn[pivot] = len(reduced)
        reduced.append((pivot, {c: v / lead for c, v in entries.items() if v}))
        taken.append(row)
        if len(taken) == p:
            return np.array(taken)
    return None


def _reduce(
    entries: dict[int, float],
    reduced: list[tuple[int, dict[int, float]]],
    turn: dict[int, int],
    negligible: float,
) -> None:
    """Subtract from a row's `entries` the rows taken so far, in the order taken."""
    queue = [turn[column] for column in entries if column in turn]
    heapify(queue)
    while queue:
        pivot, rest = reduced[heappop(queue)]
        factor = entries.pop(pivot)
        if abs(factor) <= negligible:
            continue
        for column, value in rest.items():
            if column not in entries and column in turn:
                heappush(queue, turn[column])
            entries[column] = entries.get(column, 0.0) - factor * value
