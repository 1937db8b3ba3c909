"""Watch calls as they happen, on behalf of `forbid`."""

import inspect
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

# Parts of qrlib that answer no question, so that no ban applies to them.
_NEUTRAL = ("qrlib.datasets", "qrlib.grading", "qrlib.teaching")

in_force: list["Ban"] = []
"""The bans of the `forbid` blocks that are open."""


@dataclass(eq=False)
class Ban:
    """What may not be called. It goes by names, so it holds in any process."""

    modules: tuple[str, ...]
    functions: frozenset[tuple[str, str]]
    offence: str = ""

    @classmethod
    def on(cls, shortcuts: Iterable[Any]) -> "Ban":
        """Return the ban on some functions, and on modules given by name."""
        modules, functions = [], set()
        for shortcut in shortcuts:
            if isinstance(shortcut, str):
                modules.append(shortcut)
            elif hasattr(type(shortcut), "_answer_name"):  # See `worker.remote`.
                functions.add(("__main__", type(shortcut)._answer_name))
            else:
                inner = inspect.unwrap(shortcut)
                module = inner.__globals__["__name__"]
                functions.add((module, inner.__code__.co_qualname))
        return cls(tuple(modules), frozenset(functions))

    def covers(self, frame: FrameType) -> bool:
        """Return whether a frame runs a banned function."""
        function = frame.f_globals.get("__name__"), frame.f_code.co_qualname
        return function in self.functions or _belongs(frame, self.modules)


@contextmanager
def watching(
    bans: list[Ban], block: FrameType, notebook: dict[str, Any]
) -> Iterator[None]:
    """Note in each ban the first banned call that `block` or the notebook makes."""
    if not bans:
        yield
        return

    def watch(frame: FrameType, event: str, _: object) -> None:
        for ban in in_force if event == "call" else ():
            if ban.offence or not ban.covers(frame) or _excused(frame, block, notebook):
                continue
            name, module = frame.f_code.co_qualname, frame.f_globals["__name__"]
            origin = "" if module == "__main__" else f" from {module.partition('.')[0]}"
            ban.offence = f"Your answer calls {name}{origin}. Write this step yourself."

    previous = sys.getprofile(), threading.getprofile()
    in_force.extend(bans)
    threading.setprofile(watch)
    sys.setprofile(watch)
    try:
        yield
    finally:
        if sys.getprofile() is not watch:
            bans[0].offence = "Your answer must leave the profiler alone."
        sys.setprofile(previous[0])
        threading.setprofile(previous[1])
        del in_force[-len(bans) :]


def _belongs(frame: FrameType, modules: tuple[str, ...]) -> bool:
    name = f"{frame.f_globals.get('__name__')}."
    return any(name.startswith(f"{module}.") for module in modules)


def _excused(frame: FrameType, block: FrameType, notebook: dict[str, Any]) -> bool:
    """Return whether a banned call is none of the student's doing."""
    if _belongs(frame, _NEUTRAL) or frame.f_code.co_name in ("<module>", "__getattr__"):
        return True
    caller = frame.f_back
    while caller and caller is not block and caller.f_globals is not notebook:
        if _belongs(caller, ("qrlib", "importlib")):
            return True
        caller = caller.f_back
    return False
