"""Follow the optimal vertex as tau rises, one simplex step at a time.

A step needs only the rows that the fit can meet. So the walk keeps the nearest rows,
sets the others aside, and picks afresh when the fit has moved as far as they allow. It
picks them from a wider region that is kept in the same way, and so on up to all the
rows. The work for a step then hardly grows with their number.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from qrlib.errors import SolverError
from qrlib.solvers.exact.simplex import NUDGED, Simplex
from qrlib.solvers.numerics.arrays import smallest
from qrlib.solvers.programme import Unbounded
from qrlib.solvers.warm_start.leverage import exact_leverage
from qrlib.validation import Floats, Indices

# The level at which a vertex ends, its rows, and a direction in which no row holds the
# fit, if that ends the walk. Copy the rows to keep them.
Stage: TypeAlias = tuple[float, Indices, Floats | None]

MILESTONES = 100
_STOPPED = (
    "Rounding error stopped the fit from following tau. Look for rows whose values "
    "are many orders of magnitude larger than the rest."
)

# Limits, which keep rounding errors from building up or from going on for ever.
_STEPS_BEFORE_REFRESH = 200
_MOST_REFRESHES, _REFRESHES_PER_ROW = 100, 10

# Tuning.
_NEAR_ROWS, _NEAR_ROWS_PER_COLUMN = 200, 50
_WIDER_REGION, _WORTH_A_REGION = 10, 3  # times the rows of the region inside
_WIDENING = 4
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread out most evenly


class Move(NamedTuple):
    """Where some steps among the near rows ended.

    Attributes
    ----------
    basis : ndarray of int
        Positions among the near rows.
    sides : ndarray
        For each near row, a number with the sign of its residual.
    has_stepped : bool
    gain : ndarray or float
        What the steps added to the score of the rows set aside.
    """

    basis: Indices
    sides: Floats
    has_stepped: bool
    gain: Floats | float = 0.0


@dataclass
class Region:
    """The only `rows` that the fit can meet within `radius` of where it is at first.

    The rows have `marks`, and `marks_outside` is their sum over the other rows that lie
    above the fit.
    """

    simplex: Simplex
    rows: Indices
    leverage: Floats
    marks: Floats
    marks_outside: Floats | float = 0.0
    radius: float = np.inf

    def __post_init__(self) -> None:
        self._centre = self.simplex.fresh

    def marks_above(self) -> Floats:
        """Return the sum of the marks of all the rows on or above the fit."""
        return self.marks_outside + (self.simplex.resid > 0) @ self.marks

    def room(self) -> float:
        """Return how much farther the fit may move."""
        (old, _, old_error), (new, _, new_error) = self._centre, self.simplex.fresh
        shift = (new - old) * (np.abs(new - old) > old_error + new_error)
        return self.radius - float(np.linalg.norm(self.simplex.programme.root @ shift))

    def nearest(self, size: int) -> tuple[Indices, float]:
        """Return the positions of the nearest rows, and the distance of the next."""
        distance = np.abs(self.simplex.resid) / self.leverage
        distance[self.simplex.basis.rows] = 0.0
        near = smallest(distance, size)
        distance[near] = np.inf
        return near, distance.min()

    def inner(self, near: Indices, radius: float) -> "Region":
        """Return the region of the rows `near`."""
        outer = self.simplex
        part = outer.programme.restrict(near, outer.dual)
        simplex = Simplex(part, near.searchsorted(outer.basis.rows), outer.resid[near])
        marks = self.marks[near]
        outside = self.marks_above() - (simplex.resid > 0) @ marks
        radius = max(radius, NUDGED)  # ties may be nudged anew
        return Region(
            simplex, self.rows[near], self.leverage[near], marks, outside, radius
        )

    def follow(self, near: Indices, move: Move) -> None:
        """Go to where a `move` among the rows `near` ended."""
        simplex = self.simplex
        simplex.programme.aside_score[:] += move.gain
        simplex.resid[near] = move.sides
        # With the same nudges again, the nearest ties would all have been passed.
        simplex.turn = (simplex.turn + _GOLDEN_RATIO) % 1
        simplex.refresh(near[move.basis])


class Walk(ABC):
    """A walk from the vertex of `whole`. A subclass takes the steps.

    `marks` holds numbers for each row, if the steps need their sum above the fit.
    """

    def __init__(self, whole: Simplex, marks: Floats | None = None) -> None:
        n, p = whole.programme.X.shape
        marks = np.empty((n, 0)) if marks is None else marks
        self.whole = Region(whole, np.arange(n), exact_leverage(whole.programme), marks)
        self._near_rows = _NEAR_ROWS + _NEAR_ROWS_PER_COLUMN * p
        self._refreshes_left = _MOST_REFRESHES + _REFRESHES_PER_ROW * n

    @abstractmethod
    def steps(
        self, region: Region, near: Indices, radius: float, most: int
    ) -> Generator[Stage, None, Move]:
        """Take at `most` so many steps among the rows `near`, within `radius`.

        With an infinite `radius` these are all the rows, so a ray ends the walk.
        """

    def is_misled(self, simplex: Simplex) -> bool:
        """Say whether rounding has led the steps to a vertex that is not optimal."""
        return False

    def vertices(
        self, advance: Callable[[int], object], last: float = 1.0
    ) -> Iterator[Stage]:
        """Yield each vertex in turn, for as long as the caller asks.

        `advance` is told of each of the `MILESTONES` on the way to the level `last`.
        """
        done, stride = 0, last / MILESTONES
        while True:
            for stage in self._explore(self.whole):
                while done < MILESTONES and stage[0] > (done + 1) * stride:
                    done += 1
                    advance(1)
                yield stage
            try:
                self.whole.simplex.solve()  # only a misled walk leaves the whole
            except Unbounded:
                raise SolverError(_STOPPED) from None

    def _explore(self, region: Region) -> Generator[Stage, None, Move]:
        """Walk until the fit nears the edge of `region`."""
        simplex, usual = region.simplex, self._near_rows
        while usual * _WIDER_REGION * _WORTH_A_REGION < len(region.rows):
            usual *= _WIDER_REGION
        first_score = simplex.programme.aside_score.copy()
        size, has_stepped = usual, False
        while self._refreshes_left:
            self._refreshes_left -= 1
            (near, radius), room = region.nearest(size), region.room()
            if size == usual > self._near_rows:
                move = yield from self._explore(region.inner(near, min(radius, room)))
            else:
                most = 1 + _STEPS_BEFORE_REFRESH * self._near_rows // size
                move = yield from self.steps(region, near, min(radius, room), most)
            region.follow(near, move)
            has_stepped |= move.has_stepped
            if self.is_misled(simplex) or room < radius:
                gain = simplex.programme.aside_score - first_score
                return Move(simplex.basis.rows, simplex.resid, has_stepped, gain)
            size = (
                usual if move.has_stepped else min(_WIDENING * size, len(region.rows))
            )
        raise SolverError(_STOPPED)
