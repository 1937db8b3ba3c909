"""A notebook graded later never takes another student's row."""

import pytest

from tests.grading.sample import attempt, hand_in

WRONG = "def centre(x): return 0"


def scores(rows):
    return {student: row["score"] for student, row in rows.items()}


@pytest.mark.parametrize(
    ("first", "second", "source"),
    [
        ("a/hw.ipynb", "b/hw.ipynb", "file"),
        ("a/hw.ipynb", "a/hw.ipynb", "file"),  # Saved over the first, in Downloads.
        ("a/hw (1).ipynb", "a/hw (1).ipynb", "folder"),
        ("a/rents.ipynb", "b/rents.ipynb", "folder"),
        ("a/hw_1_2024_bob.ipynb", "b/hw_1_2024_cy.ipynb", "file"),
    ],
)
def test_two_latecomers_with_one_file_name_both_get_a_row(
    course, master, tmp_path, first, second, source
):
    def sent(name, **answers):
        path = hand_in(tmp_path / name, attempt(master, **answers))
        return path if source == "file" else path.parent

    course.grade()
    before = scores(course.grade(source=sent(first)))
    late = sent(second, centre_answer=WRONG)

    assert course.run(source=late) == 2
    assert "--student NAME" in course.said and "--replace" in course.said
    assert scores(course.grade("--student=Cy Wu", source=late)) == before | {
        "Cy Wu": "2"
    }
    assert len(before) == 2


def test_the_user_can_say_that_it_is_the_same_student(course, master, tmp_path):
    course.grade()
    again = hand_in(tmp_path / "ann.ipynb", attempt(master, centre_answer=WRONG))

    assert scores(course.grade("--replace", source=again)) == {"ann": "2"}
    assert "Replaced by a new notebook: ann." in course.said


def test_a_second_download_of_the_class_needs_no_option(course, master, tmp_path):
    hand_in(course.inbox / "bob.ipynb", attempt(master, why="Mine."))
    course.grade()
    later = course.inbox.rename(tmp_path / "inbox (1)")
    hand_in(later / "bob.ipynb", attempt(master, centre_answer=WRONG))

    assert scores(course.grade(source=later)) == {"ann": "5", "bob": "2"}


def test_a_notebook_sent_by_mail_outlasts_a_regrade_of_the_class(
    course, master, tmp_path
):
    hand_in(course.inbox / "ng_102_9002_hw.ipynb", attempt(master, centre_answer=WRONG))
    course.grade()
    course.grade(
        "--student=ng_102", source=hand_in(tmp_path / "hw.ipynb", attempt(master))
    )

    row = course.grade()["ng_102"]

    assert (row["score"], row["lms_id"], row["file"]) == ("5", "102", "hw.ipynb")
    assert "--student" in row["notes"]


def test_a_class_cannot_be_named_as_one_student(course, master):
    hand_in(course.inbox / "bob.ipynb", attempt(master))

    assert course.run("--student=ann") == 2
    assert "that of ann and bob" in course.said


def test_a_student_whose_name_changes_keeps_their_row_and_marks(course, master):
    old = (course.inbox / "ann.ipynb").rename(course.inbox / "leeann_101_9001_hw.ipynb")
    course.grade()
    course.mark(points="4")
    old.rename(course.inbox / "ngann_101_9001_hw.ipynb")

    assert scores(course.grade()) == {"leeann_101": "9"}
