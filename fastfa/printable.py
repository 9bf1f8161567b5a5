"""Keep users' text from acting on a screen, or on the file that it is written to."""

import re

# Control characters, line separators, marks that reorder text, and bytes that are no character.
# Every script's own spaces and joiners are harmless, and belong in names.
UNPRINTABLE = re.compile(
    "[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def is_printable(text: str) -> bool:
    """Whether text can be shown as it is."""
    return not UNPRINTABLE.search(text)


def printable(text: object) -> str:
    """Text with each unprintable character written as Python's escape for it."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))
