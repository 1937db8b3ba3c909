"""Every solution over 0 < tau < 1, by following the optimal vertex as tau rises.

At a vertex, the forces that the rows on the fit need are linear in tau. The vertex
stays optimal until one of them reaches its bound. One simplex step then gives the next.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import hypot

import numpy as np

from qrlib.errors import InputError, SolverError
from qrlib.matrices import Matrix, to_dense
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.numerics.arithmetic import solver_arithmetic
from qrlib.solvers.numerics.arrays import smallest
from qrlib.solvers.problem import Problem
from qrlib.solvers.programme import EPS, Programme, Unbounded
from qrlib.solvers.quantiles import validate_arrays
from qrlib.solvers.warm_start.first_guess import greatest_reach
from qrlib.validation import Floats, Indices, Mask

MAX_CELLS = 20_000_000  # of the design; the result is larger still
_TINY = 1e-11  # levels this close to each other, or to 0 or 1, count as the same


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
    ends, bases = [0.0], []
    with solver_arithmetic(X):
        problem = Problem(to_dense(X), y, weights)
        programme = problem.at_level(_TINY)
        vertex = problem.optimum(programme)
        for end, basis in _follow(Simplex(programme, vertex.basis, vertex.dual)):
            if end > ends[-1] + _TINY:
                ends.append(end)
                bases.append(basis)
        params, is_new = _fits_through(programme, np.array(bases))
    breakpoints = np.append(np.array(ends[:-1])[is_new], 1.0)
    return breakpoints, problem.to_original(params[is_new].T)


def _fits_through(programme: Programme, bases: Indices) -> tuple[Floats, Mask]:
    """Return the fit through each set of rows, and whether it differs from the last.

    With ties, different rows can give the same fit.
    """
    params, blur = np.empty(bases.shape), np.empty(bases.shape)
    for first in range(0, len(bases), 256):
        block = slice(first, first + 256)
        B, y = programme.X[bases[block]], programme.y[bases[block], None]
        inverse = np.linalg.inv(B)
        fits = inverse @ y
        fits += inverse @ (y - B @ fits)
        params[block] = fits[..., 0]
        error = abs(B) @ (EPS * abs(fits)) + abs(y - B @ fits)
        blur[block] = (abs(inverse) @ error)[..., 0]
    differs = np.abs(np.diff(params, axis=0)) > 4 * (blur[1:] + blur[:-1])
    return params, np.append(True, differs.any(axis=1))


def _follow(whole: Simplex) -> Iterator[tuple[float, Indices]]:
    """Yield each vertex in turn: the level where it ends, and the rows it is on."""
    programme = whole.programme
    n, p = programme.X.shape
    total = whole.spans @ programme.X
    total_error = 64 * EPS * (whole.spans @ whole.sizes)
    reach = greatest_reach(programme)
    size = usual = 300 + int(2 * p * np.sqrt(n))

    for _ in range(100 + 10 * n):
        part, rows, radius = neighbourhood(whole, reach, size)
        shift = np.zeros(p)
        size *= 4  # unless a step succeeds
        for steps in count():
            resid, basis = part.resid.copy(), part.basis.rows.copy()
            end, slot, direction = _next_break(part, total, total_error)
            if end >= 1 - _TINY:
                yield 1.0, rows[basis]
                return
            if steps == 200:  # start afresh before rounding errors build up
                break
            try:
                length = part.step(slot, direction, 0.0)
            except Unbounded:
                break
            shift += length * direction
            if not hypot(*(programme.root @ shift).tolist()) < radius:
                break
            yield end, rows[basis]
            size = usual
        if size > usual and len(rows) == n:
            break
        whole.resid[rows] = resid
        whole.refresh(rows[basis])
    raise SolverError(f"Rounding error stopped the process at tau={end:g}.")


def neighbourhood(
    whole: Simplex, reach: Floats, size: int
) -> tuple[Simplex, Indices, float]:
    """Return a simplex on the nearest rows, those rows, and how far it may move."""
    resid = whole.resid.copy()
    resid[whole.basis.rows] = 0.0
    distance = np.abs(resid) / reach
    rows = smallest(distance, size)
    distance[rows] = np.inf
    part = replace(whole.programme.restrict(rows, whole.dual), y=resid[rows])
    basis = rows.searchsorted(whole.basis.rows)
    return Simplex(part, basis, part.y), rows, distance.min()


def _next_break(
    simplex: Simplex, total: Floats, total_error: Floats
) -> tuple[float, int, Floats]:
    """Return the level at which a vertex ends, the row it leaves, and the direction.

    The programme stays at its first level. Raising tau lifts every bound by the row's
    weight, which comes to the same as the rows on the fit shedding a pull of `total`.
    """
    programme, basis = simplex.programme, simplex.basis
    fall = basis.share(total)
    bound = np.where(fall > 0, programme.lower[basis.rows], programme.upper[basis.rows])
    rise = (simplex.needed - bound) / fall
    rise[np.abs(fall) <= basis.share_error(total_error)] = np.inf
    slot = int(rise.argmin())
    return (
        _TINY + rise[slot],
        slot,
        basis.edge(slot) * (1.0 if fall[slot] > 0 else -1.0),
    )
