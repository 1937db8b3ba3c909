"""Every way of storing the normal equations gives NumPy's dense answer."""

import numpy as np
import pytest
from scipy import sparse

from qrlib import InputError
from qrlib.solvers.numerics import cholesky, gram
from qrlib.solvers.numerics.gram import (
    cross_product,
    factorise,
    normal_equations,
    weakest_combination,
)
from tests.solvers.hard_problems import crossed_design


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


@pytest.mark.parametrize("levels", [[600], [600, 40], [300, 250, 40]])
@pytest.mark.parametrize("limits", ["usual", "tight"])
def test_crossed_factors_are_solved_for_several_sides(monkeypatch, levels, limits):
    if limits == "tight":  # as if the problem were huge
        monkeypatch.setattr(cholesky, "MOST_PAIRS", 500)
        monkeypatch.setattr(cholesky, "_AT_ONCE", 10)
        monkeypatch.setattr(cholesky, "_PANEL", 16)
        monkeypatch.setattr(gram, "_MOST_SPARSE_PAIRS", 9000)
    rng = np.random.default_rng(0)
    X = crossed_design(rng, 4000, levels)
    weights, b = rng.lognormal(size=4000), rng.normal(size=(X.shape[1], 3))
    expected = np.linalg.solve(X.toarray().T * weights @ X.toarray(), b)
    for solve in normal_equations(X)(weights), factorise(cross_product(X, weights)):
        # The ridge of 1e-15, times the condition number.
        assert solve(b) == pytest.approx(expected, abs=1e-7)
        assert solve(b[:, 0]) == pytest.approx(expected[:, 0], abs=1e-7)


def test_a_long_chain_beside_full_columns_is_never_stored_whole():
    p, rng = 2 * cholesky.MOST_TANGLED, np.random.default_rng(0)
    chain = sparse.vstack(
        [sparse.eye_array(p), sparse.eye_array(p, k=1) + sparse.eye_array(p)]
    )
    X = sparse.hstack([chain, rng.normal(size=(2 * p, 2))], format="csr")
    x = rng.normal(size=p + 2)
    assert np.allclose(normal_equations(X)(np.ones(2 * p))(X.T @ (X @ x)), x)


def test_a_singular_matrix_still_gives_a_least_squares_fit():
    rng = np.random.default_rng(0)
    X = crossed_design(rng, 3000, [400, 30])
    X = sparse.hstack([X, X[:, [5, 410]], sparse.csr_array((3000, 1))], format="csr")
    y = rng.normal(size=3000)
    fit = normal_equations(X)(np.ones(3000))(X.T @ y)
    assert np.abs(X.T @ (y - X @ fit)).max() < 1e-6


def test_too_many_tangled_columns_are_refused(monkeypatch):
    monkeypatch.setattr(cholesky, "MOST_TANGLED", 100)
    X = crossed_design(np.random.default_rng(0), 20_000, [300, 300])
    with pytest.raises(InputError, match="the limit is 100"):
        normal_equations(X)
