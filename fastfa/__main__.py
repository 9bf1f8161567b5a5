"""``python -m fastfa`` is the ``fastfa`` program."""

from fastfa.cli import run

run()
