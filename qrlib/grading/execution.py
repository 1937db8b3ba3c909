"""Run a submission's cells in one process and the checks in another, within limits.

This process passes their messages on, unread. See `qrlib.grading.worker`.
"""

import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import psutil

from qrlib.errors import InputError
from qrlib.grading.cells import Cell, Role, printable
from qrlib.grading.plan import Plan
from qrlib.grading.results import Status
from qrlib.grading.worker.channel import MAX_MESSAGE, RELAY, as_line

Launcher = Callable[[], AbstractContextManager[subprocess.Popen]]
"""Starts `qrlib.grading.worker.main`, with pipes to its standard input and output."""

MAX_PROCESSES = 32
MAX_REPLY = 2_000_000  # Bytes in what one cell shows.
MAX_OUTPUT = 10_000_000  # Characters kept for one notebook, figures included.
NOTEBOOK_TIME = 10  # A notebook may take this many times a cell's time limit.
_START_TIME = 120  # Seconds for the master's imports, which are not the student's.
_CHECKER_MEGABYTES = 1024  # What the checker may use beyond the student's limit.
_BROKEN = (OSError, ValueError, KeyError, TypeError, RecursionError)


@dataclass(frozen=True)
class Limits:
    """Seconds for one cell, and megabytes for all of a submission's processes."""

    seconds: float = 60
    megabytes: int = 2048


@dataclass(frozen=True)
class Habits:
    """What an answer does in one check, besides returning plain values."""

    changes_arguments: bool = False
    returns_objects: bool = False


@dataclass(frozen=True)
class Outcome:
    """What one cell did. `fault` is set if the cell spoilt the whole run."""

    error: str | None = None
    value: float | None = None
    text: str = ""
    images: list[str] = field(default_factory=list)
    fault: Status | None = None
    habits: Habits = Habits()


class Executor(AbstractContextManager):
    """Runs notebooks against one plan, from any number of threads."""

    def __init__(self, plan: Plan, launch: Launcher, limits: Limits) -> None:
        self.plan = plan
        self.launch = launch
        self.limits = limits
        self._idle_checkers: list[_Worker] = []

    def __exit__(self, *_: object) -> None:
        while self._idle_checkers:
            self._idle_checkers.pop().close()

    def run(
        self,
        cells: list[Cell],
        visible: Mapping[Cell, str],
        allowed: Mapping[Cell, Habits],
    ) -> dict[int, Outcome]:
        """Return the outcome of each code cell that was reached, by position.

        `visible` has all that the student's process may know of each check. When a
        cell hangs or kills a process, the notebook starts again without that cell, so
        that it costs only what depends on it.
        """
        outcomes: dict[int, Outcome] = {}
        todo = [index for index, cell in enumerate(cells) if cell.is_code]
        time_left = NOTEBOOK_TIME * self.limits.seconds
        while todo and time_left > 0:
            with self._pair() as pair:
                deadline = time.monotonic() + time_left
                room = MAX_OUTPUT
                for index in todo:
                    cell = cells[index]
                    seconds = min(self.limits.seconds, deadline - time.monotonic())
                    source = visible[cell] if cell.role is Role.CHECK else cell.source
                    outcome = pair.run(source, cell.role is Role.CHECK, seconds)
                    if not outcome.fault and cell in self.plan.steps:
                        step = asdict(self.plan.steps[cell])
                        judged = pair.judge(step, allowed.get(cell, Habits()), seconds)
                        if judged.fault or cell.role is Role.CHECK:
                            outcome = judged
                        outcome = replace(outcome, habits=judged.habits)
                    room -= len(outcome.text) + sum(map(len, outcome.images))
                    if room < 0:
                        outcome = replace(outcome, text="[Too much output.]", images=[])
                    outcomes[index] = outcome
                    if outcome.fault:
                        break
            if not outcome.fault:
                break
            todo.remove(index)
            time_left = deadline - time.monotonic()
        return outcomes

    @contextmanager
    def _pair(self) -> Iterator["_Pair"]:
        """Give a new process for the student, and a checker that nobody has touched."""
        with ExitStack() as stack:
            student = _Worker(self.launch, "answers", self.plan.imports)
            stack.callback(student.close)
            try:
                checker = self._idle_checkers.pop()
            except IndexError:
                checker = _Worker(self.launch, "checker", self.plan.imports)
            with ExitStack() as unless_kept:
                unless_kept.callback(checker.close)
                with _Pair(student, checker, self.limits) as pair:
                    pair.wait_until_ready()
                    yield pair
                    is_kept = pair.finish()
                if is_kept and not pair.stopped:
                    unless_kept.pop_all()
                    self._idle_checkers.append(checker)


class _Worker:
    """One process, with all that it has started."""

    def __init__(self, launch: Launcher, role: str, imports: list[str]) -> None:
        self._stack = ExitStack()
        self.process = self._stack.enter_context(launch())
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout
        self.root = psutil.Process(self.process.pid)
        self.is_ready = False
        with suppress(OSError):  # `wait_until_ready` reports it.
            self.send(as_line({"role": role, "imports": imports}))

    def send(self, line: bytes) -> None:
        self.requests.write(line)
        self.requests.flush()

    def receive(self, limit: int = MAX_MESSAGE + len(RELAY)) -> bytes:
        line = self.replies.readline(limit)
        if not line.endswith(b"\n"):
            raise ValueError("The process has ended, or its line has no end.")
        return line

    def family(self) -> list[psutil.Process]:
        try:
            return [self.root, *self.root.children(recursive=True)]
        except psutil.Error:
            return []

    def kill(self) -> None:
        for process in [*self.family(), self.process]:
            with suppress(psutil.Error):
                process.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError):  # Part of a request may be left, with no reader.
            self.requests.close()
        self._stack.close()


class _Pair(AbstractContextManager):
    """The two processes of one run, and the thread that holds them to the limits."""

    def __init__(self, student: _Worker, checker: _Worker, limits: Limits) -> None:
        self.student = student
        self.checker = checker
        self.limits = limits
        self.deadline = time.monotonic() + _START_TIME
        self.stopped: Outcome | None = None
        self.is_sound = True
        self.finished = threading.Event()
        self.watcher = threading.Thread(target=self._watch, daemon=True)
        self.watcher.start()

    def __exit__(self, *_: object) -> None:
        self.finished.set()
        self.watcher.join()

    def wait_until_ready(self) -> None:
        try:
            for worker in (self.student, self.checker):
                worker.is_ready = worker.is_ready or bool(worker.receive())
        except _BROKEN:
            reason = self._fault().error
            raise InputError(f"The assignment's own imports failed: {reason}") from None

    def run(self, source: str, is_check: bool, seconds: float) -> Outcome:
        """Give the student's process a cell. Its reply is only ever shown."""
        self.deadline = time.monotonic() + seconds
        with suppress(*_BROKEN):
            self.student.send(as_line({"source": source, "is_check": is_check}))
            reply = json.loads(self.student.receive(MAX_REPLY))
            return Outcome(
                _message(reply["error"]),
                text=printable(str(reply["text"])),
                images=[printable(str(image)) for image in reply["images"]],
            )
        return self._fault()

    def judge(self, step: dict[str, Any], allowed: Habits, seconds: float) -> Outcome:
        """Give the checker a step, and carry its calls until it has a verdict."""
        self.deadline = time.monotonic() + seconds
        with suppress(*_BROKEN):
            self.checker.send(as_line({"step": step, "habits": asdict(allowed)}))
            while (line := self.checker.receive()).startswith(RELAY):
                self.student.send(line.removeprefix(RELAY))
                self.checker.send(self.student.receive())
            reply = json.loads(line)
            habits = Habits(**reply["habits"])
            return Outcome(_message(reply["error"]), reply["value"], habits=habits)
        return self._fault()

    def finish(self) -> bool:
        """End the run, and return whether the checker is ready for another."""
        self.student.kill()
        self.deadline = time.monotonic() + _START_TIME
        with suppress(*_BROKEN):
            if self.is_sound:
                self.checker.send(as_line({}))
                return bool(self.checker.receive())
        return False

    def _fault(self) -> Outcome:
        self.is_sound = False
        died = Outcome("Python crashed or was ended.", fault=Status.KERNEL_DIED)
        return self.stopped or died

    def _watch(self) -> None:
        while not self.finished.wait(0.2):
            self.stopped = self._limit_passed()
            if self.stopped:
                self.student.kill()
                self.checker.kill()
                return

    def _limit_passed(self) -> Outcome | None:
        if time.monotonic() > self.deadline:
            error = f"Ran out of time (a cell may take {self.limits.seconds:g} s)."
            return Outcome(error, fault=Status.TIMED_OUT)
        for worker, spare in ((self.student, 0), (self.checker, _CHECKER_MEGABYTES)):
            family = worker.family()
            if len(family) > MAX_PROCESSES:
                error = f"Started more than {MAX_PROCESSES} processes."
                return Outcome(error, fault=Status.KERNEL_DIED)
            used = 0
            for process in family:
                with suppress(psutil.Error):
                    used += process.memory_info().rss
            if used > (self.limits.megabytes + spare) * 2**20:
                error = f"Used more than {self.limits.megabytes} MB of memory."
                return Outcome(error, fault=Status.KERNEL_DIED)
        return None


def _message(error: object) -> str | None:
    return None if error is None else printable(str(error)[:2000])
