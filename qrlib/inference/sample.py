"""The rows of a fit, in coordinates where matrix algebra is accurate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse

from qrlib.inference.inverses import as_symmetric
from qrlib.matrices import Matrix, product, to_dense
from qrlib.quantiles import effective_size
from qrlib.solvers.numerics.arrays import CACHE_CELLS, in_blocks, noise
from qrlib.solvers.numerics.cholesky import lower_root
from qrlib.solvers.numerics.conditioning import condition
from qrlib.solvers.numerics.gram import cross_product, factorise
from qrlib.validation import Floats, Indices

_MANY_COEFFICIENTS, _NOTICEABLE = 20, 0.005  # in number, and as a share of the rows

_LIGHTEST = 1e-60  # of the heaviest weight; the square of a lighter one could underflow


@dataclass(frozen=True, eq=False)
class Quantile:
    """The fit at one level.

    Attributes
    ----------
    tau : float
    params : ndarray
    weighted_resid : ndarray
        Each residual times its row's weight.
    on_fit : ndarray of int
        The rows that the fit passes through.
    """

    tau: float
    params: Floats
    weighted_resid: Floats
    on_fit: Indices

    @property
    def variance(self) -> float:
        """The variance of the indicator that a point lies below the quantile."""
        return self.tau * (1 - self.tau)


class Sample:
    """A weighted design, and an equivalent one with orthonormal columns.

    Weights multiply the check loss, which is the same as multiplying the rows.
    Inference therefore works on ``Z = weights * X @ transform``, in which no
    formula mentions weights and none depends on a column's units or offset.
    Coefficients ``g`` of `Z` are coefficients ``transform @ g`` of `X`.

    Parameters
    ----------
    X : ndarray or sparse array, shape (n, p)
        A design of full column rank.
    y : ndarray, shape (n,)
    weights : ndarray, shape (n,), optional
        All positive. Only their ratios matter.
    """

    absorbed = 0  # the number of effects that were fitted besides the columns

    def __init__(self, X: Matrix, y: Floats, weights: Floats | None = None) -> None:
        if weights is not None:
            weights = np.maximum(weights / weights.max(), _LIGHTEST)
        self.X, self.y, self.weights = X, y, weights
        self.n, self.p = X.shape
        self.is_sparse = sparse.issparse(X)
        self.Z, self.transform = _orthonormalise(X, weights)

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return self.n - self.p - self.absorbed

    @cached_property
    def effective_n(self) -> float:
        """Kish's number of equally weighted rows that would be as precise."""
        return self.n if self.weights is None else effective_size(self.weights)

    def has_many(self, count: int) -> bool:
        """Say whether this many coefficients can cause a noticeable bias."""
        return count >= max(_MANY_COEFFICIENTS, _NOTICEABLE * self.effective_n)

    def quantile(self, tau: float, params: Floats, resid: Floats) -> Quantile:
        """Return the fit at level `tau`, given residuals that are 0 on the fit."""
        weighted = np.ascontiguousarray(self.weigh(resid))
        return Quantile(tau, params, weighted, np.flatnonzero(weighted == 0))

    def weigh(self, values: Floats) -> Floats:
        """Return one value a row, such as a residual, times the row's weight."""
        return values if self.weights is None else values * self.weights

    def within(self, values: Floats) -> Floats:
        """Return what any absorbed effects leave of the `values`."""
        return values

    def under(self, density: Floats) -> Self:
        """Return the sample that a level with this density sees; see `absorbed`."""
        return self

    def effect_variances(self, density: Floats) -> Floats | float:
        """Return what effects add to each fitted variance, over ``tau (1 - tau)``."""
        return 0.0

    def gram(self, density: Floats) -> Floats:
        """Return ``Z.T @ diag(density) @ Z``."""
        gram = cross_product(self.Z, density)
        return to_dense(gram)

    @cached_property
    def gram_root(self) -> Floats:
        """A matrix ``L`` with ``L @ L.T = Z.T @ Z``."""
        if self.is_sparse:
            return self.sparse_root(np.ones(self.n))
        return np.eye(self.p)

    def sparse_root(self, density: Floats) -> Floats:
        """Return a root of `gram` that keeps the zeros of a large factor.

        It is Cholesky's, with the fullest columns last: the intercept would fill it in.

        Examples
        --------
        >>> X = sparse.csr_array([[1.0, 0, 0], [1, 1, 0], [1, 0, 1]])
        >>> 1 * (Sample(X, np.zeros(3)).sparse_root(np.ones(3)) != 0)
        array([[1, 1, 1],
               [1, 0, 0],
               [0, 1, 0]])
        """
        order = (self.Z != 0).sum(axis=0).argsort(kind="stable")
        root = lower_root(self.gram(density)[np.ix_(order, order)].T)
        if root is None:
            raise np.linalg.LinAlgError("The cross-product is not positive definite.")
        return np.tril(root)[order.argsort()]

    @cached_property
    def gram_inverse(self) -> Floats:
        """The inverse of ``Z.T @ Z``."""
        if self.is_sparse:
            return as_symmetric(factorise(cross_product(self.Z)), self.p)
        return linalg.cho_solve((self.gram_root, True), np.eye(self.p))

    @cached_property
    def unit_influence(self) -> Floats:
        """A matrix that gives each row's least-squares influence on a coefficient.

        Each column of ``Z @ unit_influence.T`` is scaled to length 1.
        """
        matrix = product(self.transform, self.gram_inverse)
        matrix /= np.abs(matrix).max(axis=1, keepdims=True)
        return matrix / np.linalg.norm(product(matrix, self.gram_root), axis=1)[:, None]

    @cached_property
    def leverage(self) -> Floats:
        """The diagonal of the least-squares hat matrix."""
        if self.is_sparse:
            return row_forms(self.Z, self.gram_inverse)
        return np.einsum("ij,ij->i", self.Z, self.Z)

    def tied_share(self, fit: Quantile) -> float:
        """Return the share of the spare rows on a fit that count as ties."""
        return 1.0

    @cached_property
    def patterns(self) -> Indices:
        """Numbers for the distinct rows of `X`, whatever their order and units."""
        X, size = self.X, self.n if self.is_sparse else CACHE_CELLS // self.p + 1
        blocks = [X[rows] for rows in in_blocks(self.n, size)]
        mix = noise(self.p) / sum(abs(block).sum(axis=0) for block in blocks)
        sums = np.concatenate([(block * mix).sum(axis=1) for block in blocks])
        return np.unique(sums, return_inverse=True)[1]


def row_forms(Z: Matrix, matrix: Floats) -> Floats:
    """Return ``z @ matrix @ z`` for each row ``z`` of `Z`.

    Examples
    --------
    >>> row_forms(np.array([[1.0, 0.0], [1.0, 2.0]]), np.eye(2))
    array([1., 5.])
    """
    if isinstance(Z, np.ndarray):
        forms = np.empty(len(Z))
        for rows in in_blocks(len(Z), max(CACHE_CELLS // len(matrix), len(matrix))):
            forms[rows] = np.einsum("ji,ji->i", matrix @ Z[rows].T, Z[rows].T)
        return forms
    # Visit only the pairs of stored entries in a row, one offset at a time.
    lengths = np.diff(Z.indptr)
    row = np.repeat(np.arange(len(lengths)), lengths)
    first = np.arange(Z.nnz)
    forms = np.zeros(len(lengths))
    for offset in range(lengths.max(initial=0)):
        first = first[first + offset < Z.indptr[row[first] + 1]]
        second = first + offset
        products = Z.data[first] * Z.data[second] * (2 if offset else 1)
        products *= matrix[Z.indices[first], Z.indices[second]]
        forms += np.bincount(row[first], products, len(lengths))
    return forms


def _orthonormalise(X: Matrix, weights: Floats | None) -> tuple[Matrix, Floats]:
    """Return the weighted design with orthonormal columns, and its transform.

    Orthogonal columns would not be sparse, so sparse ones only get unit length.
    """
    n, p = X.shape
    safe = condition(X)
    transform = safe.to_original(np.eye(p))
    if weights is not None:
        safe = condition(sparse.diags_array(weights) @ safe.X)
        transform = product(transform, safe.to_original(np.eye(p)))
    if safe.root is None:  # sparse
        scale = 1 / np.sqrt((safe.X**2).sum(axis=0))
        return safe.X @ sparse.diags_array(scale), transform * scale
    inverse = np.linalg.inv(safe.root * np.sqrt(n))
    return (inverse.T @ safe.X.T).T, transform @ inverse


class PenalisedSample(Sample):
    """Rows whose columns are a basis for curves, which only a penalty pins down.

    Parameters
    ----------
    basis : ndarray or sparse array, shape (n, p)
        Columns of like size, which need not have full rank.
    transform : ndarray, shape (q, p)
        Gives the estimates from the coefficients of the basis.
    y, weights
        As for `Sample`, and with the weights that it keeps.
    """

    def __init__(
        self, basis: Matrix, transform: Floats, y: Floats, weights: Floats | None
    ) -> None:
        self.X, self.y, self.weights, self.transform = basis, y, weights, transform
        self.n, self.p = basis.shape
        self.is_sparse = sparse.issparse(basis)
        self.Z = basis if weights is None else sparse.diags_array(weights) @ basis

    @cached_property
    def gram_root(self) -> Floats:
        """A matrix ``L`` with ``L @ L.T = Z.T @ Z``."""
        values, vectors = np.linalg.eigh(self.gram(np.ones(self.n)))
        return vectors * np.sqrt(values.clip(0))
