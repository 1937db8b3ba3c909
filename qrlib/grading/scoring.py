"""Grade one notebook."""

from contextlib import AbstractContextManager

from qrlib.errors import InputError
from qrlib.grading.assignment import Assignment
from qrlib.grading.cells import Cell, Role
from qrlib.grading.execution import Executor, Habits, Launcher, Limits, Outcome
from qrlib.grading.matching import Restored, is_attempt_at, restore
from qrlib.grading.outline import cell_labels
from qrlib.grading.plan import Plan
from qrlib.grading.results import UNANSWERED, Result, Status

_APART = (
    "Checks run in a process apart from the answers, and only values and calls pass "
    "between the two."
)
_GUIDE = "See What a check may do, in book/reference/writing_assignments.md."


class Grader(AbstractContextManager):
    """Grades notebooks against one assignment, from any number of threads.

    Call `try_master` first. Until then an answer may do all that it could in Jupyter;
    after it, only what the master's answer does: see `Habits`.
    """

    def __init__(
        self, assignment: Assignment, launch: Launcher, limits: Limits
    ) -> None:
        self.assignment = assignment
        self.plan = Plan(assignment.master)
        self.executor = Executor(self.plan, launch, limits)
        self.allowed = dict.fromkeys(self.plan.steps, Habits(True, True))

    def __exit__(self, *_: object) -> None:
        self.executor.__exit__()

    def grade(self, cells: list[Cell]) -> Result:
        """Run a student's cells against the assignment's checks."""
        if not is_attempt_at(self.assignment, cells):
            note = f"Too few of the notebook's cells come from {self.assignment.name}."
            return Result(Status.WRONG_ASSIGNMENT, [note])
        return _score(self.assignment, *self._run(cells))

    def try_master(self) -> Result:
        """Return the master's result, or raise unless it earns full marks here."""
        name = self.assignment.name
        for check, code in self.plan.blind_spots().items():
            raise InputError(
                f"The check {check} of {name} uses `{code}`, so nothing was graded. "
                f"{_APART} That code would not see the answer, and might pass a wrong "
                "one. To ban a function or a module, use `with forbid(...)`; to test "
                f"anything else, have the answer return it. {_GUIDE}"
            )
        restored, outcomes = self._run(self.assignment.solved)
        result = _score(self.assignment, restored, outcomes)
        errors = [cell["error"] for cell in result.cells if cell["error"]]
        for cell in self.assignment.questions:
            if cell.role is Role.CHECK and result.points.get(cell.name) != cell.points:
                message = result.messages.get(cell.name, "Too few points.")
                first = (
                    f"\nThe first error in another cell: {errors[0]}" if errors else ""
                )
                raise InputError(
                    f"The master {name} fails its own check {cell.name}, so nothing "
                    f"was graded: {message}{first}\nIf it reads a file, pass that with "
                    "--include. If it hit a limit, raise --timeout or --memory.\n"
                    f"If it passes in Jupyter: {_APART} Pass in what the answer needs, "
                    "have it return what the check looks at, and compare that result's "
                    f"numbers or text. {_GUIDE}"
                )
        self.allowed = {restored.cells[i]: one.habits for i, one in outcomes.items()}
        return result

    def _run(self, cells: list[Cell]) -> tuple[Restored, dict[int, Outcome]]:
        restored = restore(self.assignment, cells)
        pairs = zip(self.assignment.master, self.assignment.released, strict=True)
        visible = {master: released.source for master, released in pairs}
        return restored, self.executor.run(restored.cells, visible, self.allowed)


def _score(
    assignment: Assignment, restored: Restored, outcomes: dict[int, Outcome]
) -> Result:
    faults = {outcome.fault for outcome in outcomes.values()}
    faults.add(Status.CHANGED if restored.changes else Status.GRADED)
    if len(outcomes) < sum(cell.is_code for cell in restored.cells):
        faults.add(Status.TIMED_OUT)
    status = next(status for status in Status if status in faults)
    result = Result(status, list(restored.changes), written=restored.written)
    result.attached = restored.attached
    labels = cell_labels(assignment.released)

    visible = {c.name: c.source for c in assignment.released if c.role is Role.CHECK}
    for index, cell in enumerate(restored.cells):
        outcome = outcomes.get(index)
        label = labels.get(cell.name, f"Cell {index + 1}")
        if outcome and outcome.fault:
            result.notes.append(f"{label}: {outcome.error}")
        if cell.role is Role.CHECK:
            _score_check(cell, label, outcome, result)
            outcome = None  # What hidden checks print would give their data away.
        elif cell.role is Role.WRITTEN and cell.name not in restored.written:
            result.points[cell.name] = 0
            result.messages[cell.name] = UNANSWERED
        shown = outcome or Outcome()
        result.cells.append(
            {
                "source": visible.get(cell.name, cell.source),
                "is_code": cell.is_code,
                "question": cell.name if cell.is_question else "",
                "text": shown.text,
                "images": shown.images,
                "error": shown.error,
                "pictures": cell.pictures,
            }
        )
    return result


def _score_check(
    check: Cell, label: str, outcome: Outcome | None, result: Result
) -> None:
    points, message = 0.0, ""
    if outcome is None:
        result.messages[check.name] = "Not run: the notebook's time was up."
        result.notes.append(f"{label} was not reached in time.")
        return
    elif outcome.error is not None:
        message = outcome.error
    elif outcome.value is None:
        points = check.points
    elif 0 <= outcome.value <= check.points:
        points = outcome.value
    else:
        message = f"The check ends in {outcome.value:g}, which cannot be its points."
    result.points[check.name] = points
    if message:
        result.messages[check.name] = message
