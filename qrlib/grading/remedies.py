"""What to do when bubblewrap cannot make a sandbox, to judge by what it said."""

import re

from qrlib.errors import InputError

NOT_LINUX = "It needs Linux; on Windows, WSL 2 with Ubuntu provides that."
MISSING = "Install it: on Debian, Ubuntu or WSL 2, `sudo apt install bubblewrap`."
TOO_OLD = """\
This bubblewrap is older than 0.8, as Ubuntu 22.04's is. Install a newer one, and
put it first on the PATH:
    conda create --yes --prefix ~/bubblewrap --channel conda-forge bubblewrap
    export PATH=~/bubblewrap/bin:$PATH"""
APPARMOR = """\
AppArmor is in the way, as on Ubuntu 24.04. Load Ubuntu's own profile for bubblewrap,
which leaves every other program restricted:
    sudo apt install apparmor-profiles
    sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d
    sudo apparmor_parser --replace /etc/apparmor.d/bwrap-userns-restrict"""  # noqa: E501
CONTAINER = """\
Namespaces are not allowed here, as in a container with default settings. It does not
need --privileged. Start it with these options:
    docker run --user 1000 --cap-drop ALL --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined ...
    podman run --security-opt unmask=ALL ...
Outside a container, the setting user.max_user_namespaces must be above 0."""  # noqa: E501

_SYMPTOMS = {
    r"Unknown option": TOO_OLD,
    r"uid map: Permission denied|RTM_NEWADDR": APPARMOR,
    r"namespace|mount proc|make / slave|pivot_root": CONTAINER,
}


def remedy_for(said: str) -> str:
    """Return the remedy for one of bubblewrap's errors, or "" if none is known."""
    return next((cure for sign, cure in _SYMPTOMS.items() if re.search(sign, said)), "")


def refusal(reason: str, remedy: str) -> InputError:
    """Return the error for a machine that has no sandbox."""
    lines = [
        f"Submissions are other people's code and need a sandbox, but {reason}.",
        remedy,
        "You can also grade in a private GitHub repository or on Gradescope, from any "
        "computer: see book/reference/sandbox.md and hosted_grading.md. As a last "
        "resort, --no-sandbox gives submissions all your files and your network.",
    ]
    return InputError("\n".join(filter(None, lines)))
