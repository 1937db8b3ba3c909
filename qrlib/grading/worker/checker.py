"""The process that runs the master's checks, and so decides every verdict.

It imports the master's modules once, and forks a fresh copy for each notebook.
"""

import ast
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from IPython.core.interactiveshell import InteractiveShell

from qrlib.grading.plan import Step
from qrlib.grading.worker import arguments, data
from qrlib.grading.worker.channel import Channel
from qrlib.grading.worker.remote import Link
from qrlib.grading.worker.shell import describe, output, run_imports

_UNSET = object()


def serve(channel: Channel, shell: InteractiveShell, imports: list[str]) -> None:
    """Check one notebook after another, for as long as none leaves a trace."""
    data.hide_private_labels()
    run_imports(imports, shell.user_ns)
    # Nobody would see what the checker displays, and figures are slow to draw.
    mock.patch.object(shell.display_formatter, "format", _nothing).start()
    if sys.platform != "linux":  # Windows cannot fork, and macOS not safely.
        _Session(channel, shell).serve()
        return
    shared_folders = (os.getcwd(), "/tmp")
    while True:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            files = list(map(os.listdir, shared_folders))
            modules = Path(folder, ".modules")
            if (child := os.fork()) == 0:
                try:
                    tempfile.tempdir, known = folder, set(sys.modules)
                    _Session(channel, shell).serve()
                    modules.write_text(
                        " ".join(m for m in sys.modules if m not in known)
                    )
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            if not modules.exists() or files != list(map(os.listdir, shared_folders)):
                return
            for name in modules.read_text().split():  # Later copies start with these.
                with suppress(Exception):
                    import_module(name)


def _nothing(*_: Any, **__: Any) -> tuple[dict, dict]:
    return {}, {}


class _Session:
    """The checks of one notebook."""

    def __init__(self, channel: Channel, shell: InteractiveShell) -> None:
        self.channel = channel
        self.shell = shell
        self.names = shell.user_ns
        self.link = Link(channel, self._share)
        self.shared: dict[str, Any] = {}
        self.fetched: set[str] = set()

    def serve(self) -> None:
        self.channel.send({})
        while request := self.channel.receive():
            output.begin()
            value = error = None
            self.link.changed = self.link.asked_methods = False
            try:
                value = self._run(Step(**request["step"]), **request["habits"])
            except BaseException as raised:
                error = vars(raised).get("description") or describe(raised)
            habits = {
                "changes_arguments": self.link.changed,
                "returns_objects": self.link.asked_methods,
            }
            self.channel.send({"error": error, "value": value, "habits": habits})

    def _run(
        self, step: Step, changes_arguments: bool, returns_objects: bool
    ) -> float | None:
        """Run a step. An answer may do what the master's answer does, and no more.

        Unless that changes its arguments, an answer that does must pass twice: with
        the changes ignored, so that it cannot rewrite what it is compared with, and
        with them, so that a check can object to them.
        """
        link = self.link
        link.may_ask_methods, link.keeps_changes = returns_objects, changes_arguments
        value = self._execute(step)
        if changes_arguments or not link.changed or not step.is_check:
            return value
        link.keeps_changes, link.undo = True, []
        try:
            again = self._execute(step)
        finally:
            for part, state in reversed(link.undo):
                arguments.set_state(part, state)
        return min((v for v in (value, again) if v is not None), default=None)

    def _execute(self, step: Step) -> float | None:
        """As in nbgrader, a number on a check's last line is the points earned."""
        self.fetched |= {name for name in step.unknown if name not in self.names}
        wanted = [*step.theirs, *sorted(self.fetched.intersection(step.unknown))]
        found = self.link.fetch(wanted)
        for name in wanted:
            arguments.set_global(name, *([found[name]] if name in found else []))
        if not step.is_check:
            self.shared = {}
            self.shell.run_cell(step.source).raise_error()
            return None

        tree = ast.parse(self.shell.transform_cell(step.source))
        last: ast.expr = ast.Constant(None, lineno=1, col_offset=0)
        if tree.body and isinstance(tree.body[-1], ast.Expr):
            last = tree.body[-1].value
            del tree.body[-1]
        with self._sharing(step.shared):
            exec(compile(tree, "<check>", "exec"), self.names)
            value = eval(compile(ast.Expression(last), "<check>", "eval"), self.names)
        is_points = isinstance(value, Real) and not isinstance(value, bool)
        return float(value) if is_points else None

    @contextmanager
    def _sharing(self, names: list[str]) -> Iterator[None]:
        """Have the student's process follow a check's seeds and changes to `names`."""
        self.shared = {name: self.names.get(name, _UNSET) for name in names}
        with ExitStack() as stack:
            stack.callback(self._share)
            for module in (random, np.random):
                both = self._seed_both(module.__name__, module.seed)
                stack.enter_context(mock.patch.object(module, "seed", both))
            yield

    def _seed_both(self, module: str, seed: Callable[..., None]) -> Callable[..., None]:
        def both(*given: Any, **named: Any) -> None:
            seed(*given, **named)
            self.link.perform(arguments.seed, module, *given, **named)

        return both

    def _share(self) -> None:
        for name, known in self.shared.items():
            if (value := self.names.get(name, _UNSET)) is not known:
                self.shared[name] = value
                values = [] if value is _UNSET else [value]
                self.link.perform(arguments.set_global, name, *values)
