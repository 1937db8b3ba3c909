"""Match a submission's cells with the assignment's, and restore what was changed."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from qrlib.grading.assignment import Assignment
from qrlib.grading.cells import Cell, Role
from qrlib.grading.outline import cell_labels
from qrlib.grading.store import digest


@dataclass(frozen=True)
class Restored:
    """A submission made ready to run.

    Attributes
    ----------
    cells : list of Cell
        The student's work between the master's read-only cells and checks.
    changes : list of str
        What was changed or missing.
    written : dict
        The text of each answer to mark by hand. An untouched one is left out.
    attached : dict
        A fingerprint of the pictures attached to each of those that has any.
    """

    cells: list[Cell]
    changes: list[str]
    written: dict[str, str]
    attached: dict[str, str]


def is_attempt_at(assignment: Assignment, cells: list[Cell]) -> bool:
    """Return whether the cells began as this assignment rather than as another.

    Assignments share set-up cells, stubs and even names, so it takes a quarter of
    the text that students have no need to edit, or most of the checks, roughly.
    """
    texts = {cell.text for cell in assignment.released if not cell.is_answer}
    shared = sum(len(text) for text in texts & {cell.text for cell in cells})
    if shared > sum(map(len, texts)) / 4:
        return True
    named = {cell.name: cell for cell in cells}
    checks = [cell for cell in assignment.released if cell.role is Role.CHECK]
    alike = [c for c in checks if c.name in named and _likeness(c, named[c.name]) > 0.7]
    return len(alike) > len(checks) / 2


def restore(assignment: Assignment, cells: list[Cell]) -> Restored:
    """Put the student's work into the master's frame.

    A cell that the student added stays behind the cell that it followed. An
    edited read-only cell still runs, in case it holds an import that an answer
    needs, but only as an ordinary cell ahead of the original.
    """
    places = _match(assignment.released, cells)
    found = {place: cells[index] for index, place in places.items()}
    added: dict[int, list[Cell]] = defaultdict(list)
    place = -1
    for index, cell in enumerate(cells):
        if index in places:
            place = places[index]
        elif cell.text:
            added[place].append(cell.unmarked)

    names = Counter(cell.name for cell in cells if cell.name)
    copied = [cell.name for cell in assignment.released if names[cell.name] > 1]
    labels = cell_labels(assignment.released)
    changes = [f"{labels[name]} appears more than once." for name in copied]
    result = Restored(list(added[-1]), changes, {}, {})
    for place, released in enumerate(assignment.released):
        own = found.get(place)
        label = labels.get(released.name, "A cell")
        untouched = own is not None and own.text == released.text
        if own is None and released.role is not Role.FREE:
            result.changes.append(f"{label} is missing.")
        if released.role in (Role.GIVEN, Role.CHECK):
            if own is not None and not untouched:
                result.changes.append(f"{label} was edited, and restored.")
                result.cells.append(own.unmarked)
            result.cells.append(assignment.master[place])
        elif own is not None:
            if released.role is Role.ANSWER and own.is_code != released.is_code:
                result.changes.append(f"{label} was no longer code.")
            is_code = own.is_code if released.role is Role.WRITTEN else released.is_code
            result.cells.append(
                replace(
                    released, source=own.source, is_code=is_code, pictures=own.pictures
                )
            )
        else:
            result.cells.append(released)
        result.cells.extend(added[place])

        if released.role is Role.WRITTEN:
            # Some students answer in a new cell, or in the cell with the question.
            parts = [*added[place - 1], *added[place]]
            if own is not None and not untouched:
                parts.insert(len(added[place - 1]), own)
            question = found.get(place - 1)
            if question and _answered_in(question, assignment.released[place - 1]):
                parts.insert(0, question)
            if parts or own is None or released.is_task:
                result.written[released.name] = "\n\n".join(c.source for c in parts)
            if pictures := [p for part in parts for p in part.pictures.values()]:
                result.attached[released.name] = digest(" ".join(pictures))
    return result


def _answered_in(own: Cell, released: Cell) -> bool:
    is_question = released.role is Role.FREE and not released.is_code
    return is_question and own.text != released.text


def _match(released: list[Cell], cells: list[Cell]) -> dict[int, int]:
    """Map positions in the submission to positions in the released notebook."""
    places = _match_exactly(released, cells)
    _prefer_last_copies(places, released, cells)
    _match_by_likeness(places, released, cells)
    return places


def _match_exactly(released: list[Cell], cells: list[Cell]) -> dict[int, int]:
    """Match the cells that have kept their name, their text or their id."""
    places: dict[int, int] = {}
    keys: list[Callable[[Cell], str]] = [
        lambda cell: cell.name,
        lambda cell: cell.text,
        lambda cell: cell.id,
    ]
    for key in keys:
        every = [key(cell) for cell in released]
        # A key that several cells share, such as the text of a stub, tells nothing.
        wanted = {
            value: place
            for place, value in enumerate(every)
            if value and every.count(value) == 1 and place not in places.values()
        }
        for index, cell in enumerate(cells):
            if index not in places and key(cell) in wanted:
                places[index] = wanted.pop(key(cell))
    return places


def _prefer_last_copies(
    places: dict[int, int], released: list[Cell], cells: list[Cell]
) -> None:
    """Judge a second try, in copies of an answer and its check, by the last copy."""
    check = None
    for index, cell in enumerate(cells):
        if index in places:
            check = index if released[places[index]].role is Role.CHECK else None
        elif check is not None and cell.text == cells[check].text:
            places[index], check = places.pop(check), index


def _match_by_likeness(
    places: dict[int, int], released: list[Cell], cells: list[Cell]
) -> None:
    """Match each cell that is left with the likest one between its neighbours."""
    for place, cell in enumerate(released):
        if place in places.values():
            continue
        before = max((p for p in places.values() if p < place), default=-1)
        start = next((i + 1 for i, p in places.items() if p == before), 0)
        stop = min((i for i in places if i >= start), default=len(cells))
        likeness = {
            index: _likeness(cell, cells[index])
            for index in range(start, stop)
            if cells[index].is_code == cell.is_code
        }
        best = max(likeness, key=likeness.__getitem__, default=None)
        if best is not None and (cell.is_answer or likeness[best] > 0.5):
            places[best] = place


def _likeness(one: Cell, other: Cell) -> float:
    return SequenceMatcher(None, one.text.split(), other.text.split()).quick_ratio()
