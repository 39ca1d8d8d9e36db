"""Ctrl-C ends a command with one line and status 130, wherever it strikes."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

MESSAGE = b"interrupted; the same command goes on from here\n"
_pressed = threading.Event()


def end() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError, RuntimeError, ValueError):
        sys.stdout.flush()
    os.write(2, MESSAGE)
    os._exit(130)


@contextmanager
def interruptible() -> Iterator[None]:
    """Libraries swallow a KeyboardInterrupt, or turn it into another error, so it is remembered here."""

    def pressed(*_: Any) -> None:
        if _pressed.is_set():
            end()
        _pressed.set()
        raise KeyboardInterrupt

    def unraisable(event: Any) -> None:
        if isinstance(event.exc_value, KeyboardInterrupt):
            end()
        sys.__unraisablehook__(event)

    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # A shell may have told us to ignore it.
    if is_ours:
        signal.signal(signal.SIGINT, pressed)
    sys.unraisablehook = unraisable
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, lambda *_: end())
        if _pressed.is_set():
            end()


def stop_if_interrupted() -> None:
    """For long loops, in case the exception was swallowed."""
    if _pressed.is_set():
        raise KeyboardInterrupt


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Ctrl-C waits for the block to end. A process that is started in it must unblock the signal when it is ready."""
    held: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)
