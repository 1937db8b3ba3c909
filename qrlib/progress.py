"""A progress bar that shows only on long work, and only to someone who is waiting."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

_SECONDS_BEFORE_BAR = 2.0


class _Work:
    """Counts steps, and draws them once the work has proved long."""

    def __init__(self, label: str, total: int | None) -> None:
        self.label, self.total, self.done = label, total, 0
        self.begun = time.time()
        self.bar: tqdm | None = None

    def advance(self, steps: int) -> None:
        self.done += steps
        if self.bar is not None:
            self.bar.update(steps)
        elif time.time() - self.begun >= _SECONDS_BEFORE_BAR:
            self.bar = self._draw()

    def _draw(self) -> "tqdm":
        from tqdm import tqdm

        counted = (
            "{desc}: {n_fmt} done [{elapsed}]" if self.done else "{desc} [{elapsed}]"
        )
        return tqdm(
            desc=self.label,
            total=self.total,
            initial=self.done,
            bar_format=None if self.total else counted,
            miniters=0,  # so that a pulse moves the clock
            leave=False,
            disable=not _is_watched(),
        )


_outermost: ContextVar[_Work | None] = ContextVar("work", default=None)


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the number of steps just done.

    The bar appears after two seconds, and clears itself at the end. Work inside other
    work gets no bar of its own; its steps only keep the outer bar alive.

    Parameters
    ----------
    label : str
        What is being done.
    total : int, optional
        The number of steps, if it is known.

    Examples
    --------
    >>> with progress("Fitting", total=3) as advance:
    ...     for level in (0.1, 0.5, 0.9):
    ...         _ = advance(1)
    """
    if _outermost.get() is not None:
        yield lambda steps: pulse()
        return
    work = _Work(label, total)
    token = _outermost.set(work)
    try:
        yield work.advance
    finally:
        _outermost.reset(token)
        if work.bar is not None:
            work.bar.close()


def pulse() -> None:
    """Say that the work under way is alive, so that its bar can show within a step."""
    if (work := _outermost.get()) is not None:
        work.advance(0)


def _is_watched() -> bool:
    """Say whether a person is waiting, at a terminal or in a live notebook."""
    ipython = sys.modules.get("IPython")
    kernel = getattr(ipython and ipython.get_ipython(), "kernel", None)
    if kernel is None:
        return sys.stderr is not None and sys.stderr.isatty()
    # A kernel is no terminal, so that test would hide the bar from every notebook. With
    # no test, a tool that runs a notebook stores about ten frames of the bar a second
    # as output. Such tools differ from a person only in that they accept no input.
    return bool(kernel.get_parent().get("content", {}).get("allow_stdin"))
