"""Every way of storing the normal equations gives NumPy's dense answer."""

import numpy as np
import pytest
from scipy import sparse

from qrlib.solvers.numerics.gram import normal_equations, weakest_combination


def design(p, reach):
    """Return rows of three entries that lie within `reach` columns, out of order."""
    rng = np.random.default_rng(0)
    first = np.arange(6 * p) % p
    columns = (first[:, None] + [reach, 0, 1]).clip(max=p - 1)
    X = np.zeros((6 * p, p))
    np.put_along_axis(X, columns, rng.normal(size=columns.shape), axis=1)
    return X


@pytest.mark.parametrize(("p", "reach"), [(60, 2), (60, 40), (450, 40)])
def test_banded_small_and_general_matrices_are_solved(p, reach):
    X = design(p, reach)
    weights, b = np.linspace(1, 9, len(X)), np.cos(np.arange(p))
    found = normal_equations(sparse.csr_array(X))(weights)(b)
    assert found == pytest.approx(np.linalg.solve(X.T * weights @ X, b), abs=1e-10)


def test_the_weakest_combination_names_dependent_columns():
    X = design(30, 2)
    X[:, 7] = X[:, 5] - 2 * X[:, 6]
    X, weights = sparse.csr_array(X), np.ones(len(X))
    size, parts = weakest_combination(X, weights, normal_equations(X)(weights))
    assert size < 1e-20
    assert np.flatnonzero(parts > 1e-6).tolist() == [5, 6, 7]
