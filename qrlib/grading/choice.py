"""Choose the notebook to grade among all that one student handed in."""

from dataclasses import dataclass, field

from qrlib.errors import InputError
from qrlib.grading.assignment import Assignment
from qrlib.grading.cells import Cell, cells_of, decode_notebook, printable
from qrlib.grading.matching import is_attempt_at
from qrlib.grading.store import digest
from qrlib.grading.submissions import Submission

_MAX_NAMED = 5  # Files named in a note. Of more, only this assignment's are.


@dataclass
class Choice:
    """The notebook to grade; `cells` is None if there is none."""

    file: str = ""
    digest: str = ""
    cells: list[Cell] | None = None
    notes: list[str] = field(default_factory=list)


def choose(assignment: Assignment, submission: Submission) -> Choice:
    """Prefer this assignment, a notebook with answers, the latest, the fullest."""
    choice, best = Choice(), (False, False, -1, 0)
    blank = {cell.text for cell in assignment.released}
    is_attempt: dict[str, bool] = {}
    for file in submission.notebooks(faults=choice.notes):
        try:
            content = file.read()
            cells = cells_of(decode_notebook(content))
        except InputError as error:
            choice.notes.append(f"{file.label}: {error}")
            continue
        except Exception as error:  # One odd file must not stop the class.
            choice.notes.append(printable(f"{file.label}: {error!r:.300}"))
            continue
        is_attempt[file.label] = is_attempt_at(assignment, cells)
        work = len({cell.text for cell in cells if cell.text} - blank)
        rank = (is_attempt[file.label], work > 0, file.order, work)
        if rank > best:
            choice = Choice(file.label, digest(content), cells, choice.notes)
            best = rank
    if not is_attempt and not choice.notes:
        names = ", ".join(file.label for file in submission.files[:_MAX_NAMED])
        choice.notes.append(f"No .ipynb notebook was handed in, only {names}.")
    few = len(is_attempt) <= _MAX_NAMED
    others = [
        f for f, is_ours in is_attempt.items() if f != choice.file and (is_ours or few)
    ]
    if others:
        choice.notes.append(f"Handed in too, but not graded: {', '.join(others)}.")
    return choice
