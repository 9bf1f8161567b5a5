"""Word the library's messages for the shell."""

import logging
import re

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


class ShellFormatter(logging.Formatter):
    """Puts the program's name first, and turns `max_memory` into --max-memory."""

    def format(self, record: logging.LogRecord) -> str:
        return "fastfa: " + _KEYWORD.sub(_as_flag, record.getMessage())


def _as_flag(keyword: re.Match[str]) -> str:
    name, value = keyword.groups()
    if (written := keyword[0].strip("`")) in _FLAGS:
        return _FLAGS[written]
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    return flag if value in (None, "True") else flag + " " + value.strip("'\"")
