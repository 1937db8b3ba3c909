"""Values on their way from the student's process to the checker.

A value travels as JSON: itself, or a list of a tag and parts. The tag picks one of the
builders below, so a message can name no function, class or module of its own, and
nothing is unpickled. Whatever has no tag stays where it is, and travels as a handle.
"""

import datetime as dt
import re
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

# Types of array whose bytes hold no pointer, and are valid whatever they are.
_NUMERIC = re.compile(r"[<>|][biufcmM]\d+(\[\w+\])?")
_TEXT = re.compile(r"[<>|][US]\d+|\|O")
_EXTENSION = re.compile(
    r"(U?Int|Float)\d+|boolean|str|string|period\[[\w-]+\]|interval\[\w+, \w+\]"
    r"|datetime64\[\w+, [A-Z][\w/+-]*\]"
)
_CONSTANTS = {"NA": pd.NA, "NaT": pd.NaT, "...": ...}

COPIED = (
    *(int, float, complex, str, bytes, list, tuple, set, frozenset, range, PurePath),
    *(np.ndarray, np.generic, pd.DataFrame, pd.Series, pd.Index, pd.Categorical),
)
"""Types that always arrive as a plain copy, so that no handle can pass for one."""


def encode(value: Any, handle: Callable[[Any], list[Any]]) -> Any:
    """Return a value as JSON. `handle` gives the parts of what cannot be copied.

    Examples
    --------
    >>> decode(encode({"a": np.arange(2)}, list), list)
    {'a': array([0, 1])}
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, bytes) and not isinstance(value, np.generic):
        return ["bytes", b64encode(value).decode()]
    split = _split_numpy(value) or _split_pandas(value) or _split_plain(value)
    tag, *parts = split or ("handle", *handle(value))
    return [tag, *(encode(part, handle) for part in parts)]


def decode(node: Any, handle: Callable[..., Any]) -> Any:
    """Return the value in some JSON. `handle` makes the stand-in for a handle."""
    if node is None or type(node) in (bool, int, float, str):
        return node
    tag, *parts = node
    build = handle if tag == "handle" else _BUILDERS[tag]
    return build(*[decode(part, handle) for part in parts])


def hide_private_labels() -> None:
    """Stop pandas in this process from offering a label such as ``_x`` as an attribute.

    NumPy would take a value labelled ``__array_interface__`` for an address to read.
    """
    look_up = pd.Series.__getattr__

    def public_only(table: Any, name: str) -> Any:
        return (object.__getattribute__ if name.startswith("_") else look_up)(
            table, name
        )

    pd.Series.__getattr__ = pd.DataFrame.__getattr__ = public_only


def _split_numpy(value: Any) -> tuple[Any, ...] | None:
    match value:
        case np.ma.MaskedArray():
            return "masked", np.asarray(value), np.ma.getmaskarray(value)
        case np.ndarray() if _NUMERIC.fullmatch(value.dtype.str):
            return "numbers", value.dtype.str, value.shape, np.asarray(value).tobytes()
        case np.ndarray() if value.dtype.kind in "USOT":
            kind = "|O" if value.dtype.kind == "T" else value.dtype.str
            return "items", kind, value.shape, np.asarray(value).ravel().tolist()
        case np.generic() if value.dtype.kind != "V":
            return "scalar", np.asarray(value)
        case np.dtype() if _NUMERIC.fullmatch(value.str) or _TEXT.fullmatch(value.str):
            return "dtype", value.str
    return None


def _split_pandas(value: Any) -> tuple[Any, ...] | None:
    match value:
        case pd.DataFrame():
            columns = [_values(column) for _, column in value.items()]
            return "frame", columns, value.index, value.columns
        case pd.Series():
            return "series", _values(value), value.index, value.name
        case pd.MultiIndex():
            levels = [value.get_level_values(k) for k in range(value.nlevels)]
            return "levels", levels
        case pd.RangeIndex():
            return "index", range(value.start, value.stop, value.step), value.name
        case pd.DatetimeIndex():
            return "dates", _values(value), value.name, value.freqstr
        case pd.Index():
            return "index", _values(value), value.name
        case pd.Categorical():
            return "categories", value.codes, value.categories, bool(value.ordered)
        case pd.api.extensions.ExtensionArray():
            return "extension", list(value), str(value.dtype)
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
        case pd.Period():
            return "period", value.ordinal, value.freqstr
    return next((("constant", n) for n, c in _CONSTANTS.items() if c is value), None)


def _split_plain(value: Any) -> tuple[Any, ...] | None:
    if type(value) in (dict, OrderedDict, defaultdict, Counter):
        return "dict", *value.items()
    match value:
        case tuple() if hasattr(value, "_fields"):
            return "record", tuple(value._fields), tuple(value)
        case dt.datetime():
            return "moment", value.isoformat(), getattr(value.tzinfo, "key", None)
        case dt.date():
            return "date", value.isoformat()
        case dt.timedelta():
            return "duration", pd.Timedelta(value).value
        case complex():
            return "complex", value.real, value.imag
        case Fraction():
            return "fraction", value.numerator, value.denominator
        case Decimal() | PurePath():
            return "decimal" if isinstance(value, Decimal) else "path", str(value)
        case range():
            return "range", value.start, value.stop, value.step
        case int():
            return "plain", int.__index__(value)
        case float():
            return "plain", float.__float__(value)
        case str():
            return "plain", "".join(value)
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind.__name__, *value
    return None


def _values(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _dtype(name: str, *allowed: re.Pattern[str]) -> np.dtype:
    if not any(pattern.fullmatch(name) for pattern in allowed):
        raise ValueError(f"Arrays of type {name!r} do not travel.")
    return np.dtype(name)


def _numbers(kind: str, shape: tuple[int, ...], content: bytes) -> np.ndarray:
    return np.frombuffer(content, _dtype(kind, _NUMERIC)).reshape(shape).copy()


def _items(kind: str, shape: tuple[int, ...], items: list[Any]) -> np.ndarray:
    array = np.fromiter(items, object, len(items))
    return array.astype(_dtype(kind, _TEXT)).reshape(shape)


def _series(values: Any, index: Any = None, name: Any = None) -> pd.Series:
    return pd.Series(values, index, dtype=values.dtype, name=name)


def _frame(columns: list[Any], index: pd.Index, labels: pd.Index) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_series, columns))), range(len(index)))
    return frame.set_axis(index).set_axis(labels, axis=1)


def _index(values: Any, name: Any) -> pd.Index:
    kind = getattr(values, "dtype", None)
    return pd.Index(values, kind, name=name, tupleize_cols=False)


def _extension(values: list[Any], kind: str) -> Any:
    return pd.array(values, kind if _EXTENSION.fullmatch(kind) else None)


def _moment(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text).tz_convert(ZoneInfo(zone)) if zone else pd.Timestamp(text)


class _Record(tuple):
    """A named tuple, whose class could be made only by compiling its field names."""

    _fields: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"The result has no field {name!r}.")
        return self[self._fields.index(name)]


def _record(fields: tuple[str, ...], values: tuple[Any, ...]) -> _Record:
    record = _Record(values)
    record._fields = tuple(map(str, fields))
    return record


_BUILDERS: dict[str, Callable[..., Any]] = {
    "bytes": b64decode,
    "categories": lambda codes, names, ranked: pd.Categorical.from_codes(
        codes, names, ranked
    ),
    "complex": complex,
    "constant": _CONSTANTS.__getitem__,
    "date": dt.date.fromisoformat,
    "dates": lambda values, name, step: pd.DatetimeIndex(values, step, name=name),
    "decimal": Decimal,
    "dict": lambda *pairs: dict(pairs),
    "dtype": lambda name: _dtype(name, _NUMERIC, _TEXT),
    "duration": lambda nanoseconds: pd.Timedelta(nanoseconds),
    "extension": _extension,
    "fraction": Fraction,
    "frame": _frame,
    "frozenset": lambda *items: frozenset(items),
    "index": _index,
    "interval": pd.Interval,
    "items": _items,
    "levels": lambda levels: pd.MultiIndex.from_arrays(levels),
    "list": lambda *items: list(items),
    "masked": lambda values, mask: np.ma.array(values, mask=mask),
    "moment": _moment,
    "numbers": _numbers,
    "path": Path,
    "period": lambda ordinal, step: pd.Period(ordinal=ordinal, freq=step),
    "plain": lambda value: value,
    "range": range,
    "record": _record,
    "scalar": lambda array: np.asarray(array)[()],
    "series": _series,
    "set": lambda *items: set(items),
    "tuple": lambda *items: items,
}
