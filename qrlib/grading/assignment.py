"""An assignment: its master notebook, and the version that students get."""

import copy
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbgrader import preprocessors
from nbgrader.nbgraderformat import MetadataValidator, ValidationError
from nbgrader.utils import compute_checksum

from qrlib.errors import InputError
from qrlib.grading.cells import Cell, Role, cells_of, decode_notebook
from qrlib.grading.store import digest

# The steps of `nbgrader generate_assignment` that need no database.
_RELEASE_STEPS = (
    preprocessors.LockCells,
    preprocessors.ClearSolutions,
    preprocessors.ClearOutput,
    preprocessors.ClearHiddenTests,
    preprocessors.ClearMarkScheme,
    preprocessors.ComputeChecksums,
)
_STUB = preprocessors.ClearSolutions.text_stub.default_value
_MARKER = re.compile(r"#+\s*(BEGIN|END)\s+(SOLUTION|HIDDEN|MARK SCHEME).*", re.I)
_AUTOTEST = re.compile(r"^\s*###\s*(HASHED\s+)?AUTOTEST", re.M)


@dataclass(frozen=True)
class Assignment:
    """The cells to grade against, beside the same cells as students get them."""

    name: str
    master: list[Cell]
    released: list[Cell]

    @classmethod
    def from_master(cls, path: Path) -> "Assignment":
        """Read a master notebook."""
        master = read_master(path)
        return cls(path.stem, cells_of(master), cells_of(student_version(master, path)))

    @classmethod
    def from_exercise(cls, path: Path) -> "Assignment":
        """Read a student's notebook, which has only the visible checks.

        It may be filled in, so its written answers are emptied again for comparison.
        """
        notebook = decode_notebook(path.read_bytes())
        cells: list[Cell] = []
        for cell in cells_of(notebook):
            is_copy = cell.name and any(cell.name == other.name for other in cells)
            cells.append(cell.unmarked if is_copy else cell)
        if not any(cell.role is Role.CHECK for cell in cells):
            raise InputError(
                f"No cell of {path} is marked as a check; some editors drop the marks. "
                "Pass --assignment with the assignment's name, or a fresh copy's path."
            )
        untouched = {name for name, same in _as_released(notebook).items() if same}
        cells = _without_continuations(cells)
        released = [
            replace(cell, source=_STUB)
            if _is_written(cell) and cell.name not in untouched
            else cell
            for cell in cells
        ]
        return cls(path.stem, cells, released)

    @property
    def solved(self) -> list[Cell]:
        """The released cells, filled in with the master's answers."""
        return [
            master if master.is_answer else released
            for master, released in zip(self.master, self.released, strict=True)
        ]

    @property
    def questions(self) -> list[Cell]:
        """The cells that earn points."""
        return [cell for cell in self.master if cell.is_question]

    @property
    def maxima(self) -> dict[str, float]:
        """The points of each question."""
        return {cell.name: cell.points for cell in self.questions}

    @property
    def max_score(self) -> float:
        """The points of all the questions."""
        return sum(cell.points for cell in self.questions)

    @property
    def digest(self) -> str:
        """A fingerprint that changes whenever a cell of the master does."""
        return digest(repr(self.master))


def edited_checks(notebook: dict[str, Any]) -> list[str]:
    """Name the checks that no longer match the checksum they were released with."""
    checks = {cell.name for cell in cells_of(notebook) if cell.role is Role.CHECK}
    same = _as_released(notebook)
    return [name for name in same if name in checks and not same[name]]


def _as_released(notebook: dict[str, Any]) -> dict[str, bool]:
    """Return whether each question's cell matches its checksum, if it has one."""
    same: dict[str, bool] = {}
    for raw, cell in zip(notebook["cells"], cells_of(notebook), strict=True):
        if cell.is_question and cell.name:
            node = nbformat.from_dict(raw | {"source": cell.source})
            node.metadata.nbgrader.points = cell.points
            if released := node.metadata.nbgrader.get("checksum"):
                same.setdefault(cell.name, released == compute_checksum(node))
    return same


def _is_written(cell: Cell) -> bool:
    return cell.role is Role.WRITTEN and not cell.is_task


def _without_continuations(cells: list[Cell]) -> list[Cell]:
    """Drop the text below a written answer that is neither a heading nor a question."""
    kept: list[Cell] = []
    for cell, following in zip(cells, [*cells[1:], Cell("")], strict=True):
        is_text = cell.role is Role.FREE and not cell.is_code
        is_prompt = cell.text.startswith("#") or following.is_answer
        if not (is_text and not is_prompt and kept and _is_written(kept[-1])):
            kept.append(cell)
    return kept


def read_master(path: Path) -> NotebookNode:
    """Return a master notebook, or raise if it is not a sound nbgrader source."""
    try:
        raw = decode_notebook(path.read_bytes())
        cells = cells_of(raw)
        master = nbformat.v4.to_notebook(raw)
        MetadataValidator().validate_nb(master)
    except (InputError, ValidationError, AttributeError) as error:
        reason = getattr(error, "message", error)
        raise InputError(f"{path} cannot be used as a master: {reason}") from None
    if not any(cell.is_question for cell in cells):
        raise InputError(f"{path} has no cell that nbgrader's metadata gives points.")
    if any(_AUTOTEST.search(cell.source) for cell in cells):
        raise InputError(f"{path} uses nbgrader's AUTOTEST. Write those checks out.")
    return master


def student_version(master: NotebookNode, path: Path) -> NotebookNode:
    """Return the master without its answers, hidden checks and outputs."""
    notebook = copy.deepcopy(master)
    silent = logging.Logger("nbgrader", logging.CRITICAL)  # Its errors are also raised.
    try:
        for step in _RELEASE_STEPS:
            notebook, _ = step(log=silent).preprocess(notebook, {})
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path} cannot be released: {error}") from None
    for cell in notebook.cells:
        if marker := _MARKER.search(cell.source):
            raise InputError(
                f"{path} would leak what follows {marker[0]!r}. Spell the markers "
                "BEGIN SOLUTION, END SOLUTION, BEGIN HIDDEN TESTS and END HIDDEN TESTS."
            )
        if cell.metadata.get("nbgrader", {}).get("solution"):
            cell.pop("attachments", None)
    kept = {key: notebook.metadata.get(key) for key in ("kernelspec", "language_info")}
    notebook.metadata = {key: value for key, value in kept.items() if value}
    return notebook
