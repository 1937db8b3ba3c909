import json
import re
from pathlib import Path

import pytest
from nbformat.v4 import new_markdown_cell

from qrlib import cli
from qrlib.cli import main
from qrlib.grading import commands
from qrlib.grading.assignment import Assignment
from qrlib.grading.release import release_text
from tests.grading.sample import CENTRE, attempt, hand_in

MASTER = Path(__file__).parents[2] / "solutions" / "munich_rent.ipynb"


@pytest.fixture
def check(warm, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(commands, "launch_in", lambda _: warm())

    def check(notebook, *options):
        status = main(["check", str(hand_in(tmp_path / "a.ipynb", notebook)), *options])
        return status, "".join(capsys.readouterr())

    return check


def test_a_right_notebook_passes_and_runs_in_its_own_folder(master, tmp_path, capsys):
    (tmp_path / "beside.txt").touch()
    answer = f"open('beside.txt').close()\n{CENTRE}"
    path = hand_in(tmp_path / "mine.ipynb", attempt(master, centre_answer=answer))

    assert main(["check", str(path)]) == 0
    assert "All visible checks pass" in capsys.readouterr().out


def test_a_wrong_answer_is_explained(check, master):
    status, said = check(attempt(master, centre_answer="centre = np.mean"))

    assert status == 1
    assert "centre  FAILS  The centre should be 2, but is 4." in said
    assert "spread  passes" in said


def test_an_edited_check_does_not_pass_quietly(check, master):
    status, said = check(attempt(master, centre="pass"))

    assert status == 1 and "centre  NOT CHECKED  The check has been edited" in said
    assert "All visible checks pass" not in said


def test_a_notebook_without_metadata_is_checked_against_a_fresh_copy(
    check, master, tmp_path
):
    fresh = hand_in(tmp_path / "fresh.ipynb", attempt(master))
    notebook = attempt(master)
    for cell in notebook["cells"]:
        cell["metadata"] = {}

    status, said = check(notebook)

    assert status == 2 and "--assignment" in said
    assert check(notebook, f"--assignment={fresh}")[0] == 0


def test_without_the_extra_the_command_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(cli, "find_spec", lambda _: None)

    assert main(["release"]) == 2
    assert 'pip install ".[grading]"' in capsys.readouterr().err


def finished(without=lambda name, text: False):
    """Return a real assignment as a student finishes it, less some cells."""
    notebook = json.loads(release_text(MASTER))
    kept = []
    solved = Assignment.from_master(MASTER).solved
    for cell, right in zip(notebook["cells"], solved, strict=True):
        if not without(right.name, right.source):
            kept.append(cell | {"source": right.source})
    return notebook | {"cells": kept}


def test_questions_are_named_as_the_notebook_numbers_them(check):
    status, said = check(finished())

    assert status == 0 and "All visible checks pass" in said
    assert [line[:2] for line in said.splitlines()[:7]] == [
        f"{n}." for n in range(1, 8)
    ]
    assert re.search(r"^2. One round of the two-step method +passes$", said, re.M)
    assert re.search(r"^5. Read the table +will be marked by hand$", said, re.M)
    assert "not answered" not in said and "two_step" not in said


def test_a_removed_check_is_named(check):
    status, said = check(finished(lambda name, _: name == "two_step"))

    assert status == 1 and "All visible checks pass" not in said
    assert re.search(r"^2. One round.* NOT CHECKED  Its check cell is miss", said, re.M)


def test_a_question_removed_whole_is_noticed(check):
    status, said = check(
        finished(lambda name, text: name == "verdict" or "# 7." in text)
    )

    assert status == 1 and "add up to 17 points, not 20" in said


def test_a_fresh_copy_puts_a_removed_check_back(check, tmp_path):
    fresh = tmp_path / "fresh.ipynb"
    fresh.write_text(release_text(MASTER), "utf-8")

    status, said = check(
        finished(lambda n, _: n == "two_step"), f"--assignment={fresh}"
    )

    assert status == 0 and "The check of question 2 is missing." in said
    assert re.search(r"^2. One round of the two-step method +passes$", said, re.M)


@pytest.mark.parametrize("place", [3, 6])
@pytest.mark.parametrize("names_itself", [False, True])
def test_a_removed_check_is_noticed_without_headings(
    check, master, tmp_path, place, names_itself
):
    notebook = attempt(master)
    del notebook["cells"][place]

    status, said = check(notebook, *[f"--assignment={tmp_path}/a.ipynb"] * names_itself)

    assert status == 1 and "NOT CHECKED" in said and "All visible" not in said


@pytest.mark.parametrize(
    ("typed", "below", "verdict"),
    [
        ("It is robust.", [], "will be marked by hand"),
        ("YOUR ANSWER HERE", ["It is robust."], "will be marked by hand"),
        ("YOUR ANSWER HERE", [], "not answered yet"),
        ("YOUR ANSWER HERE \r\n", ["## The end"], "not answered yet"),
        ("", [], "not answered yet"),
    ],
)
def test_a_written_answer_is_known_for_what_it_is(check, master, typed, below, verdict):
    notebook = attempt(master, why=typed)
    notebook["cells"] += map(new_markdown_cell, below)

    assert f"why     {verdict}" in check(notebook)[1]
