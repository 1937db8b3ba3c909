"""The near rows of a censored walk, laid out so that a simplex step is one update.

A step on a few hundred rows is mostly the overhead of calls into NumPy. The textbook's
tableau needs the fewest: it holds every row and every sum already in terms of the
edges.
"""

from math import hypot

import numpy as np
from scipy.linalg.blas import dger

from qrlib.models.crq.hazard import NO_CHANGE
from qrlib.solvers.exact.simplex import NUDGE, Simplex
from qrlib.validation import Floats, Indices


class Tableau:
    """A table with a line for each edge, and a column for each row off the fit.

    An entry says how fast that edge brings the fit nearer to that row. The last line
    holds the gaps between the two. Further columns follow the `sums` and the fit
    itself.

    Parameters
    ----------
    simplex : Simplex
        The vertex to start from.
    rows : ndarray of int
        The rows, none of them in the basis, that the fit can meet.
    sums : ndarray, shape (k, p)
        Vectors to keep in terms of the edges, as they are now.

    Attributes
    ----------
    basis, rows, sides : list
        The row in each slot; the row in each column, and 1 if it is above the fit or
        -1.
    sums : list of ndarray
        Views into the table, which the caller may change.
    """

    def __init__(self, simplex: Simplex, rows: Indices, sums: Floats) -> None:
        programme, resid = simplex.programme, simplex.resid[rows]
        sides, m, p = np.sign(resid), len(rows), len(programme.root)
        self.basis: list[int] = simplex.basis.rows.tolist()
        self.rows: list[int] = rows.tolist()
        self.sides: list[float] = sides.tolist()
        # A column of zeros lies beside the rows, so that there is always one to pick.
        vectors = [programme.X[rows] * sides[:, None], np.zeros((1, p)), programme.root]
        self._table = table = np.zeros((p + 1, m + 1 + p + len(sums)))
        table[:p] = np.vstack([simplex.basis.along_edges(np.vstack(vectors)), sums]).T
        table[p, :m], table[p, m] = np.abs(resid), np.inf
        self._lines, self._columns = list(table), table.T
        self._rates, self._gaps = list(table[:p, : m + 1]), table[p, : m + 1]
        self._shift = table[p, m + 1 : m + 1 + p]
        self.sums = list(table[:p, m + 1 + p :].T)

    def first_met(self, slot: int, sinks: bool) -> int | None:
        """Return the column of the first row that the fit meets along an edge."""
        rates, gaps = self._rates[slot], self._gaps
        speed = rates / np.abs(gaps, gaps)
        column = speed.argmin() if sinks else speed.argmax()
        rate = -rates.item(column) if sinks else rates.item(column)
        if rate < NO_CHANGE or not 0 < gaps.item(column) < np.inf:
            # A row that moves only through rounding cannot hold the fit: pass it by.
            rates[np.abs(rates) < NO_CHANGE] = 0.0
            speed = (-rates if sinks else rates) / np.maximum(gaps, NUDGE, out=gaps)
            if not speed[column := speed.argmax()] > 0:
                return None
        return int(column)

    def pivot(self, slot: int, sinks: bool, column: int, is_kept: bool) -> float:
        """Move the fit to the row in `column`; return how far it is from the start.

        The row that leaves `slot` takes over the column, if it `is_kept` in view.
        `basis`, `rows` and `sides` stay as they were until `swap`.
        """
        entries = self._columns[column]
        entering = entries.copy()
        entries.fill(0.0)
        if is_kept:
            entries[slot] = 1.0 if sinks else -1.0
        else:
            entries[-1] = np.inf
        rate = entering.item(slot)
        entering[slot] = rate - self.sides[column]
        # In place: table -= outer(entering, line) / rate. Keywords would slow the call.
        dger(
            -1 / rate, self._lines[slot].copy(), entering, 1, 1, self._columns, 1, 1, 1
        )
        return hypot(*self._shift.tolist())

    def swap(self, slot: int, sinks: bool, column: int) -> None:
        """Note the change of rows that `pivot` made."""
        self.basis[slot], self.rows[column] = self.rows[column], self.basis[slot]
        self.sides[column] = 1.0 if sinks else -1.0
