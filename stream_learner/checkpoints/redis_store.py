"""Checkpoints in Redis: a chain of a base and its deltas, behind one head that a script swaps atomically."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec
import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from stream_learner.checkpoints import format
from stream_learner.checkpoints.format import Checkpoint, Header, Position
from stream_learner.errors import CheckpointError, ConfigError, StreamLearnerError, Unavailable
from stream_learner.pipeline import Pipeline

log = logging.getLogger(__name__)

_CHUNK_BYTES = 4 << 20  # a larger value would hold up other clients
_STAGED_SECONDS = 600

# KEYS: head, lease. ARGV: owner, milliseconds, "force" or "". Returns the new epoch, or 0.
_ACQUIRE = """
local holder = redis.call('GET', KEYS[2])
if holder and holder ~= ARGV[1] and ARGV[3] ~= 'force' then return 0 end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
return redis.call('HINCRBY', KEYS[1], 'epoch', 1)
"""
# KEYS: head, lease. ARGV: owner, milliseconds, epoch, token, warnings. A lapsed lease is taken up again.
_RENEW = """
local head = redis.call('HMGET', KEYS[1], 'epoch', 'token')
if head[1] ~= ARGV[3] or (head[2] or '') ~= ARGV[4] then return 0 end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
redis.call('HSET', KEYS[1], 'warnings', ARGV[5])
return 1
"""
# KEYS: lease. ARGV: owner.
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"
# KEYS: staged. ARGV: index, chunk, seconds. It expires, so that a writer that dies leaves nothing behind.
_STAGE = "redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) redis.call('EXPIRE', KEYS[1], ARGV[3])"
# KEYS: head, staged, blob, then the blobs to drop. ARGV: epoch, parent token, token, chunks, head's JSON.
# Scripts do not roll back, so all checks come first, and the first write is the one that a full Redis refuses.
_COMMIT = """
local head = redis.call('HMGET', KEYS[1], 'epoch', 'token')
if head[2] == ARGV[3] then return 1 end
if head[1] ~= ARGV[1] or (head[2] or '') ~= ARGV[2] then return 0 end
if redis.call('HLEN', KEYS[2]) ~= tonumber(ARGV[4]) then return 0 end
redis.call('HSET', KEYS[1], 'token', ARGV[3], 'json', ARGV[5])
redis.call('RENAME', KEYS[2], KEYS[3])
redis.call('PERSIST', KEYS[3])
for index = 4, #KEYS do redis.call('UNLINK', KEYS[index]) end
return 1
"""


class Fenced(StreamLearnerError):
    """Another writer has taken over, or Redis no longer holds what this one built on."""


class Link(msgspec.Struct, frozen=True):
    token: str
    size: int


class Head(msgspec.Struct, frozen=True):
    version: int
    chain: list[Link]  # a base, then its deltas
    previous_chain: list[Link]  # kept in case the base is damaged
    position: Position
    events_learned: int
    committed_at: float

    @property
    def token(self) -> str:
        return self.chain[-1].token


@dataclass
class Loaded:
    pipeline: Pipeline
    header: Header  # of the last checkpoint in it
    chain: list[Link]  # what it was made from: the head's chain, unless that is damaged
    head: Head


def _chunks(size: int) -> int:
    return -(-size // _CHUNK_BYTES)


class RedisStore:
    def __init__(self, url: str, name: str) -> None:
        try:
            # A replayed command is harmless: each one is idempotent, or carries a token.
            self._redis = redis.Redis.from_url(url, retry=Retry(ConstantBackoff(0.1), 1), socket_keepalive=True)
            self._redis.connection_pool.make_connection()  # checks the URL's options, without connecting
            if "@" in url and "@" not in urlsplit(url).netloc:
                raise ValueError
        except (ValueError, TypeError):
            raise ConfigError(
                "redis: expected a URL such as redis://:PASSWORD@host:6379/0, or rediss:// for TLS; "
                "percent-encode any / ? or # in the password"
            ) from None
        options = self._redis.connection_pool.connection_kwargs
        self.address = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self._prefix = f"stream-learner:{{{name}}}:"  # the braces keep a pipeline's keys on one node
        self._head, self._lease = self._prefix + "head", self._prefix + "lease"

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (redis.AuthenticationError, redis.exceptions.NoPermissionError):
            raise ConfigError(f"Redis at {self.address} refused the user or password in the redis URL") from None
        except redis.OutOfMemoryError:
            raise Unavailable(f"Redis at {self.address} is full: free memory there, or raise maxmemory") from None
        except redis.RedisError as error:
            raise Unavailable(f"cannot use Redis at {self.address}: {error}") from None

    def head(self) -> Head | None:
        with self._explained():
            text = self._redis.hget(self._head, "json")
        try:
            return msgspec.json.decode(text, type=Head) if text else None
        except msgspec.DecodeError:
            raise CheckpointError(
                f"{self._head} in Redis is damaged; delete that key, then use push or reset"
            ) from None

    def warnings(self) -> list[str]:
        """What the last active trainer found wrong with its input."""
        with self._explained():
            return msgspec.json.decode(self._redis.hget(self._head, "warnings") or "[]")

    def has_trainer(self) -> bool:
        with self._explained():
            return bool(self._redis.exists(self._lease))

    def read(self, link: Link) -> Checkpoint:
        with self._explained():
            chunks = [self._redis.hget(self._blob(link.token), str(index)) for index in range(_chunks(link.size))]
        if None in chunks:
            raise CheckpointError("it is missing")
        return format.decode(b"".join(chunks))  # type: ignore[arg-type]

    def load(self) -> Loaded | None:
        """The newest model that is whole, or None where nothing was ever committed."""
        while head := self.head():
            loaded, damage = self._load_chain(head.chain, head)
            if damage and (newer := self.head()) and newer.chain[0] != head.chain[0]:
                continue  # it was replaced while we read
            loaded = loaded or self._load_chain(head.previous_chain, head)[0]
            if loaded is None:
                raise CheckpointError(
                    f"no checkpoint in Redis can be read ({damage}); "
                    "`stream-learner push` puts a saved model in its place, and `stream-learner reset` an empty one"
                )
            if damage:
                log.error(
                    "a checkpoint cannot be read (%s); using version %d, the last good one",
                    damage,
                    loaded.header.version,
                )
            return loaded
        return None

    def _load_chain(self, chain: list[Link], head: Head) -> tuple[Loaded | None, CheckpointError | None]:
        loaded = None
        try:
            for length, link in enumerate(chain, 1):
                checkpoint = self.read(link)
                if loaded:
                    checkpoint.apply(loaded.pipeline)
                loaded = Loaded(
                    loaded.pipeline if loaded else checkpoint.restore(), checkpoint.header, chain[:length], head
                )
        except CheckpointError as damage:
            return loaded, damage
        return loaded, None

    def acquire(self, owner: str, seconds: float, force: bool = False) -> int:
        """Take the lease and raise the epoch, which fences every earlier writer. Returns 0 if another holds it."""
        return self._run(_ACQUIRE, [self._head, self._lease], [owner, int(seconds * 1000), "force" if force else ""])

    def renew(self, owner: str, seconds: float, epoch: int, token: str, warnings: list[str]) -> None:
        arguments = [owner, int(seconds * 1000), epoch, token, msgspec.json.encode(warnings)]
        if not self._run(_RENEW, [self._head, self._lease], arguments):
            raise Fenced("the stored model is no longer this trainer's")

    def release(self, owner: str) -> None:
        self._run(_RELEASE, [self._lease], [owner])

    def commit(self, epoch: int, parent: Head | None, head: Head, blob: bytes) -> None:
        """Make `head` current, with `blob` as its last link, unless the epoch or the parent has changed."""
        staged = f"{self._prefix}staged:{head.token}"
        kept = {*head.chain, *head.previous_chain}
        dropped = [link for link in (*parent.chain, *parent.previous_chain) if link not in kept] if parent else []
        for index in range(_chunks(len(blob))):
            self._run(
                _STAGE, [staged], [index, blob[index * _CHUNK_BYTES : (index + 1) * _CHUNK_BYTES], _STAGED_SECONDS]
            )
        keys = [self._head, staged, *(self._blob(link.token) for link in (head.chain[-1], *dropped))]
        arguments = [epoch, parent.token if parent else "", head.token, _chunks(len(blob)), msgspec.json.encode(head)]
        if not self._run(_COMMIT, keys, arguments):
            with self._explained():
                self._redis.unlink(staged)
            raise Fenced("the stored model is no longer this trainer's, so its commit was refused")

    def _run(self, script: str, keys: list[str], arguments: list[Any]) -> int:
        with self._explained():
            return self._redis.eval(script, len(keys), *keys, *arguments)

    def _blob(self, token: str) -> str:
        return f"{self._prefix}checkpoint:{token}"
