"""The lease that lets one process at a time write a pipeline's checkpoints."""

import threading
import uuid
from collections.abc import Callable
from contextlib import suppress

import msgspec

from stream_learner.core.errors import StreamLearnerError, Unavailable
from stream_learner.store.connection import Connection

# KEYS: head, lease. ARGV: owner, milliseconds, "force" or "". Returns the new epoch, or 0.
_ACQUIRE = """
local holder = redis.call('GET', KEYS[2])
if holder and holder ~= ARGV[1] and ARGV[3] ~= 'force' then return 0 end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
return redis.call('HINCRBY', KEYS[1], 'epoch', 1)
"""
# KEYS: head, lease. ARGV: owner, milliseconds, epoch, token or "*", warnings or "". A lapsed lease is taken up again.
_RENEW = """
local head = redis.call('HMGET', KEYS[1], 'epoch', 'token')
if head[1] ~= ARGV[3] or (ARGV[4] ~= '*' and (head[2] or '') ~= ARGV[4]) then return 0 end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
if ARGV[5] ~= '' then redis.call('HSET', KEYS[1], 'warnings', ARGV[5]) end
return 1
"""
# KEYS: lease. ARGV: owner.
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"
ANY_TOKEN = "*"


class Fenced(StreamLearnerError):
    """Another writer has taken over, or Redis no longer holds what this one built on."""


class Lease:
    """A lock that expires. Each acquisition raises the epoch, a fencing token without which no commit is accepted."""

    def __init__(self, connection: Connection, seconds: float) -> None:
        self._acquire, self._renew, self._release = map(connection.script, (_ACQUIRE, _RENEW, _RELEASE))
        self._head_key, self._key = connection.key("head"), connection.key("lease")
        self._owner, self._milliseconds = uuid.uuid4().hex, int(seconds * 1000)
        self._released = threading.Event()
        self._renewer: threading.Thread | None = None
        self.epoch = 0  # 0 while the lease is not held

    def acquire(self, force: bool = False) -> bool:
        """Try to take the lease, which fences every earlier holder. `force` takes it from a live one."""
        arguments = [self._owner, self._milliseconds, "force" if force else ""]
        self.epoch = self._acquire([self._head_key, self._key], arguments)
        return bool(self.epoch)

    def renew(self, token: str = ANY_TOKEN, warnings: list[str] | None = None) -> None:
        """Extend the lease and store any `warnings`, or raise `Fenced` if the epoch or the head's `token` differs."""
        encoded = "" if warnings is None else msgspec.json.encode(warnings)
        if not self._renew([self._head_key, self._key], [self._owner, self._milliseconds, self.epoch, token, encoded]):
            raise Fenced("the stored model is no longer this trainer's")

    def keep_alive(self, is_working: Callable[[], bool] = lambda: True) -> None:
        """Renew the lease from a thread until `release`, so that a slow step does not lose it, but a stuck one does."""

        def renew_until_released() -> None:
            while not self._released.wait(self._milliseconds / 1000 / 4):
                with suppress(StreamLearnerError):  # the next commit reports it
                    if is_working():
                        self.renew()

        self._released.clear()
        self._renewer = threading.Thread(target=renew_until_released, name="lease", daemon=True)
        self._renewer.start()

    def release(self) -> None:
        self._released.set()
        if self._renewer:
            self._renewer.join()
        self.epoch = 0
        with suppress(Unavailable):  # the lease then expires
            self._release([self._key], [self._owner])
