"""What ``qrlib check`` tells a student about their own notebook."""

import re

from qrlib.grading.assignment import Assignment
from qrlib.grading.cells import Cell, Role
from qrlib.grading.outline import Section, question_labels, sections_of
from qrlib.grading.results import UNANSWERED, Result

_TOTAL = re.compile(r"\*\*Points:\*\* (\d+(?:\.\d+)?)")
_SUFFIX = "_answer"  # The course's answer `x_answer` has the check `x`.


def report(
    exercise: Assignment, result: Result, edited: list[str]
) -> tuple[list[str], bool]:
    """Return the lines to show, and whether every visible check is known to pass."""
    lines = list(result.notes)
    if not result.cells:
        return lines, False
    for cell in result.cells:
        if cell["error"] not in (None, UNANSWERED):
            start = cell["source"].strip().partition("\n")[0]
            lines.append(f"The cell that starts `{start}` failed: {cell['error']}")

    labels, rows = question_labels(exercise.master), []
    failing = blank = 0
    unsure = len(edited)
    for section in (sections := sections_of(exercise.master)):
        for question in (cell for cell in section.cells if cell.is_question):
            verdict = _verdict(question, result)
            failing += verdict.startswith("FAILS")
            blank += verdict == "not answered yet"
            if question.name in edited:
                verdict = f"NOT CHECKED  The check has been edited. As it is: {verdict}"
            rows.append((labels[question.name], verdict))
        for label, loss in _losses(section, sections):
            unsure += 1
            rows.append((label, f"NOT CHECKED  {loss}"))
    width = max(len(label) for label, _ in rows)
    lines += [f"{label:{width}}  {verdict}" for label, verdict in rows]

    stated = _TOTAL.search(exercise.master[0].source)
    if not unsure and stated and exercise.max_score < float(stated[1]):
        unsure += 1
        lines.append(
            f"The questions add up to {exercise.max_score:g} points, not {stated[1]}, "
            "so one has been deleted."
        )
    if failing:
        lines.append(f"Visible checks that fail: {failing}.")
    if unsure:
        lines.append(
            "Grading will use the original checks. To run them now, download the "
            "assignment again under another name, and pass that file with --assignment."
        )
    elif not failing:
        lines.append(
            "All visible checks pass. Grading runs further checks on other data."
        )
    if blank:
        lines.append(f"Written answers still to write: {blank}.")
    return lines, not (failing or unsure)


def _verdict(question: Cell, result: Result) -> str:
    if question.role is Role.WRITTEN:
        is_written = question.is_task or result.written.get(question.name, "").strip()
        return "will be marked by hand" if is_written else "not answered yet"
    if result.points.get(question.name) == question.points:
        return "passes"
    return f"FAILS  {result.messages.get(question.name, 'Part marks.')}"


def _losses(section: Section, sections: list[Section]) -> list[tuple[str, str]]:
    """Return what a section has lost, to judge by what is left of the notebook."""
    missing = "Its check cell is missing."
    answers = [cell for cell in section.cells if cell.role is Role.ANSWER]
    if section.points is not None:
        has_parts = any(s.number.startswith(f"{section.number}.") for s in sections)
        found = sum(cell.points for cell in section.cells if cell.is_question)
        if has_parts or found > section.points - 1e-9:
            return []
        return [(section.heading, missing if answers else "A cell of it is missing.")]
    cells = [cell for other in sections for cell in other.cells]
    names = {cell.name for cell in cells}
    are_paired = any(f"{cell.name}{_SUFFIX}" in names for cell in cells)
    return [
        (
            section.heading if section.number else cell.name.removesuffix(_SUFFIX),
            missing,
        )
        for cell in answers
        if (are_paired and cell.name.removesuffix(_SUFFIX) not in names)
        or not any(later.is_question for later in cells[cells.index(cell) :])
    ]
