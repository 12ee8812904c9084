"""Stopping in good order on a signal."""

import signal
import threading


def stop_on_signals() -> threading.Event:
    """Return an event that SIGTERM, SIGINT or SIGHUP sets. A second Ctrl-C interrupts at once."""
    stopping = threading.Event()

    def handle(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # From another thread, because the one that this interrupts may hold the event's lock.
        threading.Thread(target=stopping.set).start()

    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), handle)
    return stopping


def wait_for_stop(stopping: threading.Event) -> None:
    """Wait in short steps: a signal that another thread receives does not wake this one, which must run its handler."""
    while not stopping.wait(0.1):
        pass
