import io
import zipfile

import pytest

from qrlib.errors import InputError
from qrlib.grading import submissions
from qrlib.grading.submissions import open_submissions

LAYOUTS = {
    "plain": (
        [
            "ann.ipynb",
            "ann.pdf",
            "b.o.b.IPYNB",
            "cy.ipynb.txt",
            "Zoe\u0308.ipynb",
            "di.py",
        ],
        ["Zoë", "ann", "b.o.b", "cy", "di"],
    ),
    "zipped on a Mac": (
        ["hw1/ann.ipynb", "hw1/.DS_Store", "__MACOSX/hw1/._ann.ipynb", "hw1/bob.ipynb"],
        ["ann", "bob"],
    ),
    "a folder each": (
        ["ann/x.ipynb", "ann/.ipynb_checkpoints/x.ipynb", "ann/a.csv", "bob/x.pdf"],
        ["ann", "bob"],
    ),
    "nbgrader": (
        ["submitted/ann/hw/hw.ipynb", "submitted/bob/hw/hw.ipynb"],
        ["ann", "bob"],
    ),
    "nbgrader, one student": (["submitted/ann/hw/hw.ipynb"], ["ann"]),
    "groups": (
        ["a/ann.ipynb", "a/bob.ipynb", "a/x.csv", "b/ann.ipynb", "b/cy.ipynb"],
        ["a/ann", "a/bob", "b/ann", "b/cy"],
    ),
    "Canvas": (
        [
            "leeann_101_9001_hw.ipynb",
            "leeann_101_9002_plot_1_2_b.png",
            "leeann_102_9003_hw-1.ipynb",
            "müllerzoë_LATE_103_9004_my_work.ipynb",
            "ngbob_104_text.html",
            "emailed.ipynb",
        ],
        ["emailed", "leeann_101", "leeann_102", "müllerzoë_103", "ngbob_104"],
    ),
    "Canvas, anonymous": (
        ["anon_a1B2c_9001_hw.ipynb", "LATE_anon_12345_9002_hw.ipynb"],
        ["anon_12345", "anon_a1B2c"],
    ),
    "like Canvas": (
        [f"hw_1_{n}_x.ipynb" for n in (11, 12, 13)],
        ["hw_1_11_x", "hw_1_12_x", "hw_1_13_x"],
    ),
    "Canvas, names with marks and numbers": (
        [
            "शर्माप्रिया_5101_9001_w.ipynb",
            "ใจดีสมศักดิ์_5102_9002_w.ipynb",
            "team_1_5103_9003_w.ipynb",
            "20231234_5104_9004_w.ipynb",
            "team_2_LATE_5105_9005_01_w.ipynb",
            "ng_5106_9006_20231234_w.ipynb",
            "wu_5107_9007_6_w.ipynb",
            "li_5108_9008_Bob Ng_12_assignsubmission_file.ipynb",
        ],
        [
            *("20231234_5104", "li_5108", "ng_5106", "team_1_5103", "team_2_5105"),
            *("wu_5107", "शर्माप्रिया_5101", "ใจดีสมศักดิ์_5102"),
        ],
    ),
    "Canvas, only teams": (
        ["team_1_101_9001_w.ipynb", "team_2_102_9002_w.ipynb"],
        ["team_1_101", "team_2_102"],
    ),
    "Canvas, three notebooks each": (
        [
            f"{s}_90{s[-1]}{k}_w{k}.ipynb"
            for s in ("li_101", "ng_102")
            for k in range(3)
        ],
        ["li_101", "ng_102"],
    ),
    "Canvas, one student": (
        [f"li_101_900{k}_w{k}.ipynb" for k in range(3)],
        ["li_101"],
    ),
    "like Canvas, in two spellings": (
        ["hw_1_11_ann.ipynb", "hw_1_12_bob.ipynb", "lab_2_13_cy.ipynb"],
        ["hw_1_11_ann", "hw_1_12_bob", "lab_2_13_cy"],
    ),
    "like Canvas, with a year": (
        ["stat_301_2024_ann.ipynb", "stat_301_2024_bob.ipynb"],
        ["stat_301_2024_ann", "stat_301_2024_bob"],
    ),
    "Blackboard": (
        [
            "HW_1_a_lee_attempt_2025-03-01-10-00-00.txt",
            "HW_1_a_lee_attempt_2025-03-01-10-00-00_hw.ipynb",
            "HW_1_a_lee_attempt_2025-03-02-09-00-00_hw.ipynb",
            "HW_1_bng_attempt_2025-03-01-11-00-00.txt",
        ],
        ["a_lee", "bng"],
    ),
    "Blackboard, translated": (
        [f"HW_alee_poging_2025-03-01-10-00-00{end}" for end in (".txt", "_hw.ipynb")],
        ["alee"],
    ),
    "Brightspace": (
        [
            "index.html",
            "501-77 - Ann Lee - Oct 5, 2025 1130 PM/hw.ipynb",
            "501-77 - Ann Lee - Oct 6, 2025 905 AM/hw.ipynb",
            "502-77 - Bob Ng-Li- 6 October 2025 0905 - hw.ipynb",
        ],
        ["Ann Lee_501", "Bob Ng-Li_502"],
    ),
    "GitHub Classroom": (
        [
            f"hw-submissions/hw-{user}/{name}"
            for user in ("ann", "bob")
            for name in (".git/HEAD", "README.md", "hw.ipynb", "notes/a.ipynb")
        ],
        ["hw-ann", "hw-bob"],
    ),
    "copies of the course": (
        [
            f"{user}/course/{name}.ipynb"
            for user in ("ann", "bob")
            for name in ("book/01", "exercises/hw", "exercises/other")
        ],
        ["ann/course", "bob/course"],
    ),
    "the instructor's repository": (
        [".git/HEAD", "ann.ipynb", "bob.ipynb"],
        ["ann", "bob"],
    ),
    "Moodle": (
        [
            "Ann Lee_11_assignsubmission_file/hw.ipynb",
            "Ann Lee_11_assignsubmission_onlinetext/onlinetext.html",
            "Ann Lee_12_assignsubmission_file_/hw.ipynb",
            "Zoë Ng_13_assignsubmission_file_hw.ipynb",
            "Default group_assignsubmission_file/hw.ipynb",
        ],
        ["Ann Lee_11", "Ann Lee_12", "Default group", "Zoë Ng_13"],
    ),
}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_and_its_zip_give_one_submission_a_student(tmp_path, layout):
    names, students = LAYOUTS[layout]
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    (tmp_path / "in.zip").write_bytes(zipped(dict.fromkeys(names, "")))

    for source in ("in", "in.zip"):
        with open_submissions(tmp_path / source, "hw") as found:
            assert sorted(one.student for one in found) == students


def test_a_zip_is_never_unpacked_wherever_its_names_point(tmp_path):
    names = ["../../ann.ipynb", f"{tmp_path}/x/bob.ipynb", "..\\cy.ipynb", ".."]
    source = tmp_path / "a" / "b" / "in.zip"
    source.parent.mkdir(parents=True)
    source.write_bytes(zipped(dict.fromkeys(names, "{}")))

    with open_submissions(source, "hw") as found:
        assert [f.read() for one in found for f in one.notebooks([])] == [b"{}"] * 3
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [source]


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_ZIP_BYTES", 9999), ("MAX_ZIP_FILES", 1)]
)
def test_a_zip_past_a_limit_is_refused_from_its_index(
    tmp_path, monkeypatch, limit, value
):
    (tmp_path / "in.zip").write_bytes(
        zipped({"a.ipynb": " " * 9000, "b.ipynb": " " * 9000})
    )
    monkeypatch.setattr(submissions, limit, value)

    with pytest.raises(InputError, match="over the limit"):
        open_submissions(tmp_path / "in.zip", "hw").__enter__()


def test_files_that_cannot_be_trusted_are_not_read(tmp_path, monkeypatch, master):
    monkeypatch.setattr(submissions, "MAX_NOTEBOOK_BYTES", 500)
    (tmp_path / "ann.ipynb").symlink_to(master)
    (tmp_path / "bob.zip").write_bytes(zipped({"hw.ipynb": " " * 9000}))
    (tmp_path / "cy.zip").write_bytes(zipped({"hw.ipynb": "{}"}, zipfile.ZIP_BZIP2))

    with open_submissions(tmp_path, "hw") as found:
        for one, cause in zip(found, ["link", "over", "method"], strict=True):
            with pytest.raises(InputError, match=cause):
                next(one.notebooks([])).read()
