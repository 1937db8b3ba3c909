"""The square matrix of the rows that a fit passes through, and how to pick them."""

from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from qrlib.errors import SolverError
from qrlib.matrices import Matrix, Sparse
from qrlib.solvers.numerics.arrays import noise, take_rows
from qrlib.solvers.numerics.gram import normal_equations, weakest_combination
from qrlib.validation import Floats, Indices

# Elimination that leaves less than this share of an entry has left only rounding.
_CANCELLED = 1e-10

_SINGULAR = "The solver lost its footing: the rows under the fit became dependent."


class DenseBasis:
    """Rows ``B = X[rows]``, with an inverse that is updated when a row is swapped."""

    def __init__(self, X: Floats, rows: Indices, root: Floats) -> None:
        self.X, self.rows = X, rows
        self.matrix = X[rows]
        self.factors = lu, swaps, left, scales = _eliminate(self.matrix)
        if not left > 0:
            raise SolverError(_SINGULAR)
        inverse = (lapack.dgetri(lu, swaps)[0] * scales).T
        # Each edge, then the same in rescaled form, so that one update serves both.
        p = len(rows)
        self.edges = np.empty((p, 2 * p))
        self.edges[:, :p], self.edges[:, p:] = inverse, inverse.dot(root.T)
        self.inverse, self.rescaled = self.edges[:, :p].T, self.edges[:, p:]

    def interpolate(self, y: Floats) -> Floats:
        """Solve ``B @ params = y``; valid until the first swap."""
        lu, swaps, _, scales = self.factors
        return lapack.dgetrs(lu, swaps, y * scales)[0]

    def share(self, pull: Floats) -> Floats:
        """Return the forces on the rows that add up to `pull`."""
        return pull @ self.inverse

    def edge(self, slot: int) -> Floats:
        """Return the move that lifts the fit by 1 at one row and holds the others."""
        return self.inverse[:, slot]

    def edge_lengths(self) -> Floats:
        """Return how far each edge moves the fitted values."""
        return np.sqrt(np.vecdot(self.rescaled, self.rescaled))

    def params_error(self, error: Floats) -> Floats:
        """Bound the effect on the coefficients of an error in the rows' responses."""
        return np.abs(self.inverse).dot(error)

    def share_error(self, error: Floats) -> Floats:
        """Bound the effect on `share` of an error in the pull."""
        return error.dot(np.abs(self.inverse))

    def swap(self, slot: int, row: int) -> None:
        """Put `row` in place of the row at `slot`."""
        change = self.X[row] @ self.inverse
        column = self.edges[slot] / change[slot]
        change[slot] -= 1.0
        blas.dger(-1.0, column, change, 1, 1, self.edges.T, 1, 1, 1)
        self.rows[slot] = row


class SparseBasis:
    """The same operations as `DenseBasis`, from sparse factors."""

    def __init__(self, X: Sparse, rows: Indices) -> None:
        self.X, self.rows = X, rows
        self.probes = 4 * noise(4 * len(rows)).reshape(-1, 4) - 2
        self._factorise()

    def _factorise(self) -> None:
        from scipy.sparse.linalg import splu

        self.matrix = self.X[self.rows]
        try:
            self.lu = splu(self.matrix.tocsc())
        except RuntimeError:
            raise SolverError(_SINGULAR) from None

    def interpolate(self, y: Floats) -> Floats:
        """Solve ``B @ params = y``."""
        return self.lu.solve(y)

    def share(self, pull: Floats) -> Floats:
        """Return the forces on the rows that add up to `pull`."""
        return self.lu.solve(pull, "T")

    def edge(self, slot: int) -> Floats:
        """Return the move that lifts the fit by 1 at one row and holds the others."""
        return self.lu.solve(np.eye(1, len(self.rows), slot)[0])

    def edge_lengths(self) -> Floats:
        """Treat all edges as equally long, since measuring them needs the inverse."""
        return np.ones(len(self.rows))

    def params_error(self, error: Floats) -> Floats:
        """Estimate the effect of an error in the responses, by trying a few."""
        return np.abs(self.interpolate(error[:, None] * self.probes)).sum(axis=1)

    def share_error(self, error: Floats) -> Floats:
        """Estimate the effect of an error in the pull, by trying a few."""
        return np.abs(self.share(error[:, None] * self.probes)).sum(axis=1)

    def swap(self, slot: int, row: int) -> None:
        """Put `row` in place of the row at `slot`."""
        self.rows[slot] = row
        self._factorise()


class _Elimination(NamedTuple):
    """The LU factors of a matrix whose rows were multiplied by `scales`."""

    lu: Floats
    swaps: Indices
    left: float  # the least share of a column that was left when its turn came
    scales: Floats | float = 1.0


def _eliminate(X: Floats, priority: Floats | None = None) -> _Elimination:
    """Run Gaussian elimination, which pivots on large entries times `priority`."""
    plain = _eliminate_as_it_is(X, priority)
    if plain.left > 1e-5:
        return plain
    # Either the rows are nearly dependent, or a huge row has swamped the others.
    sizes = np.abs(X).max(axis=1)
    scales = 1 / np.where(sizes, sizes, 1.0)
    even = _eliminate_as_it_is(X * scales[:, None], priority)
    return even._replace(scales=scales) if even.left > 100 * plain.left else plain


def _eliminate_as_it_is(X: Floats, priority: Floats | None) -> _Elimination:
    lu, swaps, _ = lapack.dgetrf(X if priority is None else X * priority[:, None])
    pivots = np.abs(lu.diagonal())
    if priority is not None:
        rows = _pivot_rows(swaps)
        X, pivots = X[rows], pivots / priority[rows]
    left = pivots / np.abs(X).max(axis=0, initial=1e-300)
    return _Elimination(lu, swaps, min(left.tolist()))


def _pivot_rows(swaps: Indices) -> Indices:
    """Return the rows that LAPACK's `swaps` bring to the top."""
    moved: dict[int, int] = {}
    for slot, row in enumerate(swaps.tolist()):
        moved[slot], moved[row] = moved.get(row, row), moved.get(slot, slot)
    return np.array([moved[slot] for slot in range(len(swaps))])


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
        if X.nnz < 8 * n or n * p > 30_000_000:
            return _eliminate_sparse(X, order)
        X = X.toarray()  # long rows fill in, and then LAPACK is far quicker
    # The nearest few rows nearly always do. Widen the search if they do not.
    count = 4 * p + 8
    while count < n:
        near = distance.argpartition(count)[:count]
        rows = _choose_dense(take_rows(X, near), distance[near])
        if rows is not None:
            return near[rows]
        count *= 8
    return _choose_dense(X, distance)


def _choose_dense(X: Floats, distance: Floats) -> Indices | None:
    """Let elimination choose the rows, with priority for the near ones."""
    farthest = distance[distance.argmax()] or 1.0
    found = _eliminate(X, farthest / (distance + 1e-6 * farthest))
    return _pivot_rows(found.swaps) if found.left > _CANCELLED else None


def _thin_nearest(X: Sparse, order: Indices, distance: Floats) -> Indices | None:
    """Take the rows that are clearly nearest, less a few that the others span.

    This is far quicker than elimination, when it does yield independent rows.
    """
    p = X.shape[1]
    jumps = np.diff(np.log(distance[p - 1 : p + 100] + 1e-300), append=-np.inf)
    spare = int(jumps.argmax())
    block, kept = X[order[: p + spare]], np.ones(p + spare)
    solver_for = normal_equations(block)
    if spare:
        # What least squares leaves of random vectors shows which rows are redundant.
        probes = noise(len(kept) * spare).reshape(-1, spare) - 0.5
        probes -= block @ solver_for(kept)(block.T @ probes)
        farther_first = probes.T * np.geomspace(0.01, 1, len(kept))
        kept[lapack.dgeqp3(farther_first)[1][:spare] - 1] = 0.0
    size, _ = weakest_combination(block, kept, solver_for(kept))
    return order[kept.nonzero()[0]] if size > 1e-14 else None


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
    waiting = [(row, 1e-4) for row in order.tolist()]
    for row, strictness in waiting:
        span = slice(X.indptr[row], X.indptr[row + 1])
        entries = dict(
            zip(X.indices[span].tolist(), values[span].tolist(), strict=True)
        )
        size = max(map(abs, entries.values()), default=0.0)
        queue = [turn[column] for column in entries if column in turn]
        heapify(queue)
        while queue:
            pivot, rest = reduced[heappop(queue)]
            factor = entries.pop(pivot)
            if abs(factor) <= 1e-14 * size:
                continue
            for column, value in rest.items():
                if column not in entries and column in turn:
                    heappush(queue, turn[column])
                entries[column] = entries.get(column, 0.0) - factor * value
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
