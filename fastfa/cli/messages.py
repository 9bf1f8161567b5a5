"""Word the library's messages for the shell."""

import logging
import re

from fastfa.printable import printable

_KEYWORD = re.compile(r"`(\w+)(?:=([^`]+))?`")
_FLAGS = {
    "calibration=False": "--no-calibration",
    "calibration": "--no-calibration",
    "profile=False": "--no-profile",
    "profile": "--no-profile",
    "augment": "--no-augment",
    "random_state": "--seed",
    "front_end": "a front-end option",
    "enrolment": "--enrol",
    "miss": "--miss-cost",
    "false_alarm": "--false-alarm-cost",
}


_SKIPPING = re.compile(r", or [\w ]+ with `skip_unusable=True`")


class ShellFormatter(logging.Formatter):
    """Puts the program's name first, turns `max_memory` into --max-memory, and escapes names.

    ``can_skip`` says whether the command has --skip-unusable, which is otherwise not advised.
    """

    def __init__(self, can_skip: bool) -> None:
        super().__init__()
        self._can_skip = can_skip

    def format(self, record: logging.LogRecord) -> str:
        lines = getattr(record, "lines", None) or [record.getMessage()]
        text = "\n".join(map(printable, lines))
        if not self._can_skip:
            text = _SKIPPING.sub("", text)
        return "fastfa: " + _KEYWORD.sub(_as_flag, text)


def _as_flag(keyword: re.Match[str]) -> str:
    name, value = keyword.groups()
    if (written := keyword[0].strip("`")) in _FLAGS:
        return _FLAGS[written]
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    return flag if value in (None, "True") else flag + " " + value.strip("'\"")
