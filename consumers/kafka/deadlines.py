"""Time limits for calls to Kafka. Both clients have calls that can otherwise wait for ever."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")
REQUEST_SECONDS = 10
METADATA_SECONDS = 10  # how soon added partitions are noticed
_CLOSE_SECONDS = 3


def in_time(call: Callable[[], Result], seconds: float) -> Result:
    """Run a call, or raise `TimeoutError`. A call that is given up ends with its client, or with the process."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise TimeoutError(f"no answer in {seconds:g} seconds") from None


def close_quietly(close: Callable[[], Any]) -> None:
    """Close a client and ignore any error. It is being dropped, often after an earlier one."""
    with suppress(Exception):
        in_time(close, _CLOSE_SECONDS)
