"""What grading found for one submission."""

from dataclasses import dataclass, field
from enum import StrEnum

UNANSWERED = "Not answered yet."


class Status(StrEnum):
    """How grading went. Where several apply, the sheet shows the first."""

    UNREADABLE = "unreadable"
    WRONG_ASSIGNMENT = "wrong assignment"
    TAMPERED = "checks tampered with"  # Found only in results of format 1.
    TIMED_OUT = "timed out"
    KERNEL_DIED = "kernel died"
    CHANGED = "changed or missing cells"
    GRADED = "graded"


@dataclass
class Result:
    """The automatic part of a grade.

    Attributes
    ----------
    status : Status
    notes : list of str
        The causes behind the status.
    points : dict
        Points by question. A question that could not be judged is left out, which
        is not the same as 0.
    messages : dict
        Why each failed question failed.
    written : dict
        The text of each answer that needs marking by hand.
    cells : list of dict
        The notebook as it ran, without hidden checks, for the feedback page.
    attached : dict
        A fingerprint of the pictures attached to each written answer that has any.
    """

    status: Status
    notes: list[str] = field(default_factory=list)
    points: dict[str, float] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)
    cells: list[dict] = field(default_factory=list)
    attached: dict[str, str] = field(default_factory=dict)
