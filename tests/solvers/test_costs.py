import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from qrlib import InputError
from qrlib.solvers import solve


@pytest.mark.parametrize(("n", "p"), [(60, 3), (1500, 5), (300, 65)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_non_negative_coefficients_match_highs(n, p, layout):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, p)) * (rng.uniform(size=(n, p)) < max(2 / p, 0.1))
    y = X @ rng.standard_normal(p) + rng.standard_normal(n)
    above, below = rng.uniform(size=(2, n))
    rows = np.vstack([X, np.eye(p)]), np.append(y, np.zeros(p))
    costs = np.append(above, np.full(p, np.inf)), np.append(below, np.zeros(p))

    equations = sparse.hstack([X, sparse.eye(n), -sparse.eye(n)])
    best = linprog(np.concatenate([np.zeros(p), above, below]), A_eq=equations, b_eq=y)
    for start in (None, rng.standard_normal(p)):
        solution = solve(layout(rows[0]), rows[1], *costs, start=start)
        assert solution.loss == pytest.approx(best.fun, rel=1e-9)
        assert solution.params == pytest.approx(best.x[:p], abs=1e-7)


def test_contradictory_constraints_are_refused():
    with pytest.raises(InputError, match="contradict"):
        solve(np.ones((3, 1)), np.array([0, 2, 1]), [1, np.inf, 0], [1, 0, np.inf])
