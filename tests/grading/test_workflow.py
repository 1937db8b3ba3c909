"""The steps of .github/workflows/grade.yml, on a repository that the test sets up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from tests.grading.sample import attempt, read_rows, write_master
from tests.grading.test_gradebook import CANVAS
from tests.grading.test_submissions import zipped

WORKFLOW = Path(__file__).parents[2] / ".github" / "workflows" / "grade.yml"
STEPS = yaml.safe_load(WORKFLOW.read_bytes())["jobs"]["grade"]["steps"]


def test_a_public_repository_is_refused_before_anything_else():
    assert STEPS[0]["if"] == "${{ !github.event.repository.private }}"
    assert subprocess.run(
        ["bash", "-ec", STEPS[0]["run"]], capture_output=True
    ).returncode
    assert not any("${{" in step.get("run", "") for step in STEPS)


def test_a_class_is_graded_marked_and_uploaded_through_the_repository(
    confined, tmp_path
):
    course = tmp_path / "course"
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GITHUB_ACTOR": "instructor",
        "NAME": "hw",
        "COLUMN": "hw (8)",
    }

    def shell(script):
        subprocess.run(["bash", "-ec", script], cwd=course, env=environment, check=True)

    def push_and_run():
        shell("git add . && git commit -qm Add && git push -qu origin HEAD")
        first = [step.get("name") for step in STEPS].index("Grade")
        for step in STEPS[first:]:
            shell(step.get("run", ""))
        shell('test -z "$(git status --porcelain)" && git diff --quiet @{upstream}')

    notebook = json.dumps(attempt(write_master(course / "solutions" / "hw.ipynb")))
    (course / "submissions").mkdir()
    (course / "submissions/hw.zip").write_bytes(
        zipped({"ngbob_102_9001_a.ipynb": notebook})
    )
    (course / "submissions/hw.csv").write_text(CANVAS, "utf-8")
    shell(
        "git init -q --bare ../remote && git init -q && git remote add origin ../remote"
    )
    shell("git config user.name instructor && git config user.email ''")

    push_and_run()
    assert "answers to mark" in (course / "grades/hw/gradebook.txt").read_text("utf-8")
    marks = course / "grades/hw/marks.csv"
    marks.write_bytes(marks.read_bytes().replace(b",why,,", b",why,4,"))
    push_and_run()

    assert read_rows(course / "grades/hw/upload.csv")[3]["hw (8)"] == "9"
