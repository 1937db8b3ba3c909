#!/usr/bin/env bash
# Gradescope runs this for each submission, as root.
exec /opt/qrlib/bin/python -I -m qrlib.grading.gradescope.run /autograder
