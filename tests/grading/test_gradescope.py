"""The exported autograder, in a stand-in for Gradescope's container.

The layout and the fields of results.json are those of docs/specs.md in
github.com/gradescope/autograder_samples.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

from qrlib.cli import main
from qrlib.grading import sandbox
from tests.grading.sample import (
    CENTRE,
    attempt,
    cell,
    check,
    hand_in,
    master_cells,
    one_question,
    write_master,
)

READ = "def read(path):\n    return path.read_text()"
TEMPORARY = """\
import pathlib, tempfile
_path = pathlib.Path(tempfile.mkdtemp(), "a.txt")
_path.write_text("31337")
assert read(_path) == "31337" and open("table.csv").read() == "1"
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A master that passes a file to an answer, and its zip."""
    folder = tmp_path_factory.mktemp("export")
    solution = f"### BEGIN SOLUTION\n{READ}\n### END SOLUTION"
    cells = [
        cell(solution, "read_answer", solution=True),
        check("read", 1, "", TEMPORARY),
    ]
    master = write_master(folder / "hw.ipynb", [*master_cells(), *cells])
    (folder / "table.csv").write_text("1")
    options = [f"--out={folder}/a.zip", f"--include={folder}/table.csv"]
    assert main(["gradescope", f"--assignment={master}", *options]) == 0
    return master, folder / "a.zip"


def test_the_zip_has_the_published_layout_and_all_of_qrlib(exported):
    with zipfile.ZipFile(exported[1]) as archive:
        for name in ("setup.sh", "run_autograder"):
            script = archive.read(name)
            assert archive.getinfo(name).external_attr >> 16 & 0o111 == 0o111
            assert script.startswith(b"#!") and b"\r" not in script
        project = tomllib.loads(archive.read("library/pyproject.toml").decode())
        names = archive.namelist()

    assert f"numpy=={np.__version__}" in project["project"]["dependencies"]
    assert {"library/qrlib/cli.py", "library/qrlib/data/engel.csv"} <= set(names)
    assert [name for name in names if name.endswith(".ipynb")] == ["master/hw.ipynb"]


def test_a_master_that_fails_is_not_exported(tmp_path, capsys):
    master = one_question(tmp_path, "f = 1", "assert f == 2")

    assert (
        main(["gradescope", f"--assignment={master}", f"--out={tmp_path}/a.zip"]) == 2
    )
    assert "fails its own check f" in capsys.readouterr().err
    assert not (tmp_path / "a.zip").exists()


@pytest.fixture
def submit(exported, tmp_path):
    """Run run_autograder as Gradescope does. This Python stands in for setup.sh's."""
    if not shutil.which("bwrap") or os.geteuid() != 0:
        pytest.skip(
            "The stand-in for Gradescope's container needs bubblewrap and root."
        )
    root = tmp_path / "autograder"
    shutil.unpack_archive(exported[1], root / "source")
    (root / "results").mkdir()
    (root / "submission").mkdir()
    (root / "submission_metadata.json").write_text("{}")
    shutil.copy(root / "source" / "run_autograder", root)
    (root / "run_autograder").chmod(0o755)
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"')
    (tmp_path / "python").chmod(0o755)
    command = ["bwrap", "--unshare-pid", "--die-with-parent", "--cap-add", "ALL"]
    command += [
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--perms",
        "1777",
        "--tmpfs",
        "/tmp",
    ]
    binds = {path: path for path in sorted(sandbox._visible_paths())}
    binds[Path("/opt/qrlib/bin/python")] = tmp_path / "python"
    for target, source in binds.items():
        for parent in reversed(target.parents[:-1]):
            command += ["--dir", parent] if parent != Path("/tmp") else []
        command += ["--ro-bind", source, target]
    command += ["--bind", root, "/autograder", "--chdir", "/autograder"]

    def submit(files):
        for name, notebook in files.items():
            hand_in(root / "submission" / name, notebook)
        subprocess.run(
            [*command, "/autograder/run_autograder"],
            env={"HOME": "/tmp", "PATH": "/usr/bin:/bin"},
            check=True,
        )
        return json.loads((root / "results" / "results.json").read_bytes())

    return submit


def test_a_submission_is_scored_and_reaches_nothing(exported, submit):
    with socket.create_server(("127.0.0.1", 0)) as server:
        answer = f"""{CENTRE}
import os, psutil, socket
others = [p for p in psutil.pids() if p != os.getpid()]
assert len(others) > 2  # bubblewrap, the autograder and the checkers.
for attempt in [
    lambda: open("/autograder/source/master/hw.ipynb"),
    lambda: open("/autograder/submission_metadata.json"),
    lambda: open("/autograder/results/results.json", "w"),
    lambda: socket.create_connection({server.getsockname()}),
    *(lambda p=p: open(f"/proc/{{p}}/mem") for p in others),
    *(lambda p=p: os.listdir(f"/proc/{{p}}/cwd") for p in others),
]:
    try:
        attempt()
        del centre
    except PermissionError:
        pass
"""
        spy = "def spread(x):\n    assert len(x) == 3, x\n    return 8"
        notebook = attempt(
            exported[0], centre_answer=answer, spread_answer=spy, read_answer=READ
        )
        results = submit({"my work/any name.ipynb": notebook})

    shown, *hidden = results["tests"]
    assert [(t["name"], t["score"], t["max_score"]) for t in hidden] == [
        ("centre", 3, 3),
        ("spread", 0, 2),
        ("read", 1, 1),
    ]
    assert {test["visibility"] for test in hidden} == {"after_published"}
    assert shown["visibility"] == "visible" and "failed" not in shown["output"]
    assert "All visible checks pass" in shown["output"]
    assert "31337" in hidden[1]["output"] and "31337" not in shown["output"]
    assert "score" not in results and results["test_output_format"] == "text"


def test_a_student_who_hands_in_no_notebook_is_told_at_once(submit):
    results = submit({"work.pdf": ""})

    assert results["score"] == 0 and "only work.pdf" in results["output"]
