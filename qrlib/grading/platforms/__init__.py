"""The teaching platforms: how each names a student's files and lays out its grades.

Each module has ``owners``, which says whose each downloaded file is, and ``Export``,
its gradebook.
"""

from types import ModuleType

from qrlib.grading.platforms import blackboard, brightspace, canvas, github, moodle

# Students choose part of each file's name, and can make it look like any platform's.
# Those whose part comes first, or is least easily met by chance, are tried first.
PLATFORMS: dict[str, ModuleType] = {
    "brightspace": brightspace,
    "moodle": moodle,
    "blackboard": blackboard,
    "canvas": canvas,
    "github": github,
}
