"""The two processes that grade a notebook, which never share memory or files.

One runs the student's cells and never sees a hidden check. The other runs the checks
and never runs the student's code.

| Module | Job |
|---|---|
| `main` | Starts a process, in the role that its first message gives it. |
| `answers` | The student's process. |
| `checker` | The process that decides the verdicts. |
| `remote` | The checker's stand-ins for the student's functions and objects. |
| `arguments` | What goes to the student: pickles, which only that side loads. |
| `data` | What comes back: JSON, which builds nothing but plain values. |
| `shell`, `channel` | IPython, and the pipe to the ``qrlib`` command. |
"""
