"""Random problems of the kinds that trip solvers up, and two ways to judge a fit."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

DESIGNS = [
    "normal",
    "skewed",
    "cauchy",
    "dummies",
    "rare",
    "grid",
    "repeated",
    "sorted",
    "wild rows",
]
RESPONSES = [
    "normal",
    "widening",
    "cauchy",
    "ratings",
    "counts",
    "zeros",
    "exact",
    "mostly exact",
    "two scales",
    "constant",
]
WEIGHTS = ["none", "counts", "uneven", "zeros"]


def make_design(rng, kind, n, p):
    """Return an n by p design with an intercept; it may happen to be collinear."""
    X = rng.standard_normal((n, p))
    if kind == "skewed":
        X = np.exp(X)
    elif kind == "cauchy":
        X = rng.standard_cauchy((n, p))
    elif kind == "dummies":
        odds = 1 / np.arange(1, p + 1)
        levels = rng.choice(p, n, p=odds / odds.sum())
        levels[:p] = np.arange(p)
        X = np.eye(p)[rng.permutation(levels)]
    elif kind == "rare":
        X[:, p // 2 :] = 0
        rows = rng.permutation(n)
        for column in range(p // 2, p):
            X[rows[column::p][: rng.integers(1, 4)], column] = 1
    elif kind == "wild rows":
        X[rng.integers(n, size=3)] *= 1e9
    elif kind == "grid":
        X = rng.integers(0, 3, (n, p)).astype(float)
    elif kind == "repeated":
        X = X[rng.integers(0, min(n, 4 * p), n)]
    elif kind == "sorted":
        X = X[X[:, -1].argsort()]
    X[:, 0] = 1
    return X


def crossed_design(rng, n, levels):
    """Return a sparse intercept, a covariate, and factors with uneven levels."""
    columns = [np.ones((n, 1)), rng.standard_normal((n, 1))]
    for count in levels:
        level = (count * rng.uniform(size=n) ** 2).astype(int)
        level[: 2 * count] = np.arange(2 * count) // 2
        columns.append(
            sparse.eye_array(count, format="csr")[rng.permutation(level), 1:]
        )
    return sparse.hstack([sparse.csr_array(part) for part in columns], format="csr")


def make_response(rng, kind, X):
    n, p = X.shape
    signal = X @ rng.integers(-2, 3, p)
    weak = np.tanh(signal / (signal.std() + 1))
    error = rng.standard_normal(n)
    return {
        "normal": lambda: signal + error,
        "widening": lambda: signal + (0.1 + np.abs(X[:, -1])) * np.exp(error),
        "cauchy": lambda: signal + rng.standard_cauchy(n),
        "ratings": lambda: np.clip(np.round(3 + 0.5 * weak + error), 1, 5),
        "counts": lambda: rng.poisson(np.exp(1 + weak)).astype(float),
        "zeros": lambda: np.maximum(weak + error, 0),
        "exact": lambda: signal / 10,
        "mostly exact": lambda: signal / 10 + error * (rng.uniform(size=n) < 0.4),
        "two scales": lambda: signal + error * rng.choice([1e-7, 1], n),
        "constant": lambda: np.full(n, 0.1),
    }[kind]()


def make_weights(rng, kind, n):
    return {
        "none": lambda: None,
        "counts": lambda: rng.integers(1, 4, n).astype(float),
        "uneven": lambda: np.exp(4 * rng.standard_normal(n)),
        "zeros": lambda: (
            rng.uniform(size=n) * (rng.uniform(size=n) < 0.7) + np.eye(1, n)[0]
        ),
    }[kind]()


def loss_of(params, X, y, tau, weights=None):
    resid = y - X @ params
    losses = np.maximum(tau * resid, (tau - 1) * resid)
    return losses.sum() if weights is None else weights @ losses


def highs(X, y, above, below):
    """Return the optimal coefficients from HiGHS, by way of the dual programme."""
    bounds = np.column_stack([-below * np.ones(len(y)), above * np.ones(len(y))])
    zeros = np.zeros(X.shape[1])
    rows, limit = sparse.csr_array(X.T), {"time_limit": 20}  # it can cycle for ever
    result = linprog(-y, A_eq=rows, b_eq=zeros, bounds=bounds, options=limit)
    assert result.success, result.message
    return -result.eqlin.marginals


def assert_proved(solution, X, y, tau, weights=None):
    """Check the proof: by weak duality, no fit has a loss below ``y @ dual``."""
    weights = np.ones(len(y)) if weights is None else weights
    dual = solution.dual
    assert (dual <= tau * weights).all()
    assert (dual >= (tau - 1) * weights).all()
    # The sums below cancel, so rounding is relative to the size of their terms.
    balance = np.abs(dual @ X)
    assert (balance <= 1e-10 * np.abs(dual).sum() * abs(X).max(axis=0)).all()
    resid = y - X @ solution.params
    sizes = np.abs(y) + abs(X) @ np.abs(solution.params)
    rounding = 1e-12 * (sizes + sizes[solution.basis].max())
    gaps = weights * np.maximum(tau * resid, (tau - 1) * resid) - dual * resid
    assert (gaps <= 10 * weights * rounding).all()
    assert (np.abs(resid[solution.basis]) <= rounding[solution.basis]).all()
    assert abs(solution.loss - dual @ resid) <= 10 * weights @ rounding


def random_problem(rng, sizes, widths):
    """Return X, y, tau and weights of random kinds, with enough rank to be fitted."""
    while True:
        p = int(rng.choice(widths))
        n = max(int(rng.choice(sizes)), p)
        X = make_design(rng, rng.choice(DESIGNS), n, p)
        y = make_response(rng, rng.choice(RESPONSES), X)
        weights = make_weights(rng, rng.choice([*WEIGHTS, "none", "none"]), n)
        if np.linalg.matrix_rank(X if weights is None else X[weights > 0]) == p:
            tau = rng.choice([1e-4, 0.01, 0.1, 0.25, 0.5, 0.5, 0.75, 0.9, 1 - 1e-7])
            return X, y, float(tau), weights


def problem_with_ties(rng, sizes):
    """Return X, y and tau of a balanced design, which often has many optimal fits."""
    rows = np.arange(rng.choice(sizes))
    columns = [
        [np.eye(3)[rows % 3, 1:], np.eye(2)[rows // 3 % 2, 1:]],
        [rows % 2, rows // 2 % 2],
        [2000 + rows % 3],
        [rng.integers(1920, 2000, len(rows)), rows < 2, rows % 3 == 0],
    ][rng.integers(4)]
    y = rng.standard_normal(len(rows)).round(rng.choice([0, 1, 15, 15]))
    X = np.column_stack([np.ones(len(rows)), *columns])
    return X, y, float(rng.choice([0.1, 0.25, 0.5, 0.5]))
