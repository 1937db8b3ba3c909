"""Every solution over 0 < tau < 1, by following the optimal vertex as tau rises.

At a vertex, the duals of the basis are linear in tau. The vertex
stays optimal until one of them reaches its bound. One simplex step then gives the next.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from math import hypot

import numpy as np

from qrlib.errors import InputError
from qrlib.matrices import Matrix, to_dense
from qrlib.progress import progress
from qrlib.solvers.exact.light_rows import require_heavy_rows_to_span
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.solvers.numerics.arrays import in_blocks
from qrlib.solvers.problem import Problem
from qrlib.solvers.programme import EPS, Programme, Unbounded
from qrlib.solvers.quantiles import validate_arrays
from qrlib.solvers.refits.walk import MILESTONES, Move, Region, Stage, Walk
from qrlib.validation import Floats, Indices, Mask

MAX_CELLS = 20_000_000  # of the design; the result is larger still

# Tolerances.
_SAME_LEVEL = 1e-11  # levels this close to each other, or to 0 or 1, count as the same
_TOTAL_ROUNDING = 64 * EPS  # of a sum over the rows, as a share of their sizes
_LIGHT = 1e-8  # of the mean weight; lighter rows cannot pin a coefficient down
_NEARLY_ONE = 1 - 1e-6  # past this, a level may differ from 1 by rounding alone
_SAME_FIT = 4  # rounding errors

# Tuning.
_FITS_AT_ONCE = 256


def solve_process(
    X: Matrix, y: Floats, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the levels at which the fit changes, and the fits between them.

    Parameters
    ----------
    X, y, weights
        As for `rq_fit`.

    Returns
    -------
    breakpoints : ndarray, shape (k + 1,)
        Increasing, from 0 to 1.
    params : ndarray, shape (p, k)
        Column ``j`` is optimal from ``breakpoints[j]`` to ``breakpoints[j + 1]``.

    Examples
    --------
    >>> breakpoints, params = solve_process(np.ones((4, 1)), np.array([3, 1, 1, 8]))
    >>> breakpoints.round(6), params
    (array([0.  , 0.5 , 0.75, 1.  ]), array([[1., 3., 8.]]))
    """
    X, y, weights = validate_arrays(X, y, weights)
    if X.shape[0] * X.shape[1] > MAX_CELLS:
        raise InputError(
            f"The whole process is limited to {MAX_CELLS:,} rows times coefficients, "
            f"but this design is {X.shape[0]:,} by {X.shape[1]:,}. Fit a grid of "
            "levels with rq instead."
        )
    with solver_arithmetic(X), progress("Following tau", MILESTONES) as advance:
        problem = Problem(to_dense(X), y, weights)
        require_heavy_rows_to_span(
            problem.design.X, problem.weights, _LIGHT, "the whole process"
        )
        programme = problem.at_level(_SAME_LEVEL)
        vertex = problem.optimum(programme)
        walk = _Process(Simplex(programme, vertex.basis, vertex.dual))
        starts, bases = _follow(walk.vertices(advance))
        params, is_new = _fits_through(programme, bases)
    breakpoints = np.append(starts[is_new], 1.0)
    return breakpoints, problem.to_original(params[is_new].T)


def _follow(vertices: Iterator[Stage]) -> tuple[Floats, Indices]:
    """Return the level from which each vertex is optimal, and the rows it is on."""
    starts = [0.0]
    bases: list[Indices] = []
    for end, basis, ray in vertices:
        if end >= 1 - _SAME_LEVEL:
            bases.append(basis)
            break
        # Only at tau = 1 can the fit rise for ever, so `end` is 1 but for rounding.
        if ray is not None and end > _NEARLY_ONE:
            break
        if end > starts[-1] + _SAME_LEVEL:
            starts.append(end)
            bases.append(basis)
    return np.array(starts[: len(bases)]), np.array(bases)


def _fits_through(programme: Programme, bases: Indices) -> tuple[Floats, Mask]:
    """Return the fit through each set of rows, and whether it differs from the last.

    With ties, different rows can give the same fit.
    """
    params, errors = np.empty(bases.shape), np.empty(bases.shape)
    for block in in_blocks(len(bases), _FITS_AT_ONCE):
        B, y = programme.X[bases[block]], programme.y[bases[block], None]
        inverse = np.linalg.inv(B)
        fits = inverse @ y
        fits += inverse @ (y - B @ fits)
        params[block] = fits[..., 0]
        error = abs(B) @ (EPS * abs(fits)) + abs(y - B @ fits)
        errors[block] = (abs(inverse) @ error)[..., 0]
    differs = np.abs(np.diff(params, axis=0)) > _SAME_FIT * (errors[1:] + errors[:-1])
    return params, np.append(True, differs.any(axis=1))


class _Process(Walk):
    """The walk of the check loss.

    The programme stays at its first level. Raising tau lifts every bound by the row's
    weight, which comes to the same as lowering the duals of the basis.
    """

    def __init__(self, whole: Simplex) -> None:
        super().__init__(whole)
        self.total = whole.spans @ whole.programme.X
        self.total_error = _TOTAL_ROUNDING * (whole.spans @ whole.sizes)

    def steps(
        self, region: Region, near: Indices, radius: float, most: int
    ) -> Generator[Stage, None, Move]:
        """Step with a simplex whose responses are the residuals of the rows `near`."""
        outer, rows = region.simplex, region.rows[near]
        basis, resid = near.searchsorted(outer.basis.rows), outer.resid[near]
        resid[basis] = 0.0
        programme = replace(outer.programme.restrict(near, outer.dual), y=resid)
        part, shift = Simplex(programme, basis, resid), np.zeros(len(basis))
        has_stepped = False
        for _ in range(most):
            resid, on = part.resid.copy(), rows[basis]
            level, slot, direction = self._find_exit(part)
            yield level, on, None
            try:
                shift += part.step(slot, direction, slope=0.0) * direction
            except Unbounded:
                if radius == np.inf:
                    yield level, on, direction
                break
            if not hypot(*(programme.root @ shift).tolist()) < radius:
                break  # it may have crossed a far row, so take the step back
            basis, resid, has_stepped = part.basis.rows.copy(), part.resid, True
        return Move(basis, resid, has_stepped)

    def _find_exit(self, part: Simplex) -> tuple[float, int, Floats]:
        """Return the level at which a dual first meets its bound, its slot and edge."""
        programme, basis = part.programme, part.basis
        fall = basis.along_edges(self.total)  # of each dual, as tau rises by 1
        lower, upper = programme.lower[basis.rows], programme.upper[basis.rows]
        rise = (part.basic_dual - np.where(fall > 0, lower, upper)) / fall
        is_still = np.abs(fall) <= basis.along_edges_error(self.total_error)
        if np.count_nonzero(is_still):
            # A dual that rests at its bound means several optima at all these levels.
            part.bound_score_error()  # the duals have grown since the last refresh
            if found := part.preferred_level_edge(among=is_still):
                return 0.0, *found
            rise[is_still] = np.inf
        slot = int(rise.argmin())
        sign = 1.0 if fall[slot] > 0 else -1.0
        level = _SAME_LEVEL + rise[slot]
        if level > _NEARLY_ONE:
            part.bound_score_error()
            if level + part.dual_errors()[slot] / abs(fall[slot]) >= 1:
                level = 1.0
        return level, slot, sign * basis.edge(slot)
