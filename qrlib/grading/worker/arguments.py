"""What a check hands to an answer, and what the answer changes in it.

Arguments are pickled, which is safe in this direction: the checker writes the pickle
and the student's process loads it. A function that the check defines stays behind,
since it may know the expected result, and the answer calls it through a handle.
"""

import io
import os
import pickle
import sys
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from importlib import import_module
from pathlib import Path
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

_CHANGEABLE = (np.ndarray, pd.DataFrame, pd.Series, list, dict, set, Path)


def dump(value: Any, handle: Callable[[Any], Any]) -> str:
    """Pickle a value. Where `handle` returns something, that goes in its place."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            return handle(part)

        def reducer_override(self, part: Any) -> Any:
            is_module = type(part) is ModuleType
            return (import_module, (part.__name__,)) if is_module else NotImplemented

    content = io.BytesIO()
    Pickler(content, protocol=5).dump(value)
    return b64encode(content.getvalue()).decode()


def load(text: str, handle: Callable[[Any], Any]) -> Any:
    """Undo `dump`. Only the student's process may call this."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            return handle(key)

    return Unpickler(io.BytesIO(b64decode(text))).load()


def stays_behind(value: Any, is_argument: bool) -> bool:
    """Return whether a value is a callable of the check's own making."""
    kind = type(value)
    if kind is FunctionType:
        return value.__module__ == "__main__" or "<" in value.__qualname__
    if not callable(value) or issubclass(kind, type):
        return False
    if kind.__module__ in ("__main__", "unittest.mock"):
        return True
    if not is_argument:  # It is a part of a fit, say, and is copied with that.
        return False
    if kind is BuiltinMethodType:
        return not isinstance(value.__self__, ModuleType | None)
    return kind in (MethodType, partial)


def parts_of(value: Any) -> Iterator[Any]:
    """Yield a value, and all that lies in its lists, tuples and dictionaries."""
    yield value
    if type(value) in (list, tuple, dict):
        for part in value.values() if type(value) is dict else value:
            yield from parts_of(part)


def changeable(arguments: list[Any]) -> list[Any]:
    """Return the parts that an answer could change, in one order on both sides."""
    return [
        part
        for argument in arguments
        for part in parts_of(argument)
        if issubclass(type(part), _CHANGEABLE) or _is_generator(part)
    ]


def state_of(part: Any) -> Any:
    """Return a copy of what an answer could change in a part."""
    if isinstance(part, Path):
        return part.read_bytes() if os.path.isfile(part) else None
    return part.bit_generator.state if _is_generator(part) else copy(part)


def set_state(part: Any, state: Any) -> None:
    """Change a part in place, to match what `state_of` returned for its twin."""
    if isinstance(part, Path):
        part.unlink(missing_ok=True)
        if state is not None:
            part.write_bytes(state)
    elif _is_generator(part):
        part.bit_generator.state = state
    elif isinstance(part, np.ndarray):
        part[...] = state
    elif isinstance(part, pd.DataFrame | pd.Series):
        type(part).__init__(part, state)
    else:
        part.clear()
        (part.extend if isinstance(part, list) else part.update)(state)


def files_in(arguments: list[Any]) -> dict[str, bytes | None]:
    """Return the files that arguments name; None for a `Path` still to be written."""
    files = {}
    for part in parts_of(arguments):
        is_path = issubclass(type(part), Path)
        if is_path or (type(part) is str and os.path.isfile(part)):
            files[str(part)] = state_of(Path(part))
    return files


def place_files(files: dict[str, bytes | None]) -> dict[str, str]:
    """Write the files that `files_in` found, and return where any had to go instead."""
    moved = {}
    for name, content in files.items():
        path = Path(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if state_of(path) != content:
                set_state(path, content)
        except OSError:  # The folder is the checker's, and closed to this user.
            moved[name] = os.path.join(tempfile.mkdtemp(), path.name)
            set_state(Path(moved[name]), content)
    return moved


def with_paths(value: Any, moved: dict[str, str]) -> Any:
    """Return arguments with the new place of each file that was moved."""
    if type(value) in (list, tuple):
        return type(value)(with_paths(part, moved) for part in value)
    if type(value) is dict:
        return {key: with_paths(part, moved) for key, part in value.items()}
    is_moved = isinstance(value, Path | str) and str(value) in moved
    return type(value)(moved[str(value)]) if is_moved else value


def set_global(name: str, *value: Any) -> None:
    """Set a name in the notebook or, with no value, delete it."""
    notebook = vars(sys.modules["__main__"])
    notebook.pop(name, None)
    notebook.update((name, one) for one in value)


def get_globals(names: list[str]) -> dict[str, Any]:
    """Return those of `names` that the notebook has."""
    notebook = vars(sys.modules["__main__"])
    return {name: notebook[name] for name in names if name in notebook}


def seed(module: str, *arguments: Any, **options: Any) -> None:
    """Seed the global generator of ``random`` or of ``numpy.random``."""
    import_module(module).seed(*arguments, **options)


def _is_generator(part: Any) -> bool:
    # The state of NumPy's other generators holds an index, which it does not check.
    is_generator = type(part) is np.random.Generator
    return is_generator and type(part.bit_generator) is np.random.PCG64
