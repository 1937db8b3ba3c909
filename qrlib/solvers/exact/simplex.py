"""A long-step simplex method: walk from vertex to vertex until the forces balance.

A vertex is a fit through as many rows as it has coefficients. The other rows pull on
it. If one of the rows on the fit would need a force beyond its bounds to balance
them, let that row go, and move the fit until the loss stops falling. That happens at
another row, which takes its place.
"""

import numpy as np

from qrlib.errors import SolverError
from qrlib.solvers.exact.basis import DenseBasis, SparseBasis
from qrlib.solvers.numerics.arrays import noise
from qrlib.solvers.programme import EPS, Programme, Unbounded, Vertex
from qrlib.validation import Floats, Indices

_NUDGE = 1e-150


class Simplex:
    """A vertex of a programme that can step to its neighbours.

    Ties could make the walk circle for ever. So any other row that lies on the fit is
    nudged off it, by far less than rounding error. Every step then lowers the loss.

    Parameters
    ----------
    programme : Programme
        The rows to fit.
    rows : ndarray of int
        Independent rows that the first fit passes through.
    lean : ndarray
        For each row, a number whose sign says which way to nudge it.
    """

    basis: DenseBasis | SparseBasis

    def __init__(self, programme: Programme, rows: Indices, lean: Floats) -> None:
        self.programme = programme
        self.spans = programme.upper - programme.lower
        self.sizes = abs(programme.X)
        self.resid, self.has_ties = lean, False
        self.refresh(rows.copy())

    def refresh(self, rows: Indices, slack: float = 1.0) -> None:
        """Compute the vertex afresh, and how far rounding can have moved it."""
        programme = self.programme
        X, y = programme.X, programme.y
        if programme.root is None:
            self.basis = SparseBasis(X, rows)
        else:
            self.basis = DenseBasis(X, rows, programme.root)
        basis = self.basis
        through = y[rows]
        params = basis.interpolate(through)
        misfit = through - basis.matrix.dot(params)
        if np.count_nonzero(misfit):
            params += basis.interpolate(misfit)
            misfit = through - basis.matrix.dot(params)
        blur = self._blur(params, misfit, slack)
        exact = programme.residuals(params, blur, rows)
        self.fresh = params, exact, blur

        lean, self.resid = self.resid, exact.copy()
        self.resid[rows] = np.inf  # so that no step runs into these rows
        self._nudge(lean)
        self._balance()
        mass = self.sizes.T.dot(np.abs(self.dual))
        if programme.mass:
            mass += np.full(len(y), programme.mass / len(y)) @ self.sizes
        self.pull_error = 16 * EPS * slack * mass

    def _blur(self, params: Floats, misfit: Floats, slack: float) -> Floats:
        """Bound the error in `params`, which miss the rows on the fit by `misfit`."""
        rounding = 2 * EPS * np.abs(params)
        error = np.abs(misfit) + self.sizes[self.basis.rows].dot(rounding)
        return slack * (rounding + self.basis.params_error(error))

    def _nudge(self, lean: Floats) -> None:
        """Move the rows that are tied with the fit just off it."""
        tied = (self.resid == 0).nonzero()[0]
        if len(tied):
            nudge = noise(len(self.resid))[tied] - 0.5
            nudge = np.where(lean[tied], np.copysign(nudge, lean[tied]), nudge)
            self.resid[tied] = _NUDGE * nudge
            self.has_ties = True

    def _balance(self) -> None:
        """Find the force that each row on the fit needs to balance all the others."""
        programme, rows = self.programme, self.basis.rows
        self.dual = programme.clip(np.copysign(np.inf, self.resid))
        self.dual[rows] = 0.0
        self.needed = needed = -self.basis.share(
            self.dual @ programme.X + programme.pull
        )
        # By how much each passes its upper bound, and by how much it passes either.
        self.over = needed - programme.upper[rows]
        self.excess = np.maximum(self.over, programme.lower[rows] - needed)

    def step(self, slot: int, direction: Floats, slope: float) -> float:
        """Let go of the row at `slot` and move along `direction`; return how far.

        The loss falls at the rate `slope` at first. Each row that the fit crosses
        takes something off that rate, and the walk stops at the row that uses it up.
        With a `slope` of 0, that is the first row.
        """
        change = self.programme.X.dot(direction)
        row = last_crossing(change / self.resid, change, self.spans, slope)
        rows = self.basis.rows
        if row is not None and abs(change[row]) < 1e-6:
            # A row that moves only through rounding cannot hold the fit: pass it by.
            aim = np.zeros(len(rows))
            aim[slot] = np.sign(change[rows[slot]])
            blur = self._blur(direction, aim - change[rows], slack=8)
            change[np.abs(change) <= self.sizes @ blur] = 0.0
            row = last_crossing(change / self.resid, change, self.spans, slope)
        if row is None:
            raise Unbounded(direction)
        length = self.resid[row] / change[row]
        before, leaving = self.resid, rows[slot]
        self.resid = before - length * change
        self.resid[leaving] = before[leaving] = -length * change[leaving]
        if self.has_ties and length > _NUDGE * 1e20:
            # Rounding must not pick the sides of rows that stay on, or reach, the fit.
            sizes = np.abs(before)
            staying = (sizes < _NUDGE * 1e20) & (np.abs(change) < 1e-12)
            self.resid[np.abs(self.resid) < 1e-13 * sizes] = 0.0
            self.resid[staying] = before[staying]
        if slope == 0:  # a row that seems crossed is only tied with the new fit
            self.resid[np.signbit(self.resid) != np.signbit(before)] = 0.0
        self.resid[row] = np.inf
        self.basis.swap(slot, row)
        self._nudge(before)
        self._balance()
        return length

    def unbalanced(self) -> int:
        """Count the rows on the fit that cannot supply the force that they need."""
        error = self.basis.share_error(self.pull_error)
        return int(np.count_nonzero(self.excess > error))

    def _descend(self, fresh: bool) -> bool:
        """Step along the steepest edge, if it falls by more than rounding error."""
        excess, over = self.excess, self.over
        if excess[excess.argmax()] <= 0:
            return False
        steepness = excess / self.basis.edge_lengths()
        if fresh:
            steepness[excess <= self.basis.share_error(self.pull_error)] = -np.inf
        slot = int(steepness.argmax())
        if steepness[slot] <= 0:
            return False
        edge = self.basis.edge(slot)
        error = self.pull_error.dot(np.abs(edge))
        if excess[slot] <= error and not fresh:
            return False
        # A row that pulls up too hard ends up above the fit: the fit moves down.
        direction = -edge if over[slot] == excess[slot] else edge.copy()
        self.step(slot, direction, max(excess[slot] - error / 2, excess[slot] / 2))
        return True

    def _slide(self) -> bool:
        """Among equally good fits, step towards the one that the tilt prefers."""
        excess, over = self.excess, self.over
        error = self.basis.share_error(self.pull_error)
        level = excess >= -error / 2
        if not np.count_nonzero(level):
            return False
        tilt = self.programme.tilt()
        sign = np.where(over == excess, -1.0, 1.0)
        rise = sign * self.basis.share(tilt)
        level &= rise < -1e3 * EPS * self.basis.share_error(np.abs(tilt))
        if not level.any():
            return False
        slot = int(np.where(level, rise, 0.0).argmin())
        self.step(slot, sign[slot] * self.basis.edge(slot), 0.0)
        return True

    def solve(self) -> Vertex:
        """Walk to the optimum, and return it once freshly computed forces prove it."""
        patience = 200 + 10 * len(self.basis.rows)
        undone = 0  # slides that only seemed level, so that a descent followed
        for attempt in range(60):
            steps, slid = 0, False
            while steps < patience:
                if self._descend(fresh=steps == 0):
                    undone, slid = undone + slid, False
                elif undone < 20 and self._slide():
                    slid = True
                else:
                    break
                steps += 1
            if steps == 0:
                return self.vertex()
            # If the walk keeps restarting, rounding is larger than we allowed for.
            self.refresh(self.basis.rows, slack=2.0 ** min(attempt // 3, 12))
        raise SolverError(
            "The solver could not prove a fit optimal within rounding error. "
            "Look for columns that are very nearly collinear."
        )

    def vertex(self) -> Vertex:
        """Return the vertex as of the last `refresh`."""
        params, resid, blur = self.fresh
        dual = self.dual.copy()
        dual[self.basis.rows] = self.needed
        return Vertex(params, resid, self.programme.clip(dual), self.basis.rows, blur)


def last_crossing(
    speed: Floats, change: Floats, spans: Floats, slope: float
) -> int | None:
    """Return the row at which the loss stops falling, or None if it never does.

    The fit meets a row after a step of ``1 / speed``, if `speed` is positive. Crossing
    it takes ``spans * abs(change)`` off `slope`.
    """
    row = int(speed.argmax())
    if speed[row] > 0 and spans[row] * abs(change[row]) >= slope:
        return row
    count = 32 + int(min(len(speed), 3 * slope / (spans[row] + 1e-300)))
    while True:
        if 4 * count < len(speed):  # most steps cross few rows: sort only the first
            first = speed.argpartition(-count)[-count:]
            order = first[speed[first].argsort()[::-1]]
        else:
            order = speed.argsort()[::-1]
        used = (np.abs(change[order]) * spans[order]).cumsum()
        stop = used.searchsorted(slope)
        if stop < len(order):
            return int(order[stop]) if speed[order[stop]] > 0 else None
        if len(order) == len(speed) or speed[order[-1]] <= 0:
            return None
        count *= 8
