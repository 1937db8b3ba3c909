"""A notebook's questions, as its headings number them."""

import re
from dataclasses import dataclass, field

from qrlib.grading.cells import Cell, Role

_HEADING = re.compile(
    r"^#+ +((Question|Exercise|Problem|Task) +|Q)?(?P<number>\d+(\.\d+)*[a-z]?)[.):]?"
    r"( +(?P<title>.*?))??( *\((?P<points>\d+(\.\d+)?) (points?|marks?)\))? *$",
    re.M,
)


@dataclass
class Section:
    """A numbered heading, and the cells up to the next. The first has no number."""

    number: str = ""
    title: str = ""
    points: float | None = None
    cells: list[Cell] = field(default_factory=list)

    @property
    def heading(self) -> str:
        """The number and the title."""
        return f"{self.number}. {self.title}".strip()


def sections_of(cells: list[Cell]) -> list[Section]:
    """Divide a notebook at its numbered headings.

    Examples
    --------
    >>> sections_of([Cell("## 2. Fit it (3 points)", is_code=False)])[1].heading
    '2. Fit it'
    """
    headings = [
        []
        if cell.is_code or (cell.is_answer and not cell.is_task)
        else list(_HEADING.finditer(cell.source))
        for cell in cells
    ]
    # Where the questions state their points, other numbered headings are a student's.
    with_points = any(match["points"] for found in headings for match in found)
    sections = [Section()]
    for cell, found in zip(cells, headings, strict=True):
        for match in found:
            if match["points"] or not with_points:
                points = float(match["points"]) if match["points"] else None
                sections.append(Section(match["number"], match["title"] or "", points))
        sections[-1].cells.append(cell)
    return sections


def question_labels(cells: list[Cell]) -> dict[str, str]:
    """Return what to call each question: its heading, or else its id."""
    labels = {}
    for section in sections_of(cells):
        names = [cell.name for cell in section.cells if cell.is_question]
        for name in names:
            label = (
                section.heading if len(names) == 1 else f"{section.heading} ({name})"
            )
            labels[name] = label if section.number else name
    return labels


def cell_labels(cells: list[Cell]) -> dict[str, str]:
    """Return what to call each named cell, at the start of a sentence."""
    kinds = {Role.CHECK: "The check of", Role.GIVEN: "A read-only cell under"}
    return {
        cell.name: f"{kinds.get(cell.role, 'The answer to')} question {section.number}"
        if section.number
        else f"Cell {cell.name}"
        for section in sections_of(cells)
        for cell in section.cells
        if cell.name
    }
