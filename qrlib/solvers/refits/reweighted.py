"""Refit under many sets of weights, as the bootstrap does.

Every refit lies near the original fit. So the far rows are set aside once for all of
them, each refit is found on the near rows, and then it is checked against every row.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qrlib.errors import InputError, SolverError
from qrlib.matrices import Matrix
from qrlib.solvers.exact.basis import independent_rows
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.exact.working_set import solve_from
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.solvers.numerics.arrays import as_matrix, noise, smallest, take_rows
from qrlib.solvers.problem import Problem
from qrlib.solvers.programme import NotSpanned, Unbounded
from qrlib.solvers.refits.batched import step_together
from qrlib.solvers.warm_start.first_guess import reach_of_rows
from qrlib.solvers.warm_start.newton import first_guess
from qrlib.validation import Floats, Indices, Mask

Weights = NDArray[Any]  # one row a refit; counts may stay small integers

_CELLS = 2**17  # arrays of this size stay in the processor's cache


def solve_reweighted(
    X: Matrix, y: Floats, tau: float, weights: Weights, start: Floats
) -> Floats:
    """Return the exact fit at level `tau` under each row of `weights`.

    Parameters
    ----------
    X, y, tau
        As for `rq_fit`.
    weights : ndarray, shape (draws, n)
        Non-negative, such as how often each row was drawn.
    start : ndarray, shape (p,)
        The fit that the refits scatter around.

    Returns
    -------
    ndarray, shape (draws, p)
        A row is NaN if its weights leave some coefficient undetermined.

    Examples
    --------
    >>> y, counts = np.array([1.0, 2.0, 6.0]), np.array([[2, 1, 0], [0, 1, 2]])
    >>> solve_reweighted(np.ones((3, 1)), y, 0.5, counts, start=np.array([2.0]))
    array([[1.],
           [6.]])
    """
    X, y = as_matrix(X), np.ascontiguousarray(y, dtype=float)
    n, p = X.shape
    params = np.full((len(weights), p), np.nan)
    todo = np.arange(len(weights))
    with solver_arithmetic(X):
        if not sparse.issparse(X):
            centre = _Centre(Problem(X, y), tau, weights, start)
            # About this many rows change sides in a bootstrap draw, with room to spare.
            size = int(7 * np.sqrt(n * p * tau * (1 - tau))) + 10 * p + 20
            for count in (size, 3 * size, 9 * size):
                params[todo] = centre.refit(
                    weights[todo] if count > size else weights, count
                )
                todo = np.isnan(params[:, 0]).nonzero()[0]
                if len(todo) == 0 or count >= n:
                    break
        for draw in todo:
            with suppress(InputError):
                problem = Problem(X, y, weights[draw].astype(float))
                near = problem.from_original(start)
                vertex = problem.optimum(problem.at_level(tau), near)
                params[draw] = problem.to_original(vertex.params)
    return params


class _Centre:
    """The original fit, from which each refit is a small move."""

    def __init__(
        self, problem: Problem, tau: float, weights: Weights, start: Floats
    ) -> None:
        self.problem = problem
        # A hair below tau picks the same one of several optimal fits as rq_fit does.
        self.tau = tau - 1e-9 * min(tau, 1 - tau)
        programme = problem.at_level(tau)
        X = self.X = programme.X
        n, p = X.shape
        resid = programme.y - X @ problem.from_original(start)
        basis = independent_rows(X, np.abs(resid))
        if basis is None:
            raise SolverError("The columns are too nearly collinear to resample.")
        self.params, self.resid, blur = Simplex(programme, basis, resid).fresh
        self.reach = reach_of_rows(programme)

        # Search with ties broken by a faint jitter. The check uses the true residuals.
        sizes = np.abs(self.resid[:: 1 + n // 1000])
        scale = np.median(sizes[sizes > 0]) if sizes.any() else 1e-50
        self.rounding = np.abs(X) @ (4 * blur) + 1e-14 * (np.abs(self.resid) + scale)
        self.jittered = self.resid + 1e-9 * scale * (noise(n) - 0.5)
        self.jittered[basis] = 0.0
        self.programme, self.basis = replace(programme, y=self.jittered), basis
        if np.count_nonzero(self.resid == 0) > 4 * p + 10:
            usual = weights.mean(axis=0) + 1e-9 * weights.max()
            tied = replace(self.programme, lower=(tau - 1) * usual, upper=tau * usual)
            vertex = problem.optimum(tied, np.zeros(p))
            self.jittered[:], self.basis = vertex.resid, vertex.basis

    def refit(self, weights: Weights, size: int) -> Floats:
        """Return the refits that `size` near rows suffice for, and NaN for the rest."""
        X, p = self.X, len(self.params)
        rows = np.union1d(
            smallest(np.abs(self.jittered) / self.reach, size), self.basis
        )
        # What the near rows owe: the forces of all rows, less those of far rows above.
        owing = (1 - self.tau) - (self.jittered > 0)
        owing[rows] = 1 - self.tau
        owed = _times(weights, X * owing[:, None])

        search = self._together if len(rows) * p < 12_000 else self._one_by_one
        block = max(1, _CELLS // len(rows))
        moves = np.full((len(weights), p), np.nan)
        for first in range(0, len(weights), block):
            draws = slice(first, first + block)
            near = weights[draws].take(rows, axis=1).astype(float, copy=False)
            basis = search(rows, near, owed[draws])
            found = (basis[:, 0] >= 0).nonzero()[0]
            moves[first + found] = self._moves(rows, rows[basis[found]])
        moves[self._crosses_far_rows(rows, moves)] = np.nan
        return self.problem.to_original((self.params + moves).T).T

    def _together(self, rows: Indices, weights: Floats, owed: Floats) -> Indices:
        start, root = rows.searchsorted(self.basis), self.programme.root
        return step_together(
            self.X[rows], self.jittered[rows], start, weights, owed, root
        )

    def _one_by_one(self, rows: Indices, weights: Floats, owed: Floats) -> Indices:
        near, resid, reach = (
            take_rows(self.X, rows),
            self.jittered[rows],
            self.reach[rows],
        )
        pulls = (1 - self.tau) * (weights @ near) - owed
        basis = np.full(owed.shape, -1)
        for draw, (weight, pull) in enumerate(zip(weights, pulls, strict=True)):
            drawn = weight.nonzero()[0]
            weight = weight[drawn]
            if len(drawn) < len(pull):
                continue
            part = replace(
                self.programme,
                X=take_rows(near, drawn),
                y=resid[drawn],
                lower=(self.tau - 1) * weight,
                upper=self.tau * weight,
                pull=pull,
                mass=weight.mean() * len(self.X) * self.tau * (1 - self.tau),
            )
            guess = first_guess(part, np.zeros(len(pull)), part.y, reach[drawn], 0.5)
            with suppress(NotSpanned, Unbounded, SolverError):
                basis[draw] = drawn[solve_from(part, guess).basis]
        return basis

    def _moves(self, rows: Indices, basis: Indices) -> Floats:
        """Return the true move to each vertex, or NaN if the jitter misled us."""
        targets = np.stack([self.resid[basis], self.jittered[basis]], axis=2)
        try:
            true, jittered = np.linalg.solve(self.X[basis], targets).transpose(2, 0, 1)
        except np.linalg.LinAlgError:
            return np.full(basis.shape, np.nan)
        near = take_rows(self.X, rows).T
        sides = np.sign(self.jittered[rows] - jittered @ near)
        sides *= self.resid[rows] - true @ near
        true[(sides < -self.rounding[rows]).any(axis=1)] = np.nan
        return true

    def _crosses_far_rows(self, rows: Indices, moves: Floats) -> Mask:
        """Say which moves take the fit across a row that was set aside."""
        sides = np.where(self.jittered > 0, 1.0, -1.0)
        pressure = sides / np.maximum(sides * self.resid + self.rounding, 1e-200)
        pressure[rows] = 0.0
        used = np.zeros(len(moves))  # the most of any row's distance that a move uses
        block = max(64, _CELLS // len(moves))
        for first in range(0, len(sides), block):
            far = self.X[first : first + block] * pressure[first : first + block, None]
            np.maximum(used, (far @ moves.T).max(axis=0), out=used)
        return used > 1


def _times(weights: Weights, X: Floats) -> Floats:
    """Return ``weights @ X`` without turning all the weights into floats at once."""
    product = np.zeros((len(weights), X.shape[1]))
    for top in range(0, len(weights), 64):
        for left in range(0, len(X), _CELLS // 64):
            draws, rows = slice(top, top + 64), slice(left, left + _CELLS // 64)
            product[draws] += weights[draws, rows].astype(float, copy=False) @ X[rows]
    return product
