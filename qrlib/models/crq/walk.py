"""The steps of one censored fit, in the words of `qrlib.models.crq.hazard`.

An event's dual is the part of it that remains: all of it above the fit, and none below.
The events that have been expected so far enter as a score set aside.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from qrlib.models.crq.hazard import AT_ONCE, rounding_in_weights, shortest_wait
from qrlib.models.crq.rows import CensoredRows
from qrlib.models.crq.tableau import Tableau
from qrlib.solvers.exact.simplex import Simplex
from qrlib.solvers.refits.walk import Move, Region, Stage, Walk
from qrlib.validation import Floats, Indices

# Tolerances on weights, as shares of their mean.
_LEAST_STOPPING = 1e-9  # a step passes lighter rows by
_MISLED = 1e-3  # a dual this far beyond its bounds is no rounding error


class CensoredWalk(Walk):
    """The simplex as it climbs through `data`, whose rows have these `weights`."""

    def __init__(self, data: CensoredRows, weights: Floats) -> None:
        self.data, self.survival = data, 1.0
        self.tolerance = rounding_in_weights(weights)
        events, generic = weights * data.event, data.generic_factors
        programme = data.problem.programme(np.zeros(len(events)), events)
        programme = replace(programme, y=data.y, aside_score=-events @ data.X)
        whole = Simplex(programme, data.start.basis, np.ones(len(events)))
        self.total = (weights * generic) @ data.X
        # How each row counts: at risk, as an event ahead, and as either on the fit.
        self.kinds = np.column_stack(
            [weights, events * generic, events, weights - events]
        )
        marks = self.kinds[:, :2, None] * data.X[:, None]
        super().__init__(whole, marks.reshape(len(events), -1))

    def is_misled(self, simplex: Simplex) -> bool:
        """Say whether some event has been passed too early or too late."""
        return bool(simplex.excess.max() > _MISLED)

    def steps(
        self, region: Region, near: Indices, radius: float, most: int
    ) -> Generator[Stage, None, Move]:
        """Raise tau until a row must leave the fit, step to the next, and repeat."""
        data, tolerance, simplex = self.data, self.tolerance, region.simplex
        table, on = self._tableau(region, near), region.rows[simplex.basis.rows]
        at_risk, ahead, lift, remaining = table.sums
        kinds_on = self.kinds[on].tolist()
        is_last_resort, has_stepped = radius == np.inf, False
        for _ in range(most):
            risks, left = at_risk.tolist(), remaining.tolist()
            slot, sinks, wait = shortest_wait(risks, left, kinds_on, lift, tolerance)
            ray = None
            if wait > AT_ONCE and (ray := self._end(on, kinds_on, ahead, lift)) is None:
                hazard = min(wait, 1.0)
                self.survival *= 1 - hazard
                remaining[:] = left = [
                    part - hazard * (risk + part) if kind[2] else part
                    for risk, part, kind in zip(risks, left, kinds_on)  # noqa: B905
                ]
            yield 1 - self.survival, on, ray

            if (column := table.first_met(slot, sinks)) is None:
                if is_last_resort:
                    yield 1 - self.survival, on, self._edge(on, slot)
                break
            weight, as_ahead, event, _ = kinds_on[slot]
            if sinks:
                at_risk[slot] = risks[slot] + weight
                ahead[slot] += as_ahead
                remaining[slot] = left[slot] - event
            moved = table.pivot(slot, sinks, column, weight >= _LEAST_STOPPING)
            if not moved < radius:
                break  # it may have crossed a far row, so the step does not count
            on[slot] = row = region.rows[table.rows[column]]
            kinds_on[slot] = weight, as_ahead, event, _ = self.kinds[row].tolist()
            if table.sides[column] > 0:
                at_risk[slot] -= weight
                ahead[slot] -= as_ahead
                remaining[slot] += event
            table.swap(slot, sinks, column)
            has_stepped, left = True, []
            if moved > data.leap:
                break
        return _move(simplex, near, table, left or remaining.tolist(), has_stepped)

    def _tableau(self, region: Region, near: Indices) -> Tableau:
        """Return the tableau of the rows `near`, with the sums that `steps` needs."""
        simplex = region.simplex
        sums = np.append(region.marks_above(), self.total).reshape(3, -1)
        sums = np.vstack([simplex.basis.along_edges(sums), simplex.basic_dual])
        # The rows on the fit were counted as above it.
        sums[:2] -= self.kinds[region.rows[simplex.basis.rows], :2].T
        can_stop = self.kinds[region.rows[near], 0] >= _LEAST_STOPPING
        return Tableau(simplex, near[can_stop & np.isfinite(simplex.resid[near])], sums)

    def _end(
        self, on: Indices, kinds_on: list[list[float]], ahead: Floats, lift: Floats
    ) -> Floats | None:
        """Return the ray that ends the walk at the rows `on`, if it ends there."""
        events_ahead = ahead.tolist()
        if min(map(abs, events_ahead)) < self.tolerance:
            for slot, events in enumerate(events_ahead):
                if kinds_on[slot][3] and abs(events) < self.tolerance:
                    return self._edge(on, slot)
        are_few = sum(events_ahead) < self.data.few_events
        if are_few and self.data.is_past_the_data(lift, on):
            return np.zeros(len(on))
        return None

    def _edge(self, on: Indices, slot: int) -> Floats:
        return np.linalg.inv(self.data.X[on])[:, slot]


def _move(
    simplex: Simplex,
    near: Indices,
    table: Tableau,
    remaining: list[float],
    has_stepped: bool,
) -> Move:
    """Return where `table` ended. The events used up are those newly expected."""
    rows, basis = np.array(table.rows, dtype=np.intp), np.array(table.basis)
    programme, sides = simplex.programme, np.array(table.sides)
    used = simplex.dual[near]
    used[near.searchsorted(simplex.basis.rows)] = simplex.basic_dual
    off, on = near.searchsorted(rows), near.searchsorted(basis)
    used[off] -= programme.upper[rows] * (sides > 0)
    used[on] -= remaining
    all_sides = simplex.resid[near]
    all_sides[off] = sides
    is_in_view = np.zeros(len(near), dtype=bool)
    is_in_view[off] = is_in_view[on] = True
    return Move(on, all_sides, has_stepped, (used * is_in_view) @ programme.X[near])
