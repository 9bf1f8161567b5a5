"""The shell commands. Results go to standard output; progress and errors to standard error."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from fastfa.cli.arguments import build_parser
from fastfa.errors import FastfaError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = build_parser().parse_args(arguments)
    from fastfa.compute.progress import show_progress

    log, handler = logging.getLogger("fastfa"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("fastfa: %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.WARNING if options.quiet else logging.INFO)
    try:
        with show_progress(not options.quiet):
            module, function = options.command
            getattr(import_module(f"fastfa.cli.{module}"), function)(options)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        return 1
    except (FastfaError, OSError) as error:
        log.error(f"error: {error}")
        return 1
    except MemoryError:
        log.error("error: out of memory. Lower --max-memory, or choose smaller sizes")
        return 1
    finally:
        log.removeHandler(handler)
    return 0


def _stop(number: int, frame: object) -> None:
    """Leave at once. An exception could be swallowed by the compiler, or wait for threads."""
    from fastfa.io.files import remove_temporaries

    os.write(2, b"\nfastfa: interrupted\n")
    remove_temporaries()
    os._exit(128 + number)


def run() -> None:
    """The ``fastfa`` program."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):  # nohup
            signal.signal(number, _stop)
    sys.exit(main())
