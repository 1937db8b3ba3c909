"""Simplex steps for many problems at once, which share their rows.

On a few hundred rows a simplex step is mostly Python's overhead, so here each array has
a row for every problem. This is the bare method, without the care that
`qrlib.solvers.exact.simplex` takes over ties and rounding. Callers check the results.
"""

import numpy as np

from qrlib.validation import Floats, Indices, Mask


class Bases:
    """One basis for each of `count` problems, all starting on the rows `start` of `X`.

    Attributes
    ----------
    basis : ndarray of int, shape (problems, p)
    edges : ndarray, shape (problems, p, p)
        One edge for each slot.
    active : ndarray of int
        Which of the first `count` problems these are, after `keep` has dropped some.
    each : ndarray of int
        0, 1, 2 and so on, to pick one entry for each problem.
    """

    def __init__(self, X: Floats, start: Indices, count: int) -> None:
        self.X = X
        self.active = self.each = np.arange(count)
        self.basis = np.tile(start, (count, 1))
        self.edges = np.tile(np.linalg.inv(X[start]).T, (count, 1, 1))

    def at(self, slot: Indices) -> Indices:
        """Return where each problem's `slot` lies in a flat array like `basis`."""
        return self.each * self.basis.shape[1] + slot

    def swap(self, slot: Indices, entering: Indices) -> None:
        """Put each problem's `entering` row in place of the row at its `slot`."""
        at = self.at(slot)
        self.basis.put(at, entering)
        # The other edges must now hold the fit at the new row, and this one lift it.
        lifts = (self.edges @ self.X[entering, :, None])[:, :, 0]
        own = lifts.take(at)
        edge = self.edges[self.each, slot] / own[:, None]
        lifts.put(at, own - 1.0)
        self.edges -= np.einsum("bi,bj->bij", lifts, edge)

    def keep(self, going: Mask) -> None:
        """Drop the problems that are not `going`."""
        self.active, self.basis = self.active[going], self.basis[going]
        self.edges, self.each = self.edges[going], self.each[: len(self.active)]


class Vertices(Bases):
    """The same, with the residual of every row.

    Attributes
    ----------
    resid : ndarray, shape (problems, n)
        Minus infinity for the rows of `basis`, so that no step runs into them.
    """

    def __init__(self, X: Floats, resid: Floats, start: Indices, count: int) -> None:
        super().__init__(X, start, count)
        self._columns = np.ascontiguousarray(X.T)
        self.resid = np.tile(resid, (count, 1))
        self.resid[:, start] = -np.inf

    def change(self, slot: Indices, sinks: Mask) -> Floats:
        """Return how the fitted values change along each edge, down it if `sinks`."""
        edge = self.edges[self.each, slot]
        return (edge * np.where(sinks, -1.0, 1.0)[:, None]) @ self._columns

    def pivot(
        self, slot: Indices, entering: Indices, length: Floats, change: Floats
    ) -> None:
        """Step `length` times `change`, which is used up, and swap a row of `basis`."""
        self.resid[self.each, self.basis.take(self.at(slot))] = 0.0
        change *= length[:, None]
        self.resid -= change
        self.resid[self.each, entering] = -np.inf
        self.swap(slot, entering)

    def keep(self, going: Mask) -> None:
        """Drop the problems that are not `going`."""
        super().keep(going)
        self.resid = self.resid[going]
