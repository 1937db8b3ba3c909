"""Solve on all the rows at hand, with interior-point steps first if they are wide."""

from contextlib import suppress

import numpy as np

from qrlib.solvers.exact.first_basis import independent_rows
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.programme import NotSpanned, Programme, Unbounded, Vertex
from qrlib.solvers.warm_start.interior import interior_point
from qrlib.validation import Floats, Indices

# Tuning.
_WIDE = 60  # from this many columns, interior-point steps beat simplex steps...
_NEARLY_SQUARE = 3  # ...unless there are at most this many rows a column,
_FEW_INFEASIBLE = 10  # ...or at most this many rows of the basis have to go
_TIED_DISTANCE = 1e-4  # in the measure of `interior_point`
_MANY_TIES = 50
_TRIES_WITH_TIES_ASIDE = 3


def solve_on_all_rows(programme: Programme, resid: Floats, close: bool) -> Vertex:
    """Return the optimal vertex, searching from a fit with these residuals.

    `close` says that the fit may be just a few simplex steps from the optimum.
    """
    (n, p), is_dense = programme.X.shape, isinstance(programme.X, np.ndarray)
    is_narrow = is_dense and p < _WIDE
    if close or is_narrow:
        simplex = Simplex(programme, _nearest_basis(programme, np.abs(resid)), resid)
        is_square = is_dense and n <= _NEARLY_SQUARE * p
        if is_narrow or is_square or simplex.count_infeasible() <= _FEW_INFEASIBLE:
            return simplex.solve()
    return _cross_over(programme, *interior_point(programme, resid))


def _cross_over(
    programme: Programme, resid: Floats, dual: Floats, distance: Floats
) -> Vertex:
    """Go from a nearly optimal interior point to the optimal vertex."""
    basis = _nearest_basis(programme, distance)
    # Rows tied with the fit already have duals that cancel. Set them aside, or the
    # simplex method would spend a step or more on every coefficient to find others.
    tied = distance < _TIED_DISTANCE
    tied[basis] = False
    with suppress(Unbounded):
        for _ in range(_TRIES_WITH_TIES_ASIDE):
            if np.count_nonzero(tied) < _MANY_TIES:
                break
            rows = (~tied).nonzero()[0]
            part = programme.restrict(rows, dual)
            found = Simplex(part, rows.searchsorted(basis), resid[rows]).solve()
            vertex, wrong = programme.extend(found, rows, dual)
            if len(wrong) == 0:
                return vertex
            basis, tied[wrong] = vertex.basis, False
    return Simplex(programme, basis, resid).solve()


def _nearest_basis(programme: Programme, distance: Floats) -> Indices:
    rows = independent_rows(programme.X, distance)
    if rows is None:
        raise NotSpanned
    return rows
