"""The checker's stand-ins for the student's functions, fits, figures and errors.

A stand-in can be called, read, indexed and looped over, and each such step is a request
to the student's process. It has no comparisons and no arithmetic: those would hand the
expected value, and the verdict, to the student.
"""

import builtins
import operator
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from qrlib.grading import bans
from qrlib.grading.worker import arguments, data
from qrlib.grading.worker.channel import RELAY, Channel

Lineage = Iterable[tuple[str, str]]
"""The module and name of a class and of each of its bases."""


class Link:
    """The checker's end of the conversation with one student's process.

    Attributes
    ----------
    keeps_changes : bool
        Whether what an answer changes in its arguments changes here too.
    may_ask_methods : bool
        Whether arguments may go to a function or method that an answer returned.
    changed, asked_methods : bool
        Whether each of these has come up.
    undo : list of tuple
        Each changed argument, with its earlier state.
    """

    def __init__(self, channel: Channel, before_call: Callable[[], None]) -> None:
        self.channel = channel
        self.before_call = before_call
        self.callbacks: dict[int, Callable[..., Any]] = {}
        self.stand_ins: dict[int, Remote] = {}
        self.keeps_changes = self.may_ask_methods = True
        self.changed = self.asked_methods = False
        self.undo: list[tuple[Any, Any]] = []

    def fetch(self, names: list[str]) -> dict[str, Any]:
        """Return those of the student's globals that exist."""
        found = dict(self.perform(arguments.get_globals, names)) if names else {}
        for name, value in found.items():
            if issubclass(type(value), Remote) and callable(value):
                kind = type(value)
                found[name] = type(kind.__name__, (kind,), {"_is_global": True})()
        return found

    def perform(self, function: Any, /, *given: Any, **named: Any) -> Any:
        """Have the student's process call a function, and return what it gives."""
        values = [*given, *named.values()]
        parts, in_force = arguments.changeable(values), list(bans.in_force)
        is_answer = issubclass(type(function), Remote)
        files = arguments.files_in(values) if is_answer else {}
        setting = {"files": files, "bans": in_force, "errstate": np.geterr()}
        request = self._dump((function, list(given), named, setting), values)
        reply = self._exchange({"perform": request})
        while "callback" in reply:
            reply = self._exchange({"result": self._call_back(reply)})

        for ban, offence in zip(in_force, reply.get("offences", []), strict=False):
            ban.offence = ban.offence or str(offence)
        for place, state in reply.get("changed", []):
            self.changed = True
            if self.keeps_changes:
                self.undo.append((parts[place], arguments.state_of(parts[place])))
                arguments.set_state(parts[place], self._decode(state))
        sys.stdout.write(reply.get("printed", ""))
        for lineage, message in self._decode(reply.get("warnings", ["list"])):
            warnings.warn(_error(lineage, message, Warning), stacklevel=3)
        if "error" not in reply:
            return self._decode(reply["value"])
        lineage, message, description = self._decode(reply["error"])
        error = _error(lineage, message, Exception)
        if isinstance(error, StopIteration) and function is not next:
            error = RuntimeError(message)  # It would end one of the check's loops.
        error.description = str(description)
        raise error

    def _exchange(self, request: dict[str, Any]) -> Any:
        self.channel.send(request, RELAY)
        return self.channel.receive()

    def _call_back(self, request: dict[str, Any]) -> str:
        function = self.callbacks[request["callback"]]
        given, named = self._decode(request["arguments"])
        try:
            value = function(*given, **named)
            return self._dump((value, None), [value])
        except Exception as error:
            # The error itself may hold the check's objects, so a plain one goes.
            for kind in type(error).__mro__:
                with suppress(TypeError):
                    if kind is vars(builtins).get(kind.__name__):
                        return self._dump((None, kind(str(error))), [])
            raise

    def _dump(self, value: Any, outermost: list[Any]) -> str:
        outer = {id(part) for part in arguments.parts_of(outermost)}

        def handle(part: Any) -> tuple[str, int] | None:
            if issubclass(type(part), Remote):
                return "answer", type(part)._number
            if arguments.stays_behind(part, id(part) in outer):
                self.callbacks[id(part)] = part
                return "check", id(part)
            return None

        return arguments.dump(value, handle)

    def _decode(self, node: Any) -> Any:
        return data.decode(node, self._stand_in)

    def _stand_in(
        self, number: int, lineage: Lineage, abilities: list[str], name: str
    ) -> "Remote":
        """Make a class for one object, so that its type has the right name."""
        if number not in self.stand_ins:
            bases = [(str(module), str(base)) for module, base in lineage]
            members = {f"__{a}__": _ABILITIES[a] for a in abilities}
            members |= {"_link": self, "_number": int(number), "_lineage": bases}
            members |= {"_answer_name": str(name)}
            self.stand_ins[number] = type(bases[0][1], (Remote,), members)()
        return self.stand_ins[number]


class Remote:
    """An object in the student's process."""

    _link: Link
    _number: int
    _lineage: Lineage
    _answer_name: str
    _is_global = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class that `isinstance` goes by."""
        kind = _known_class(self._lineage, object)
        return type(self) if issubclass(kind, data.COPIED) or kind is type else kind

    def __getattr__(self, name: str) -> Any:
        # NumPy and pandas trust private attributes, some of which are addresses.
        if name.startswith("_") and name not in ("__name__", "__doc__"):
            raise AttributeError(f"A check cannot read {name} of an answer's object.")
        return self._link.perform(getattr, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._link.perform(setattr, self, name, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = self._link.perform(np.asarray, self)
        if not issubclass(type(array), np.ndarray):
            raise TypeError(f"A {type(self).__name__} is not an array of numbers.")
        return np.asarray(array, dtype)

    def __instancecheck__(self, value: Any) -> bool:
        is_theirs = issubclass(type(value), Remote)
        return is_theirs and bool(self._link.perform(isinstance, value, self))

    def __repr__(self) -> str:
        return self._link.perform(repr, self)

    def __str__(self) -> str:
        return self._link.perform(str, self)


def _call(self: Remote, /, *given: Any, **named: Any) -> Any:
    link = self._link
    if (given or named) and not self._is_global:
        # In `got.equals(want)`, an object posing as a table would be told the result.
        link.asked_methods = True
        if not link.may_ask_methods:
            raise AssertionError(
                "Return plain values here: numbers, text, lists, arrays or tables."
            )
    link.before_call()
    return link.perform(self, *given, **named)


def _passed_on(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *given: self._link.perform(function, self, *given)


_ABILITIES: dict[str, Any] = {
    "call": _call,
    "getitem": _passed_on(operator.getitem),
    "index": _passed_on(operator.index),
    **{f.__name__: _passed_on(f) for f in (iter, next, len, float, bool)},
}


def _known_class(lineage: Lineage, base: type) -> Any:
    """Return the nearest class that the checker has loaded. Nothing is imported."""
    for module, name in lineage:
        kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if isinstance(kind, type) and issubclass(kind, base):
            return kind
    return base


def _error(lineage: Lineage, message: str, base: type) -> Any:
    """Return an error of the same kind as the student's, with only its message."""
    members = {"__init__": Exception.__init__, "__str__": Exception.__str__}
    kind = _known_class(lineage, base)
    name = str(next(iter(lineage))[1])
    with suppress(TypeError):  # A group of errors, say, needs more than a message.
        return type(name, (kind,), members)(str(message))
    return type(name, (base,), members)(str(message))
