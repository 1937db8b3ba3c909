#!/usr/bin/env bash
# Gradescope runs this once, as root, to build the image.
set -euo pipefail

export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install -y --no-install-recommends libseccomp2 python3-venv

# The image's own Python may be too old, so uv fetches one where all users can read it.
python3 -m venv /opt/uv
/opt/uv/bin/pip install uv
export UV_PYTHON_INSTALL_DIR=/opt/python
/opt/uv/bin/uv venv --python "$(cat /autograder/source/python-version)" /opt/qrlib
/opt/uv/bin/uv pip install --python /opt/qrlib --compile-bytecode --link-mode copy \
    /autograder/source/library

# A master that fails here should stop the build, and not the first student.
/opt/qrlib/bin/python -I -m qrlib.grading.gradescope.run /autograder --master-only
