"""The shell commands. Results go to standard output; progress and errors to standard error."""

import ctypes
import gc
import io
import logging
import os
import signal
import socket
import sys
import threading
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from fastfa.cli.arguments import build_parser
from fastfa.cli.first_run import compiling_ahead
from fastfa.cli.messages import ShellFormatter
from fastfa.compute import allocator
from fastfa.errors import FastfaError, UnusableRecordingsError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    return _run_command(build_parser().parse_args(arguments))


def _run_command(options: Namespace) -> int:
    from fastfa.compute.progress import show_progress
    from fastfa.files import protecting_inputs

    log, handler = logging.getLogger("fastfa"), logging.StreamHandler()
    handler.setFormatter(ShellFormatter(can_skip="skip_unusable" in options))
    log.addHandler(handler)
    log.setLevel(logging.WARNING if options.quiet else logging.INFO)
    try:
        with show_progress(not options.quiet and sys.stderr.isatty()), protecting_inputs():
            module, function = options.command
            getattr(import_module(f"fastfa.cli.{module}"), function)(options)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        return 1
    except UnusableRecordingsError as error:  # the only message of several lines
        log.error(error, extra={"lines": f"error: {error}".split("\n")})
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


def _stop_on_signal(receiver: socket.socket) -> None:
    """Clean up and leave. On a thread of its own, this need not wait for a long call to return."""
    (number,) = receiver.recv(1)
    from fastfa.files import remove_temporaries

    with suppress(OSError):
        os.write(2, b"\nfastfa: interrupted\n")
    remove_temporaries()
    if os.name == "posix":
        # A shell script stops only if its command dies of the signal. The signal module can
        # restore that default from the main thread alone.
        ctypes.pythonapi.PyOS_setsig(number, ctypes.c_void_p(int(signal.SIG_DFL)))
        signal.raise_signal(number)
    os._exit(128 + number)


def run() -> None:
    """The ``fastfa`` program."""
    # By default OpenBLAS's idle threads spin for a while, on the cores that ours need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())  # stays open until the process ends
    watcher = threading.Thread(target=_stop_on_signal, args=(receiver,), daemon=True)
    watcher.start()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):  # nohup
            signal.signal(number, lambda *_: watcher.join())
    gc.set_threshold(200_000)  # importing Numba makes many objects, and hardly any garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may lie outside the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args()
    if "max_memory" in options and not options.max_memory:  # heavy work, with no cap to keep to
        allocator.allow_keeping()
    with compiling_ahead(options):
        status = _run_command(options)
    gc.freeze()  # collecting Numba's objects on the way out would take a noticeable time
    sys.exit(status)
