"""How far tau can rise before a row must leave a censored fit.

A rise in tau is measured as a *hazard*: the share of the survival probability
``1 - tau`` that it uses. Every row *at risk*, that is above the fit, adds that hazard
to the expected events. The events that the fit rests on pay for them, so each has a
part *remaining*, which is its dual. Sums over rows are taken along a slot's edge: a row
counts by how far that edge lifts the fit there.
"""

import numpy as np

from qrlib.validation import Floats

# Tolerances.
AT_ONCE = 1e-15  # a wait this short stands for none at all
_NO_ROOM = 1e-30  # gives such a wait, and still lets the fastest row go first
_ROUNDING_PER_ROW, _ROUNDING_OF_SUMS = 1e-9, 1e-13  # of the mean and the total weight
_LIFT = 100  # rounding errors
NO_CHANGE = 1e-9  # in a fitted value, along an edge


def rounding_in_weights(weights: Floats) -> float:
    """Return the part of a row that is too small to tell from rounding error."""
    return _ROUNDING_PER_ROW + _ROUNDING_OF_SUMS * float(weights.sum(axis=-1).max())


def waits(
    at_risk: Floats,
    remaining: Floats,
    events: Floats,
    censored: Floats,
    lift: Floats,
    tolerance: float,
) -> tuple[Floats, Floats]:
    """Return how long each row on the fit can stay there, and which way the fit goes.

    Parameters
    ----------
    at_risk : ndarray
        The sum of the rows above the fit, along the row's edge.
    remaining : ndarray
        How much of the row's event is still to come: between 0 and `events`.
    events, censored : ndarray
        The row's weight, in whichever of the two it is, and 0 in the other.
    lift : ndarray
        The sum of all rows along the edge. It breaks ties: where nothing else moves
        the fit, it is lifted, to find out whether any row holds it down.
    tolerance : float
        From `rounding_in_weights`.

    Returns
    -------
    wait : ndarray
        As a hazard; all but 0 for a row that must go at once.
    drift : ndarray
        Positive if the fit will rise above the row, negative if it will sink.
    """
    drift = at_risk + remaining
    speed = np.maximum(drift, -(drift + censored))
    if (is_tied := np.abs(speed) < tolerance).any():
        drift += is_tied * lift.clip(-1.0, 1.0) * (_LIFT * tolerance)
        speed = np.maximum(drift, -(drift + censored))
    room = np.where(drift > 0, remaining, events - remaining)
    room[room < tolerance] = _NO_ROOM
    room /= speed
    room[speed < tolerance] = np.inf
    return room, drift


def shortest_wait(
    at_risk: list[float],
    remaining: list[float],
    kinds: list[list[float]],
    lift: Floats,
    tolerance: float,
) -> tuple[int, bool, float]:
    """Return the slot of the least of the `waits`, whether the fit sinks, and the wait.

    For one fit, plain numbers are several times quicker than arrays. The last two of
    each row's `kinds` are its `events` and `censored`.
    """
    first, sinks, least = 0, False, np.inf
    for slot, room in enumerate(remaining):
        speed = drift = at_risk[slot] + room
        if drift < tolerance:
            _, _, events, censored = kinds[slot]
            if abs(speed := max(drift, -drift - censored)) < tolerance:
                drift += min(max(lift.item(slot), -1.0), 1.0) * _LIFT * tolerance
                speed = max(drift, -drift - censored)
            if speed < tolerance:
                continue
            if drift < 0:
                room = events - room
        if (wait := (room if room >= tolerance else _NO_ROOM) / speed) < least:
            first, sinks, least = slot, drift < 0, wait
    return first, sinks, least
