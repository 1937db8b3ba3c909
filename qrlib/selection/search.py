"""Walk down from the largest penalty until the best one has been passed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_TIE = 1e-9  # scores this close, relative to their size, count as equal


class Trial(NamedTuple):
    """A penalty, with the degrees of freedom and the score of its fit.

    Attributes
    ----------
    hope : float
        The lowest score that a smaller penalty might still reach, if that is known.
    """

    lam: float
    edf: float
    score: float
    hope: float = np.inf


def search(
    attempt: Callable[[float], Trial],
    largest: float,
    ratio: float,
    is_enough: Callable[[Sequence[Trial]], bool],
    smallest: float,
) -> list[Trial]:
    """Return the trials of penalties that fall from `largest` by a constant `ratio`.

    The walk ends once `is_enough` says so and no hope of a better score is left, or
    at the first infinite score, or below `smallest`, where the fit stops changing.

    Examples
    --------
    >>> def attempt(lam):
    ...     return Trial(lam, 1 / lam, abs(lam - 2))
    >>> def has_risen(trials):
    ...     return trials[-1] != best(trials)
    >>> [trial.lam for trial in search(attempt, 8.0, 0.5, has_risen, 0.01)]
    [8.0, 4.0, 2.0, 1.0]
    """
    trials = [attempt(largest)]
    while (lam := largest * ratio ** len(trials)) >= smallest:
        last = trials[-1]
        if last.score == np.inf:
            break
        if is_enough(trials) and not last.hope < best(trials).score:
            break
        trials.append(attempt(lam))
    return trials


def best(trials: Sequence[Trial]) -> Trial:
    """Return the trial of least score; of several, that of the largest penalty."""
    least = min(trial.score for trial in trials)
    slack = _TIE * abs(least) if np.isfinite(least) else 0.0
    return next(trial for trial in trials if trial.score <= least + slack)
