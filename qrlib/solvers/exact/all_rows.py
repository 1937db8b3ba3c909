"""Solve on all the rows at hand, with interior-point steps first if they are wide."""

from contextlib import suppress

import numpy as np

from qrlib.solvers.exact.basis import independent_rows
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.programme import NotSpanned, Programme, Unbounded, Vertex
from qrlib.solvers.warm_start.interior import interior_point
from qrlib.validation import Floats, Indices

WIDE = 60  # from this many columns, interior-point steps beat simplex steps


def solve_directly(programme: Programme, resid: Floats, close: bool) -> Vertex:
    """Return the optimal vertex, searching from a fit with these residuals.

    `close` says that the fit may be just a few simplex steps from the optimum.
    """
    (n, p), is_dense = programme.X.shape, programme.root is not None
    narrow = is_dense and p < WIDE
    if close or narrow:
        simplex = Simplex(programme, _nearest_basis(programme, np.abs(resid)), resid)
        # On a nearly square design, even many simplex steps are the cheaper way.
        if narrow or (is_dense and n <= 3 * p) or simplex.unbalanced() <= 10:
            return simplex.solve()

    resid, dual, distance = interior_point(programme, resid)
    basis = _nearest_basis(programme, distance)
    # Rows tied with the fit already have forces that balance. Set them aside, or the
    # simplex method would spend a step or more on every coefficient to find others.
    tied = distance < 1e-4
    tied[basis] = False
    with suppress(Unbounded):
        for _ in range(3):
            if np.count_nonzero(tied) < 50:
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
