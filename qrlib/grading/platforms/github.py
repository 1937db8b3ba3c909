"""GitHub Classroom, as in the source of its ``gh classroom`` command.

``clone student-repos`` makes a folder a repository, and ``assignment-grades`` lists
each repository with its student, or with each member of its group.
"""

from pathlib import PurePosixPath

from qrlib.grading.platforms.base import (
    NOTEBOOK,
    Download,
    Gradebook,
    NoMatch,
    Owner,
    Person,
)


def owners(download: Download) -> dict[PurePosixPath, Owner]:
    """Give all of a repository, or of a copy of the course, to one student."""
    exercise = ("exercises", f"{download.assignment}.ipynb")
    copies = {p.parents[1] for p in download.paths if p.parts[-2:] == exercise}
    notebooks = [path for path in download.paths if NOTEBOOK.search(path.name)]
    # A repository around all of several notebooks is the instructor's own.
    roots = copies | {
        root
        for root in download.repositories
        if len(notebooks) < 2 or not all(root in path.parents for path in notebooks)
    }
    roots -= {
        root
        for root in roots
        for inner in download.repositories
        if root in inner.parents
    }
    names = [root.name for root in roots]
    found = {}
    for path in download.paths:
        if root := next((r for r in reversed(path.parents) if r in roots), None):
            name = root.name or download.name
            # Each student's folder may hold a copy of the course with the same name.
            found[path] = Owner(
                name if names.count(root.name) == 1 else str(root), name
            )
    return found


class Export(Gradebook):
    """The list of grades, which ties each repository to the roster."""

    title = "GitHub Classroom"

    @staticmethod
    def is_header(names: list[str]) -> bool:
        return {"student_repository_name", "points_awarded"} <= set(names)

    def person(self, cells: list[str]) -> Person | None:
        user, listed = (
            self.cell(cells, name) for name in ("github_username", "roster_identifier")
        )
        return Person(cells, user, (listed,), (user, listed))

    def grade_columns(self) -> list[int]:
        return [self.header.index("points_awarded")]

    def maximum(self, column: int) -> str:
        return ""  # `points_available` is that of Classroom's own tests.

    def uploaded(self, column: int) -> list[int]:
        return list(range(len(self.header)))

    def find(self, owner: Owner, file: str) -> list[Person]:
        people = [
            person
            for person in self.people
            if self.cell(person.cells, "student_repository_name") == owner.id
        ]
        if not people:
            raise NoMatch(f"no row has the repository {owner.id}")
        return people

    def fill(self, person: Person, column: int, grade: str, maximum: str) -> None:
        super().fill(person, column, grade, maximum)
        if "points_available" in self.header:
            person.cells[self.header.index("points_available")] = maximum
