"""The student's process: it runs their cells, and calls what the checker asks for.

Nothing here is trusted. A student can rewrite all of it, and gains only the freedom
to return other values, which the checker then judges.
"""

import io
import json
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np
from IPython.core.interactiveshell import InteractiveShell

from qrlib.grading.bans import watching
from qrlib.grading.names import names_in
from qrlib.grading.worker import arguments, data
from qrlib.grading.worker.channel import Channel
from qrlib.grading.worker.shell import describe, output

_ABILITIES = ("call", "iter", "next", "len", "getitem", "float", "index", "bool")
_MAX_PRINTED = 100_000  # Characters that a check can capture from one call.
_MAX_WARNINGS = 100


def serve(channel: Channel, shell: InteractiveShell, imports: list[str]) -> None:
    """Answer requests until the input ends."""
    channel.keep_from_children()
    cells, calls = _Cells(shell), _Calls(channel, shell.user_ns)
    channel.send({})
    while True:
        request = channel.receive()
        output.begin()
        if "perform" in request:
            calls.perform(request["perform"])
            continue
        error = None
        try:
            cells.run(request["source"], request["is_check"])
        except BaseException as raised:  # Even `sys.exit()` only fails its own cell.
            error = describe(raised)
        channel.send({"error": error, "text": output.text, "images": output.images})


class _Cells:
    """Runs cells as Jupyter would, but a visible check only for the names it sets."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.wanted: set[str] = set()
        self.skipped: dict[str, set[str]] = {}

    def run(self, source: str, is_check: bool) -> None:
        names = names_in(source)
        own = names.bound | names.imported
        if is_check:
            self.skipped[source] = own
        else:
            self.wanted |= names.read - own
        for check, sets in list(self.skipped.items()):
            if sets & self.wanted - self.shell.user_ns.keys():
                del self.skipped[check]
                self.shell.run_cell(check)
                output.begin()
        if not is_check:
            self.shell.run_cell(source, store_history=True).raise_error()


class _Calls:
    """Serves the checker, and keeps the objects that it holds handles to."""

    def __init__(self, channel: Channel, notebook: dict[str, Any]) -> None:
        self.channel = channel
        self.notebook = notebook
        self.objects: dict[int, Any] = {}
        self.callbacks: dict[int, Callable[..., Any]] = {}
        self.turn = threading.RLock()  # An answer's threads share one pipe.

    def perform(self, request: str) -> None:
        """Make one call, and send back all that the check could have seen of it."""
        reply: dict[str, Any] = {}
        try:
            try:
                value = self._call(reply, *arguments.load(request, self._resolve))
                self.channel.send(reply | {"value": self._encode(value)})
            except BaseException as error:
                self.channel.send(reply | {"error": self._encode(_parts(error))})
        except ValueError as error:  # The changed arguments are too large.
            self.channel.send({"error": self._encode(_parts(error))})

    def _call(
        self,
        reply: dict[str, Any],
        function: Callable[..., Any],
        given: list[Any],
        named: dict[str, Any],
        setting: dict[str, Any],
    ) -> Any:
        if moved := arguments.place_files(setting["files"]):
            given, named = arguments.with_paths((given, named), moved)
        parts = arguments.changeable([*given, *named.values()])
        before = list(map(self._state, parts))
        printed = io.StringIO()
        with (
            redirect_stdout(printed),
            warnings.catch_warnings(record=True, action="always") as raised,
            np.errstate(**setting["errstate"]),
        ):
            try:
                with watching(setting["bans"], sys._getframe(), self.notebook):
                    return function(*given, **named)
            finally:
                after = map(self._state, parts)
                reply["changed"] = [
                    [place, json.loads(state)]
                    for place, state in enumerate(after)
                    if state != before[place]
                ]
                reply["offences"] = [ban.offence for ban in setting["bans"]]
                reply["printed"] = printed.getvalue()[:_MAX_PRINTED]
                reply["warnings"] = self._encode(
                    [(_lineage(w.category), str(w.message)) for w in raised][
                        :_MAX_WARNINGS
                    ]
                )

    def _state(self, part: Any) -> str:
        return json.dumps(self._encode(arguments.state_of(part)))

    def _encode(self, value: Any) -> Any:
        return data.encode(value, self._handle)

    def _handle(self, value: Any) -> list[Any]:
        self.objects[id(value)] = value
        kind = type(value)
        abilities = [
            a for a in _ABILITIES if any(f"__{a}__" in vars(k) for k in kind.__mro__)
        ]
        name = ""
        with suppress(Exception):
            name = str(value.__qualname__) if callable(value) else ""
        return [id(value), _lineage(kind), abilities, name]

    def _resolve(self, key: tuple[str, int]) -> Any:
        side, number = key
        if side == "answer":
            return self.objects[number]

        def callback(*given: Any, **named: Any) -> Any:
            with self.turn:
                values = self._encode((given, named))
                self.channel.send({"callback": number, "arguments": values})
                while "perform" in (reply := self.channel.receive()):
                    self.perform(reply["perform"])
                value, error = arguments.load(reply["result"], self._resolve)
            if error:
                raise error
            return value

        return self.callbacks.setdefault(number, callback)


def _lineage(kind: type) -> list[tuple[str, str]]:
    return [(str(base.__module__), base.__name__) for base in kind.__mro__]


def _parts(error: BaseException) -> tuple[Any, ...]:
    return _lineage(type(error)), str(error)[:_MAX_PRINTED], describe(error)
