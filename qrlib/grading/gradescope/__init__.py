"""An autograder for Gradescope: `export` writes the zip, and `run` is what it runs."""
