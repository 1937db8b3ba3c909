"""Open a stored fit."""

from collections.abc import Mapping
from os import PathLike

from qrlib import storage
from qrlib.conformal import ConformalInterval
from qrlib.errors import InputError
from qrlib.models.fit import QuantileFit


def load(
    path: str | PathLike[str], functions: Mapping[str, object] | None = None
) -> QuantileFit | ConformalInterval:
    """Return the fit or the conformal interval that ``save`` stored.

    It predicts the same numbers, gives ``cdf`` and ``density``, draws its curves and
    prints the summary that it was saved with. Whatever needs the rows of the data,
    such as ``resid``, raises an `InputError`. Loading runs no code from the file.

    Parameters
    ----------
    path : str or Path
        The file.
    functions : dict, optional
        Each function of yours that the formula calls, under the name that it has
        there, as in ``{"hinge": hinge}``.

    Returns
    -------
    QuantileFit or ConformalInterval
        Of the same class as what was saved.

    Raises
    ------
    InputError
        If the file is damaged, is no stored fit, comes from a newer release, or
        needs a function that was not given.

    Examples
    --------
    >>> import qrlib as qr
    >>> def hinge(x):
    ...     return (x - 60).clip(0)
    >>> qr.rq("rent ~ hinge(area)", qr.load_dataset("munich_rent")).save("rent.qr")
    >>> qr.load("rent.qr", functions={"hinge": hinge}).params.round(1).tolist()
    [365.5, 5.6]
    """
    if not isinstance(functions, Mapping | None):
        raise InputError("functions must be a dict, such as {'hinge': hinge}.")
    result = storage.load(path, functions or {})
    if not isinstance(result, QuantileFit | ConformalInterval):
        raise InputError(f"{str(path)!r} holds no fit.")
    return result
