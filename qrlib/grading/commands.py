"""What each subcommand of ``qrlib`` does. Each returns its exit status."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

from qrlib.errors import InputError
from qrlib.grading import release as releasing
from qrlib.grading.assignment import Assignment, edited_checks
from qrlib.grading.batch import Batch
from qrlib.grading.cells import Role, cells_of, decode_notebook
from qrlib.grading.execution import Launcher, Limits
from qrlib.grading.marks import Marks
from qrlib.grading.reports import write_reports
from qrlib.grading.results import UNANSWERED
from qrlib.grading.sandbox import Sandbox, launch_in, launch_unconfined
from qrlib.grading.scoring import Grader
from qrlib.grading.store import Store, digest
from qrlib.grading.submissions import open_submissions


def check(notebook: Path, assignment: str | None, timeout: int) -> int:
    """Run a student's own notebook from top to bottom, and report on each check."""
    content = decode_notebook(notebook.read_bytes())
    cells = cells_of(content)
    fresh = releasing.find_notebook(assignment, "exercises") if assignment else notebook
    exercise = Assignment.from_exercise(fresh)
    launch = partial(launch_in, notebook.resolve().parent)
    with Grader(exercise, launch, Limits(timeout)) as grader:
        result = grader.grade(cells)
    for note in result.notes:
        print(note)
    edited = [] if assignment else edited_checks(content)
    for name in edited:
        print(f"The check {name} has been edited. Grading will use the original.")
    if not result.cells:
        return 1
    for cell in result.cells:
        if cell["error"] not in (None, UNANSWERED):
            start = cell["source"].strip().partition("\n")[0]
            print(f"The cell that starts `{start}` failed: {cell['error']}")
    failing = 0
    width = max(len(question.name) for question in exercise.questions)
    for question in exercise.questions:
        if question.name in result.written:
            verdict = "will be marked by hand"
        elif question.role is Role.WRITTEN:
            verdict = "not answered yet"
        elif result.points.get(question.name) == question.points:
            verdict = "passes"
        else:
            failing += 1
            verdict = f"FAILS  {result.messages.get(question.name, 'Part marks.')}"
        print(f"{question.name:{width}}  {verdict}")
    print(
        f"Visible checks that fail: {failing}."
        if failing
        else "All visible checks pass. Grading runs further checks on other data."
    )
    return int(failing > 0 or bool(edited))


def release(names: list[str], student_copy: Path | None) -> int:
    """Regenerate the exercises, and write a student copy of the course if asked."""
    masters = [releasing.find_notebook(name, "solutions") for name in names]
    for master in masters or sorted(releasing.find_folder("solutions").glob("*.ipynb")):
        print("Wrote", releasing.release(master))
    if student_copy:
        course = releasing.find_folder("solutions").parent
        releasing.write_student_copy(course, student_copy)
        print("Wrote", student_copy)
    return 0


def grade(
    submissions: Path,
    assignment: str,
    out: Path,
    *,
    include: list[Path],
    jobs: int,
    memory: int,
    timeout: int,
    rerun: bool,
    no_sandbox: bool,
) -> int:
    """Grade a folder or zip of submissions, and write the reports into `out`."""
    master = releasing.find_notebook(assignment, "solutions")
    task = Assignment.from_master(master)
    if out.resolve().is_relative_to(submissions.resolve()):
        raise InputError(
            f"--out must lie outside {submissions}, which is never changed."
        )
    files = [(file.name, digest(file.read_bytes())) for file in include]
    limits = Limits(timeout, memory)
    launch: Launcher = partial(launch_unconfined, include)
    with open_submissions(submissions, task.name) as found:
        if not no_sandbox:
            course = master.resolve().parent.parent
            private = [submissions, out, master, master.parent, course, Path.home()]
            launch = Sandbox(limits, private, include)
        store = Store(out, task.name)
        present = {submission.student for submission in found}
        students = present | {record.student for record in store.records(but=present)}
        read_marks = partial(Marks, out / "marks.csv", task, students)
        read_marks()  # A slip in it should not come to light only after the wait.
        settings = f"{version('qrlib')} {files}"
        Batch(task, store, launch, limits, settings=settings, rerun=rerun).run(
            found, jobs
        )
    print(*write_reports(task, store, read_marks(), present), sep="\n")
    return 0
