"""What the formula of a stored fit may do: arithmetic on columns, and nothing else.

A formula is Python, and a file may come from anyone. So a stored formula can reach only
the functions and methods listed here, none of which touches a file or runs other code.
"""

import ast
import builtins
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from qrlib.design.functions import FUNCTIONS
from qrlib.storage import Storable

_FUNCTIONS = {
    "": (builtins, "bool dict float int len list max min range round str tuple"),
    "np.": (
        np,
        "arange array asarray clip column_stack digitize float32 float64 int32 int64 "
        "interp isin linspace nan_to_num round searchsorted select sinc where",
    ),
    "pd.": (pd, "Categorical Timedelta Timestamp cut to_datetime to_numeric"),
    "math.": (math, "ceil cos exp floor log log10 log1p log2 sin sqrt"),
    "contr.": (FUNCTIONS["contr"], "SAS custom diff helmert poly sum treatment"),
}
# Not apply, agg or transform: they call any method whose name they are given as text.
_METHODS = """
    abs add astype between clip div eq fillna ge gt isin isna le lt map mask mod mul ne
    notna pow replace round sub to_numpy values where
    cat codes
    dt date day day_name day_of_week day_of_year dayofweek dayofyear days hour minute
    month month_name quarter total_seconds weekday year
    str contains endswith get len lower slice split startswith strip title upper
"""
METHODS = frozenset(_METHODS.split())
SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Attribute, ast.Call),
    *(ast.keyword, ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.Set, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


class Trusted(Storable, stored_as="function"):
    """A function of the list, held by name so that it can be stored or pickled."""

    _stored = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def _restore(cls, state: Mapping[str, Any]) -> Self:
        function = super()._restore(state)
        function.get()  # raises if it is not on the list
        return function

    def get(self) -> Any:
        """Return the function."""
        return _by_name()[self.name]


def by_name(value: Any) -> Any:
    """Return `value` as a `Trusted` if it is on the list, and otherwise as it is.

    Examples
    --------
    >>> by_name(np.arcsinh).name
    'np.arcsinh'
    >>> by_name(np.load) is np.load
    True
    """
    name = _by_identity().get(id(value))
    return value if name is None else Trusted(name)


def _listed() -> Iterator[tuple[str, Any]]:
    yield from ((name, f) for name, f in FUNCTIONS.items() if callable(f))
    yield "builtin abs", abs
    for prefix, (module, names) in _FUNCTIONS.items():
        yield from ((prefix + name, getattr(module, name)) for name in names.split())
    for prefix, module in ("np.", np), ("special.", special):
        for name, function in vars(module).items():
            if isinstance(function, np.ufunc) and not name.startswith("_"):
                yield prefix + name, function


@cache
def _by_name() -> dict[str, Any]:
    return dict(_listed())


@cache
def _by_identity() -> dict[int, str]:
    return {id(function): name for name, function in reversed(_by_name().items())}
