"""Solve equations in a weighted cross-product matrix ``X.T @ diag(w) @ X``."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from qrlib.matrices import Matrix, Sparse
from qrlib.solvers.numerics.arrays import noise
from qrlib.validation import Floats

Solver = Callable[[Floats], Floats]

# Tolerances: the share by which a diagonal is raised, so that it can be factorised.
_RIDGE, _RIDGE_GROWTH = 1e-13, 1e3
_FIRST_RIDGE = 1e-15  # of a stored matrix, which gets the others if this fails
_INVERSE_ITERATIONS = 4

# Tuning.
_SPARSE_FACTORS_UP_TO_FILL = 1 / 10
_MOST_PAIRS = 3_000_000  # beyond this, listing them takes too much memory
_NARROW = 16  # the widest band worth storing as one
_FEW_COLUMNS = 400  # the widest matrix worth storing whole


def cross_product(X: Matrix, weights: Floats) -> Matrix:
    """Return ``X.T @ diag(weights) @ X``."""
    if not isinstance(X, np.ndarray):
        data = X.data * np.repeat(weights, np.diff(X.indptr))
        return X.T @ sparse.csr_array((data, X.indices, X.indptr), shape=X.shape)
    scaled = X * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def factorise(gram: Matrix, ridge: float = _RIDGE) -> Solver:
    """Return a function that solves ``gram @ x = b``.

    The diagonal is raised by the share `ridge`, so a singular matrix does no harm.
    """
    diagonal = gram.diagonal()
    lift = np.where(diagonal > 0, ridge * diagonal, 1.0)
    if not isinstance(gram, np.ndarray):
        if gram.nnz < _SPARSE_FACTORS_UP_TO_FILL * gram.shape[0] ** 2:
            from scipy.sparse.linalg import splu

            lifted = sparse.csc_array(gram + sparse.diags_array(lift))
            return splu(lifted, diag_pivot_thresh=0.0).solve
        gram = gram.toarray()
    root, failed = lapack.dpotrf(gram + np.diag(lift), overwrite_a=True)
    if failed and ridge < 1:
        return factorise(gram, _RIDGE_GROWTH * ridge)
    return lambda b: lapack.dpotrs(root, b)[0]


def normal_equations(X: Matrix) -> Callable[[Floats], Solver]:
    """Return a function from row weights to a solver, for use with many weights.

    The cross-product is linear in the weights. For a sparse `X` that map is worked
    out once, straight into LAPACK's storage for a banded or a small matrix.

    Examples
    --------
    >>> X = sparse.csr_array([[1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
    >>> normal_equations(X)(np.ones(3))(np.array([3.0, 3.0])).round(9)
    array([1., 1.])
    """

    def general(weights: Floats) -> Solver:
        return factorise(cross_product(X, weights))

    if isinstance(X, np.ndarray):
        return general
    (n, p), lengths = X.shape, np.diff(X.indptr).astype(np.intp)
    starts = np.append(0, np.cumsum(lengths * (lengths + 1) // 2))
    if starts[-1] > _MOST_PAIRS:
        return general
    # Pair each stored entry with itself and with the later entries of its row.
    entry = np.arange(X.nnz)
    partners = np.repeat(X.indptr[1:], lengths) - entry
    first = np.repeat(entry, partners)
    second = np.arange(len(first)) - np.repeat(
        partners.cumsum() - partners - entry, partners
    )
    left, right = X.indices[first], X.indices[second]
    column, depth = np.minimum(left, right), np.abs(left - right)
    height = int(depth.max()) + 1
    banded = height <= _NARROW
    if not banded and p > _FEW_COLUMNS:
        return general
    # An entry of the lower triangle lies `depth` places after its column's diagonal.
    stride = height if banded else p + 1
    products = X.data[first] * X.data[second], column * stride + depth, starts
    pairs = sparse.csc_array(products, shape=(p * (height if banded else p), n))
    decompose, substitute = (
        (lapack.dpbtrf, lapack.dpbtrs) if banded else (lapack.dpotrf, lapack.dpotrs)
    )

    def stored(weights: Floats) -> Solver:
        gram = pairs @ weights
        gram[::stride] *= 1 + _FIRST_RIDGE
        root, failed = decompose(gram.reshape(p, -1).T, lower=1)
        return general(weights) if failed else lambda b: substitute(root, b, lower=1)[0]

    return stored


def weakest_combination(
    X: Sparse, weights: Floats, solve: Solver
) -> tuple[float, Floats]:
    """Return the least weighted sum of squares of a unit mix of a sparse `X`'s columns.

    Each column's part in that mix comes second. `solve` is for the same `weights`.
    """
    squares = X.data**2 * np.repeat(weights, np.diff(X.indptr))
    lengths = np.sqrt(np.bincount(X.indices, squares, X.shape[1]))
    if not lengths.all():
        return 0.0, 1.0 * (lengths == 0)
    parts = noise(len(lengths)) - 0.5
    for _ in range(_INVERSE_ITERATIONS):
        parts = lengths * solve(lengths * parts)
        parts /= np.linalg.norm(parts)
    return float(weights @ (X @ (parts / lengths)) ** 2), np.abs(parts)
