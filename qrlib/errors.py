"""The errors and warnings that qrlib raises, and lists for their messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """The input cannot be used; the message names the cause and a likely cure."""


class CollinearError(InputError):
    """Some columns of a design are combinations of the columns before them.

    Attributes
    ----------
    columns : tuple of int
        Positions of the redundant columns.
    """

    def __init__(self, message: str, columns: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.columns = columns


class SolverError(RuntimeError):
    """The solver could not prove a fit optimal, so it returned none."""


class QrlibWarning(UserWarning):
    """The result stands, but there is something that you should know about it."""


def shorten(names: Sequence[str], most: int = 6) -> str:
    """Return the first few `names`, and a count of the rest.

    Examples
    --------
    >>> shorten(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def listing(values: Iterable[object], most: int = 5) -> str:
    """Return the first few values in quotes, and a count of the rest.

    Examples
    --------
    >>> listing("abcd", 2)
    "'a', 'b' and 2 more"
    """
    return shorten([repr(value) for value in values], most)


def nearest(name: object, names: Sequence[str]) -> str:
    """Return a sentence that suggests the closest of `names`, if any is close.

    Examples
    --------
    >>> nearest("nboot", ["seed", "n_boot"])
    " Did you mean 'n_boot'?"
    """
    close = get_close_matches(str(name), names, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
