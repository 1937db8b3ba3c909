"""Quick ways to store, sample and select the rows of an array."""

from functools import lru_cache

import numpy as np
from scipy import sparse

from qrlib.matrices import Matrix, sparse_pays
from qrlib.validation import Floats, Indices

# Not a common seed, or the noise could equal a column of simulated data.
_SEED = 710_193
_NOISE = np.random.default_rng(_SEED).uniform(size=4099)


def noise(size: int) -> Floats:
    """Return numbers in (0, 1) that look random but are the same on every call."""
    if size <= len(_NOISE):
        return _NOISE[:size]
    return np.random.default_rng(_SEED).uniform(size=size)


def repeated(value: float, n: int) -> Floats:
    """Return a read-only vector of `n` equal values that stores only one."""
    return np.ndarray(n, float, np.float64(value), strides=(0,))


@lru_cache(maxsize=32)
def spread_out(n: int, count: int) -> Indices | slice:
    """Return all of `n` rows if they are few, or else `count` from all over."""
    if n <= 2 * count:
        return slice(None)
    return ((np.arange(count) + noise(count)) * (n / count)).astype(np.intp)


def rough_quartiles(values: Floats) -> list[float]:
    """Return the three quartiles of a small sample of `values`."""
    sample = sorted(values[spread_out(len(values), 32)].tolist())
    return [sample[len(sample) * k // 4] for k in (1, 2, 3)]


def take_rows(X: Matrix, rows: Indices) -> Matrix:
    """Return ``X[rows]`` by the quickest route for the layout of `X`."""
    if not isinstance(X, np.ndarray):
        return X[rows]
    return X.take(rows, axis=0) if X.flags.c_contiguous else X.T.take(rows, axis=1).T


def smallest(values: Floats, count: int) -> Indices:
    """Return the positions of the `count` smallest values, in the order of the rows."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(values.argpartition(count)[:count])


def as_matrix(X: Matrix) -> Matrix:
    """Return `X` in a layout that the solver can use without further copies."""
    if not sparse.issparse(X):
        if X.shape[1] <= 5 and X.size < 200_000:  # short rows are slow to multiply
            return np.asfortranarray(X)
        return X if X.flags.forc else np.ascontiguousarray(X)
    X = sparse.csr_array(X, dtype=float, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    n, p = X.shape
    return X if sparse_pays(n, p, X.nnz / max(n, 1), is_sparse=True) else X.toarray()
