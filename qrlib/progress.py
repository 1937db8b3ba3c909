"""A progress bar that shows only on long work, and only to someone who is waiting."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BEFORE_BAR = 2.0


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the number of steps just done.

    The bar appears after two seconds, and clears itself at the end.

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
    if not _is_watched():
        yield lambda steps: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=label, delay=_SECONDS_BEFORE_BAR, leave=False) as bar:
        yield bar.update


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
