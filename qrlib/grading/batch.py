"""Grade a class: several submissions at once, each stored as soon as it is done."""

import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field

from tqdm import tqdm

from qrlib.errors import InputError
from qrlib.grading.assignment import Assignment
from qrlib.grading.cells import Cell, cells_of, decode_notebook, printable
from qrlib.grading.execution import Launcher, Limits
from qrlib.grading.matching import is_attempt_at
from qrlib.grading.results import Result, Status
from qrlib.grading.scoring import Grader
from qrlib.grading.store import Record, Store, digest
from qrlib.grading.submissions import Submission


@dataclass
class _Choice:
    """The notebook to grade among a student's files; `cells` is None if none is."""

    file: str = ""
    digest: str = ""
    cells: list[Cell] | None = None
    notes: list[str] = field(default_factory=list)


class Batch:
    """One run over a class.

    A stored result is used again if its notebook, its master and `settings`, a
    fingerprint of all else that could change it, are the same, unless `rerun` is set.
    """

    def __init__(
        self,
        assignment: Assignment,
        store: Store,
        launch: Launcher,
        limits: Limits,
        *,
        settings: str = "",
        rerun: bool = False,
    ) -> None:
        self.assignment = assignment
        self.store = store
        self.launch = launch
        self.grader = Grader(assignment, self._launch, limits)
        self.settings = digest(f"{limits} {settings}")
        self.rerun = rerun
        self._running: set[subprocess.Popen] = set()
        self._stopping = threading.Event()
        self._trial = threading.Lock()
        self._master_is_sound = False

    def run(self, submissions: list[Submission], jobs: int) -> None:
        """Grade the submissions, with a progress bar."""
        with self.grader, ThreadPoolExecutor(jobs) as pool:
            try:
                tasks = [pool.submit(self._grade, one) for one in submissions]
                for task in tqdm(
                    as_completed(tasks), "Grading", len(tasks), unit="file"
                ):
                    task.result()
            finally:
                self._stopping.set()
                pool.shutdown(wait=False, cancel_futures=True)
                for process in list(self._running):
                    process.kill()

    def _grade(self, submission: Submission) -> None:
        try:
            choice = self._choose(submission)
            result = self._result(submission.student, choice)
        except (InputError, OSError, CancelledError):
            raise  # The master or this machine is at fault, so all would fail.
        except Exception as error:  # One odd file must not stop the class.
            choice = _Choice(notes=[printable(f"Grading it failed: {error!r:.300}")])
            result = Result(Status.UNREADABLE)
        if self._stopping.is_set():  # It was we who killed the process.
            return
        record = Record(
            student=submission.student,
            lms_id=submission.lms_id,
            late=submission.late,
            file=choice.file,
            file_digest=choice.digest,
            master_digest=self.assignment.digest,
            settings_digest=self.settings,
            file_notes=choice.notes,
            result=result,
        )
        self.store.save(record)

    def _result(self, student: str, choice: _Choice) -> Result:
        if choice.cells is None:
            return Result(Status.UNREADABLE)
        old = None if self.rerun else self.store.load(student)
        sources = (choice.digest, self.assignment.digest, self.settings)
        if old and (old.file_digest, old.master_digest, old.settings_digest) == sources:
            return old.result
        with self._trial:
            if not self._master_is_sound:
                self.grader.try_master()
                self._master_is_sound = True
        return self.grader.grade(choice.cells)

    def _choose(self, submission: Submission) -> _Choice:
        """Prefer this assignment, a notebook with answers, the latest, the fullest."""
        choice, best, readable = _Choice(), (False, False, -1, 0), []
        blank = {cell.text for cell in self.assignment.released}
        for file in submission.notebooks(faults=choice.notes):
            try:
                content = file.read()
                cells = cells_of(decode_notebook(content))
            except InputError as error:
                choice.notes.append(f"{file.label}: {error}")
                continue
            readable.append(file.label)
            work = len({cell.text for cell in cells if cell.text} - blank)
            rank = (is_attempt_at(self.assignment, cells), work > 0, file.order, work)
            if rank > best:
                choice = _Choice(file.label, digest(content), cells, choice.notes)
                best = rank
        if readable:
            readable.remove(choice.file)
        elif not choice.notes:
            names = ", ".join(file.label for file in submission.files[:5])
            choice.notes.append(f"No .ipynb notebook was handed in, only {names}.")
        if readable:
            choice.notes.append(
                f"Handed in too, but not graded: {', '.join(readable)}."
            )
        return choice

    @contextmanager
    def _launch(self) -> Iterator[subprocess.Popen]:
        with self.launch() as process:
            self._running.add(process)
            try:
                if self._stopping.is_set():
                    raise CancelledError
                yield process
            finally:
                self._running.discard(process)
