"""Every master is graded for real: as it is, blank, and with the slips in NAME.toml."""

import json
import re
import tomllib
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from qrlib.grading.assignment import Assignment
from qrlib.grading.cells import Cell, Role
from qrlib.grading.execution import Limits
from qrlib.grading.matching import is_attempt_at, restore
from qrlib.grading.release import release_text
from qrlib.grading.scoring import Grader
from tests.warm_runner import warm_launcher

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
NAMES = sorted(path.stem for path in (ROOT / "solutions").glob("*.ipynb"))
HEAVY_MODULES = [
    "matplotlib.pyplot",
    "numpy.testing",
    "qrlib.teaching",
    "scipy.optimize",
    "scipy.stats",
    "sklearn.ensemble",
    "statsmodels.api",
]
# Rendering figures costs more than all the rest, and nbval checks them.
NO_DISPLAY = Cell("get_ipython().display_formatter.format = lambda *a, **k: ({}, {})")

each_assignment = pytest.mark.parametrize("name", NAMES)


@cache
def load(name):
    return Assignment.from_master(ROOT / "solutions" / f"{name}.ipynb")


def attempts(name):
    path = HERE / f"{name}.toml"
    return tomllib.loads(path.read_text("utf-8"))["attempt"] if path.exists() else []


def submission(name, attempt):
    """Return the released notebook with the master's answers, changed by `attempt`."""
    cells = load(name).solved
    answers = {cell.name: cell.source for cell in cells if cell.role is Role.ANSWER}
    for question, code in attempt.get("code", {}).items():
        assert f"{question}_answer" in answers, f"There is no answer {question}."
        answers[f"{question}_answer"] = code
    if "replace" in attempt:
        old, new = attempt["replace"]
        assert sum(code.count(old) for code in answers.values()) == 1, old
        answers = {key: code.replace(old, new) for key, code in answers.items()}
    return [replace(cell, source=answers.get(cell.name, cell.source)) for cell in cells]


def regions(kind, cells):
    pattern = rf"BEGIN {kind}\n(.*?)\n *### END {kind}"
    return [part for cell in cells for part in re.findall(pattern, cell.source, re.S)]


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    """Give a grader that has tried the master, as the command does, and that result."""
    folder = tmp_path_factory.mktemp("scratch")
    with warm_launcher(folder, HEAVY_MODULES) as launch, ExitStack() as graders:

        @cache
        def tried(name):
            grader = graders.enter_context(Grader(load(name), launch, Limits()))
            return grader, grader.try_master()

        yield tried


@pytest.fixture
def grade(tried):
    def grade(name, cells):
        result = tried(name)[0].grade([NO_DISPLAY, *cells])
        assert result.status == "graded", result.notes
        return result

    return grade


def lost(name, result):
    return {
        cell.name: cell.points - result.points[cell.name]
        for cell in load(name).questions
        if cell.role is Role.CHECK and result.points[cell.name] != cell.points
    }


@each_assignment
def test_the_master_scores_full_marks(name, tried):
    _, result = tried(name)

    assert result.status == "graded", result.notes
    assert lost(name, result) == {}, result.messages
    assert [cell["error"] for cell in result.cells if cell["error"]] == []
    assert result.written, "An assignment asks for an interpretation."
    assert load(name).max_score == 20


@each_assignment
def test_the_blank_scores_nothing(name, grade):
    result = grade(name, load(name).released)

    assert result.points == {cell.name: 0 for cell in load(name).questions}


@pytest.mark.parametrize(
    ("name", "attempt"),
    [
        pytest.param(name, attempt, id=f"{name}: {attempt['name']}")
        for name in NAMES
        for attempt in attempts(name)
    ],
)
def test_an_attempt_loses_exactly_the_points_that_it_should(name, attempt, grade):
    result = grade(name, submission(name, attempt))

    assert lost(name, result) == attempt["loses"], result.messages
    assert attempt.get("says", "") in " ".join(result.messages.values())


@each_assignment
def test_the_attempts_cover_shortcuts_slips_and_another_right_answer(name):
    wrong = [attempt for attempt in attempts(name) if attempt["loses"]]

    assert any("pasted" in attempt["name"] for attempt in wrong)
    assert any("library" in attempt["name"] for attempt in wrong)
    assert any("says" in a and "library" not in a["name"] for a in wrong)
    assert len(wrong) < len(attempts(name))


@each_assignment
def test_every_check_has_a_visible_and_a_hidden_part(name):
    for cell in load(name).questions:
        if cell.role is Role.CHECK:
            assert "expect" in cell.source.partition("passed()")[0], cell.name
            assert "expect" in "".join(regions("HIDDEN TESTS", [cell])), cell.name


@each_assignment
def test_a_notebook_without_metadata_is_known_and_restored(name):
    solved = load(name).solved
    bare = [Cell(cell.source, cell.is_code) for cell in solved]

    assert [other for other in NAMES if is_attempt_at(load(other), bare)] == [name]
    assert restore(load(name), bare) == restore(load(name), solved)


@each_assignment
def test_the_exercise_is_in_step_with_its_master(name):
    stored = (ROOT / "exercises" / f"{name}.ipynb").read_text("utf-8")
    in_step = stored == release_text(ROOT / "solutions" / f"{name}.ipynb")

    assert in_step, f"Run `qrlib release {name}`."


@each_assignment
def test_the_exercise_gives_nothing_away(name):
    notebook = json.loads((ROOT / "exercises" / f"{name}.ipynb").read_bytes())
    shown = "\n".join("".join(cell["source"]) for cell in notebook["cells"])
    master = load(name).master
    written = [cell.source for cell in master if cell.role is Role.WRITTEN]
    answers = "\n".join(regions("SOLUTION", master) + written).splitlines()
    # Short lines, such as `return total`, turn up anywhere.
    secrets = [line.strip() for line in answers if len(line.strip()) > 45]

    assert [s for s in secrets + regions("HIDDEN TESTS", master) if s in shown] == []
    assert not any(cell.get("outputs") for cell in notebook["cells"])


@each_assignment
def test_the_book_lists_the_assignment(name):
    page = (ROOT / "book" / "assignments.md").read_text("utf-8")

    assert f"(../exercises/{name}.ipynb)" in page


def test_no_exercise_or_list_of_attempts_has_lost_its_master():
    others = [*(ROOT / "exercises").glob("*.ipynb"), *HERE.glob("*.toml")]

    assert {path.stem for path in others} <= set(NAMES)
