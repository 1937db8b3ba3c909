"""The rows that each of many fits can meet next.

A resample's step looks only at a *window* of the rows nearest to its fit. No other row
can be met while the fit stays within the window's radius. When it leaves, the window is
picked afresh from a wider one, and so on up to all the rows. This is the device of
`qrlib.solvers.refits.walk`, with a line in each array for every resample.
"""

import numpy as np

from qrlib.models.crq.hazard import NO_CHANGE
from qrlib.models.crq.rows import CensoredRows
from qrlib.solvers.exact.simplex import NUDGE
from qrlib.solvers.refits.pivots import Bases
from qrlib.solvers.warm_start.leverage import exact_leverage
from qrlib.validation import Floats, Indices, Mask

# Tolerance: how far a row may lie on the wrong side, as a share of the response's size.
_MOST_DRIFT = 1e-11

# Tuning.
_NEAR_ROWS, _NEAR_ROWS_PER_COLUMN = 60, 24
_WIDER, _WORTH_A_WINDOW = 8, 6  # times the rows of the window inside
_LEAST_ROOM = 0.1  # of its radius; a window with less is not picked from


class _Window:
    """For each resample, the `rows` that its fit can meet near a `centre`."""

    def __init__(self, count: int, size: int, p: int) -> None:
        self.size = size
        self.rows = np.empty((count, size + p), dtype=np.intp)
        self.centre, self.radius = np.zeros((count, p)), np.full(count, -1.0)

    def keep(self, going: Mask) -> None:
        self.rows, self.centre = self.rows[going], self.centre[going]
        self.radius = self.radius[going]


class WindowedFits(Bases):
    """A vertex for each resample, all starting below the `present` rows of `data`.

    Attributes
    ----------
    sides : ndarray of int, shape (resamples, n)
        1 for a row above the fit and -1 below; 0 if it is on the fit or not present.
        Only a step changes a side, so rounding cannot let a row slip through the fit.
    """

    def __init__(self, data: CensoredRows, present: Mask) -> None:
        (count, n), p = present.shape, data.X.shape[1]
        super().__init__(data.X, data.start.basis, count)
        self.data, self._present = data, present
        programme = data.problem.at_level(0.5)
        self._root, self._leverage = programme.root, exact_leverage(programme)
        self.sides = present.astype(np.int8)
        self.sides[:, data.start.basis] = 0

        size = min(_NEAR_ROWS + _NEAR_ROWS_PER_COLUMN * p, n - 1)
        self._windows = [_Window(count, size, p)]
        while (wider := self._windows[-1].size * _WIDER) * _WORTH_A_WINDOW < n:
            self._windows.append(_Window(count, wider, p))
        # The narrowest window's rows, signed to face the fit, and their gaps from it.
        self._near, self._gaps = np.empty((count, p, size)), np.empty((count, size))
        self._params = np.empty((count, p))
        self._refresh(self.each)

    def step(self, slot: Indices, sinks: Mask) -> tuple[Mask, Mask]:
        """Move each fit along an edge, to the first row that it meets.

        Returns whether that row was above the fit, and whether there was none.
        """
        window, each, at = self._windows[0], self.each, self.at(slot)
        edge = self.edges[each, slot] * np.where(sinks, -1.0, 1.0)[:, None]
        change = (edge[:, None] @ self._near)[:, 0]
        column, length = _first_met(self._gaps, change)
        leaps = far = self._leaving(slice(None), edge, length)
        if len(far):
            self._refresh(far)
            change[far] = (edge[far, None] @ self._near[far])[:, 0]
            column[far], length[far] = _first_met(self._gaps[far], change[far])
            leaps = far[self._leaving(far, edge[far], length[far])]
        entering, leaving = window.rows[each, column], self.basis.take(at)
        if len(leaps):  # not even a fresh window holds these steps
            sides = self.sides[self.active[leaps]]
            gaps = _gaps_of(self.data.y - self._params[leaps] @ self.X.T, sides)
            entering[leaps], length[leaps] = _first_met(
                gaps, edge[leaps] @ self.X.T * sides
            )
        is_lost = np.isnan(length)
        entering[is_lost], length[is_lost] = leaving[is_lost], 0.0

        was_above = self.sides[self.active, entering] > 0
        side = np.where(sinks, 1, -1) * self._present[self.active, leaving]
        self.sides[self.active, leaving], self.sides[self.active, entering] = side, 0
        self._params += length[:, None] * edge
        change *= length[:, None]
        self._gaps -= change
        np.abs(self._gaps, out=self._gaps)
        # The row that leaves the fit takes the other's place in the window.
        window.rows[each, column] = leaving
        self._near[each, :, column] = self.X[leaving] * side[:, None]
        self._gaps[each, column] = length + NUDGE
        self.swap(slot, entering)
        if len(leaps):
            self._refresh(leaps)
        return was_above, is_lost

    def is_true(self, k: int) -> bool:
        """Say whether the rows really lie on the sides noted for resample `k`."""
        data, basis = self.data, self.basis[k]
        resid = data.y - self.X @ np.linalg.solve(self.X[basis], data.y[basis])
        slack = _MOST_DRIFT * (data.scale + np.abs(data.y))
        return bool((self.sides[self.active[k]] * resid >= -slack).all())

    def keep(self, going: Mask) -> None:
        """Drop the resamples that are not `going`."""
        super().keep(going)
        self._near, self._gaps = self._near[going], self._gaps[going]
        self._params = self._params[going]
        for window in self._windows:
            window.keep(going)

    def _room(self, depth: int, which: Indices | slice, params: Floats) -> Floats:
        """Return how far inside their windows these `params` lie."""
        window = self._windows[depth]
        shift = (params - window.centre[which]) @ self._root.T
        return window.radius[which] - np.sqrt(np.einsum("ij,ij->i", shift, shift))

    def _leaving(self, which: Indices | slice, edge: Floats, length: Floats) -> Indices:
        """Return the positions in `which` of the steps that leave their windows."""
        ends = self._params[which] + length[:, None] * edge
        return (~(self._room(0, which, ends) > 0)).nonzero()[0]

    def _refresh(self, which: Indices) -> None:
        """Compute these fits afresh, and centre their narrowest windows on them."""
        basis = self.basis[which]
        fits = np.linalg.solve(self.X[basis], self.data.y[basis, None])
        self._params[which] = fits[..., 0]
        rows = self._pick(0, which)
        X, sides = self.X.take(rows, axis=0), self.sides[self.active[which, None], rows]
        self._gaps[which] = _gaps_of(self.data.y[rows] - (X @ fits)[..., 0], sides)
        self._near[which] = X.mT * sides[:, None]

    def _pick(self, depth: int, which: Indices) -> Indices:
        """Fill these windows from the next wider; return their rows off the fit."""
        window, params, y = self._windows[depth], self._params[which], self.data.y
        if depth + 1 == len(self._windows):
            rows, room = None, np.full(len(which), self.data.leap)
            resid, sides = y - params @ self.X.T, self.sides[self.active[which]]
            distance = _gaps_of(resid, sides) / self._leverage
        else:
            wider, room = self._windows[depth + 1], self._room(depth + 1, which, params)
            if (is_stale := ~(room > _LEAST_ROOM * wider.radius[which])).any():
                self._pick(depth + 1, which[is_stale])
                room = self._room(depth + 1, which, params)
            rows = wider.rows[which]
            resid = y[rows] - (self.X.take(rows, axis=0) @ params[..., None])[..., 0]
            sides = self.sides[self.active[which, None], rows]
            distance = _gaps_of(resid, sides) / self._leverage[rows]
        order = distance.argpartition(window.size)
        each, near = np.arange(len(which)), order[:, : window.size]
        near = near if rows is None else rows[each[:, None], near]
        window.rows[which] = np.hstack([near, self.basis[which]])
        window.centre[which] = params
        window.radius[which] = np.minimum(distance[each, order[:, window.size]], room)
        return near


def _gaps_of(resid: Floats, sides: np.ndarray) -> Floats:
    """Turn `resid` into positive gaps in place; that of a row with no side is huge."""
    resid *= sides
    np.maximum(resid, NUDGE, out=resid)
    resid += (sides == 0) / NUDGE
    return resid


def _first_met(gaps: Floats, change: Floats) -> tuple[Indices, Floats]:
    """Return the first gap that each `change` closes, and the step (NaN if none)."""
    each, first = np.arange(len(gaps)), (change / gaps).argmax(axis=1)
    # A row that moves only through rounding cannot hold the fit: pass it by.
    if len(unsure := (change[each, first] < NO_CHANGE).nonzero()[0]):
        change[unsure] *= np.abs(change[unsure]) >= NO_CHANGE
        first[unsure] = (change[unsure] / (gaps[unsure] + NUDGE)).argmax(axis=1)
    rate = change[each, first]
    return first, np.where(rate > 0, gaps[each, first] / rate, np.nan)
