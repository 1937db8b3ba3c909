"""Interior-point steps, which move all coefficients at once.

The simplex method needs a few steps for every coefficient. With hundreds of them it
is quicker to cut through the inside: keep each dual strictly within its bounds, and
let Newton's method drive the products "part of the residual times room to the bound"
to zero together. This is Mehrotra's predictor-corrector method. Its answer is only
nearly a vertex; the simplex method finishes it.
"""

import numpy as np

from qrlib.solvers.numerics.gram import normal_equations
from qrlib.solvers.programme import Programme
from qrlib.validation import Floats

# Tuning.
_MOST_STEPS = 60
_FARTHEST = 1e9  # typical residuals; a row beyond this is treated as lying here
_LEAST_FIRST_ROOM = 0.02  # of its span, between a dual and its bound
_TIE_BREAKING = 1e-5  # the weight of the first tie-breaker, in typical spans
_CONVERGED, _DIVERGED = 1e-9, 1e30  # the duality gap, as a share of the first
_TOWARDS_THE_BOUND = 0.999  # the share of the way that a step may go


def interior_point(
    programme: Programme, resid: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return nearly optimal residuals and duals, and how far each row is from the fit.

    `resid` are the residuals of any fit to start from.
    """
    X, spans = programme.X, programme.upper - programme.lower
    sizes = np.abs(resid[resid != 0])
    scale = float(np.median(sizes)) if len(sizes) else 1.0
    scaled = np.clip(resid / scale, -_FARTHEST, _FARTHEST)

    # Row 0: the positive part of the residual, and the dual's room to its upper bound.
    # Row 1: the negative part, and the room to the lower bound. Rooms add up to 1.
    # Start with every dual near 0, where the score is 0 whatever the costs.
    parts = np.maximum([scaled, -scaled], 0.0) + 1
    rooms = np.array([programme.upper, -programme.lower]) / spans
    rooms = rooms.clip(_LEAST_FIRST_ROOM, 1 - _LEAST_FIRST_ROOM)
    # Lean towards the preferred optimum, where there are several.
    tie_breaker = next(iter(programme.tie_breakers)).vector
    aside = programme.aside_score - _TIE_BREAKING * np.median(spans) * tie_breaker

    solver_for, columns = normal_equations(X), X.T
    first_gap = gap = np.median(spans)
    for _ in range(_MOST_STEPS):
        gap = (parts * rooms @ spans).sum() / parts.size
        if not _CONVERGED * first_gap < gap < _DIVERGED * first_gap:
            break
        ratios = parts / rooms
        curvature = 1 / (ratios[0] + ratios[1])
        weights = spans * curvature
        solve = solver_for(weights)
        dual = programme.lower + spans * rooms[1]

        # First aim at products of zero; then at a target set by how far that got.
        aim = -parts
        for predicting in (True, False):
            resid_aim = aim[1] - aim[0]
            move = solve(columns @ (dual + weights * resid_aim) + aside)
            shift = curvature * (resid_aim - X @ move)
            room_steps = np.array([-shift, shift])
            part_steps = aim - ratios * room_steps
            new_parts = parts + _longest_step(parts, part_steps) * part_steps
            new_rooms = rooms + _longest_step(rooms, room_steps) * room_steps
            if predicting:
                reached = (new_parts * new_rooms @ spans).sum() / parts.size
                target = gap * (reached / gap) ** 2 / spans
                aim = (target - part_steps * room_steps) / rooms - parts
        if not np.isfinite(new_parts.sum() + new_rooms.sum()):
            break
        parts, rooms = new_parts, new_rooms
    dual = programme.clip(programme.lower + spans * rooms[1])
    return scale * (parts[0] - parts[1]), dual, (parts / rooms).sum(axis=0)


def _longest_step(values: Floats, steps: Floats) -> float:
    """Return the share of `steps`, at most 1, that leaves all `values` positive."""
    return _TOWARDS_THE_BOUND / max(_TOWARDS_THE_BOUND, -(steps / values).min())
