"""The quantile lasso: one more row of the programme for each penalised column.

A row with a 1 in column j, a response of 0 and a cost of ``lam`` on either side adds
``lam * abs(b[j])`` to the loss. When the fit passes through it, ``b[j]`` is exactly 0.

A column can stay at 0 as long as the forces of the data on it, ``Z[:, j] @ dual``,
are at most ``lam``. So we solve on a few columns, add those that are pulled harder,
and stop when there are none. The dual then proves the optimum over all columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from qrlib.loss import check_loss
from qrlib.matrices import Matrix
from qrlib.solvers import solve
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.validation import Floats, Indices

FOLDS = 5


class _State(NamedTuple):
    """An optimum for some columns, in standard units, and the pull on every column."""

    coef: Floats
    resid: Floats
    pull: Floats


class Lasso:
    """Minimise ``sum(w * check_loss(y - X @ b)) + lam * sum(scale * abs(b))``.

    Parameters
    ----------
    X, y : ndarray
        The design, dense or sparse, and the response.
    weights : ndarray
        A positive weight for each row.
    intercept : bool
        Whether column 0 is an intercept, which is not penalised.

    Attributes
    ----------
    scale : ndarray
        Each column's weighted standard deviation; without an intercept, its root
        mean square. It makes the penalty free of the columns' units.

    Examples
    --------
    >>> x = np.arange(5.0)
    >>> lasso = Lasso(np.column_stack([x**0, x]), 2 * x, np.ones(5), intercept=True)
    >>> lasso.path(0.5, np.array([10.0, 1.0]))[0].round(6) + 0
    array([[4., 0.],
           [0., 2.]])
    """

    def __init__(self, X: Matrix, y: Floats, weights: Floats, intercept: bool) -> None:
        self.X, self.y, self.weights, self.intercept = X, y, weights, intercept
        self._Z, self._centre, self.scale = _standardise(X, weights, intercept)

    def largest_penalty(self, tau: float) -> float:
        """Return a penalty from which on every slope is 0."""
        return float(self._empty(tau).pull.max())

    def path(self, tau: float, penalties: Floats) -> tuple[Floats, Floats]:
        """Return coefficients and residuals, a column for each positive penalty.

        Each fit starts from the one before, so list the largest penalty first.
        """
        with solver_arithmetic(self.X):
            states = [self._empty(tau)]
            for lam in penalties:
                states.append(self._descend(tau, lam, states[-1]))
        coef = np.column_stack([state.coef for state in states[1:]])
        coef /= np.where(self.scale > 0, self.scale, 1)[:, None]
        coef[0] -= self._centre @ coef
        return coef, np.column_stack([state.resid for state in states[1:]])

    def cross_validate(self, tau: float, penalties: Floats) -> Floats:
        """Return each row's held-out prediction, a column for each penalty."""
        n = len(self.y)
        fold = np.random.default_rng(0).permutation(n) % FOLDS
        predictions = np.empty((n, len(penalties)))
        for held in (fold == k for k in range(FOLDS)):
            weights = self.weights[~held]
            rest = Lasso(self.X[~held], self.y[~held], weights, self.intercept)
            # The loss is a sum over fewer rows, so the penalty shrinks with it.
            coef, _ = rest.path(tau, penalties * weights.sum() / self.weights.sum())
            predictions[held] = self.X[held] @ coef
        return predictions

    def _empty(self, tau: float) -> _State:
        """Return the fit without slopes."""
        coef = np.zeros(self.X.shape[1])
        if self.intercept:
            return self._solve_on(np.array([0]), tau, 0.0, None)
        dual = self.weights * (tau - (self.y < 0)) * (self.y != 0)
        return _State(coef, self.y, np.abs(dual @ self._Z))

    def _descend(self, tau: float, lam: float, state: _State) -> _State:
        """Return the optimum at `lam`, growing the set of columns from `state`."""
        active = state.coef != 0
        active[0] |= self.intercept
        best, solved = np.inf, not active[self.intercept :].any()
        while True:
            if solved and not (state.pull[~active] > lam * (1 + 1e-10)).any():
                return state
            # Dropping idle columns only after real progress rules out a cycle.
            value = float(self.weights @ check_loss(state.resid, tau))
            value += lam * np.abs(state.coef[self.intercept :]).sum()
            if value < best * (1 - 1e-9):
                best = value
                active[self.intercept :] = state.coef[self.intercept :] != 0
            # Columns that are nearly pulled free now may well be so after the step.
            wanted = np.flatnonzero(~active & (state.pull > 0.7 * lam))
            room = max(20, len(self.y) // 2)
            active[wanted[np.argsort(-state.pull[wanted], kind="stable")[:room]]] = True
            state = self._solve_on(np.flatnonzero(active), tau, lam, state.coef)
            solved = True

    def _solve_on(
        self, columns: Indices, tau: float, lam: float, start: Floats | None
    ) -> _State:
        """Solve the lasso on `columns`, holding every other coefficient at 0."""
        n, free = len(self.y), int(self.intercept)
        k, Z = len(columns) - free, self._Z[:, columns]
        if sparse.issparse(Z):
            rows = sparse.vstack([Z, sparse.eye_array(k, k + free, k=free)], "csr")
        else:
            rows = np.concatenate([Z, np.eye(k, k + free, k=free)])
        penalty = np.full(k, lam)
        found = solve(
            rows,
            np.concatenate([self.y, np.zeros(k)]),
            np.concatenate([tau * self.weights, penalty]),
            np.concatenate([(1 - tau) * self.weights, penalty]),
            start=None if start is None else start[columns],
        )
        coef = np.zeros(self.X.shape[1])
        coef[columns] = found.params
        coef[columns[free:][found.resid[n:] == 0]] = 0.0
        pull = np.abs(found.dual[:n] @ self._Z)
        pull[:free] = 0.0
        return _State(coef, found.resid[:n], pull)


def _standardise(
    X: Matrix, weights: Floats, intercept: bool
) -> tuple[Matrix, Floats, Floats]:
    """Return columns of unit spread (0 if constant), their centres and spreads."""
    share, centre = weights / weights.sum(), np.zeros(X.shape[1])
    # Dividing by a power of 2 is exact, and keeps squares from overflowing.
    largest = abs(X).max(axis=0)
    largest = largest.toarray().ravel() if sparse.issparse(X) else largest
    unit = np.ldexp(0.5, np.frexp(largest)[1])
    X = X @ sparse.diags_array(1 / unit) if sparse.issparse(X) else X / unit
    if sparse.issparse(X):
        # Centring would fill in the zeros, so it is kept for columns that have none.
        Z = sparse.csc_array(X, copy=True)
        if intercept:
            full = np.diff(Z.indptr) == len(share)
            centre[1:] = np.where(full, X[[0]].toarray()[0], 0)[1:]
            Z.data -= np.repeat(centre, np.diff(Z.indptr))
        variance = share @ Z**2 - intercept * (share @ Z) ** 2
    else:
        Z = np.array(X, order="F")
        if intercept:
            # Subtracting a row first is exact, so a constant column becomes all 0.
            for shift in (X[0], share @ (X - X[0])):
                Z[:, 1:] -= shift[1:]
                centre[1:] += shift[1:]
        variance = np.einsum("i,ij,ij->j", share, Z, Z)
    scale = np.sqrt(np.maximum(variance, 0))
    scale[scale <= 4 * np.finfo(float).eps * np.abs(centre)] = 0.0  # mere rounding
    factor = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    if intercept:
        scale[0], factor[0] = 0.0, 1.0
    Z = Z @ sparse.diags_array(factor) if sparse.issparse(Z) else Z * factor
    return Z, centre * unit, scale * unit
