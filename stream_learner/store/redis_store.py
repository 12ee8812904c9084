"""Checkpoints in Redis: a chain of a base and its deltas, behind one head that a script swaps atomically."""

import logging
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec
import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from stream_learner.checkpoints import format
from stream_learner.checkpoints.format import Checkpoint, Header
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import CheckpointError, ConfigError, StreamLearnerError, Unavailable
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.history import Chain, Link, Note, Retired
from stream_learner.store.steering import Steering

log = logging.getLogger(__name__)

_CHUNK_BYTES = 4 << 20  # a larger value would hold up other clients
_STAGED_SECONDS = 600
_PINNED = "pinned-"  # starts the token of a pin, whose copy has a key of its own
_MISSING_RIGHT = re.compile("ACL failure in script|user executing the script can't")  # inside a script, a plain ERR
_LASTING_ERROR = re.compile("WRONGTYPE|unknown command|DB index is out of range")
_encode = msgspec.json.encode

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
# KEYS: staged. ARGV: index, chunk, seconds. It expires, so that a writer that dies leaves nothing behind.
_STAGE = "redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) redis.call('EXPIRE', KEYS[1], ARGV[3])"
# KEYS: head, staged, blob, history, then the blobs to drop.
# ARGV: epoch, parent token, token, staged fields, head's JSON, history's JSON or "" if it has not changed.
# Scripts do not roll back, so all checks come first, and the first write is the one that a full Redis refuses.
_COMMIT = """
local head = redis.call('HMGET', KEYS[1], 'epoch', 'token')
if head[2] == ARGV[3] then return 1 end
if head[1] ~= ARGV[1] or (head[2] or '') ~= ARGV[2] then return 0 end
if redis.call('HLEN', KEYS[2]) ~= tonumber(ARGV[4]) then return 0 end
redis.call('HSET', KEYS[1], 'token', ARGV[3], 'json', ARGV[5])
redis.call('RENAME', KEYS[2], KEYS[3])
redis.call('PERSIST', KEYS[3])
if ARGV[6] ~= '' then redis.call('SET', KEYS[4], ARGV[6]) end
for index = 5, #KEYS do redis.call('UNLINK', KEYS[index]) end
return 1
"""
# KEYS: steering, staged, pinned. ARGV: the pin's JSON. A retry finds nothing staged.
_PIN = """
if redis.call('EXISTS', KEYS[2]) == 0 then return end
redis.call('HSET', KEYS[1], 'pin', ARGV[1])
redis.call('RENAME', KEYS[2], KEYS[3])
redis.call('PERSIST', KEYS[3])
"""


class Fenced(StreamLearnerError):
    """Another writer has taken over, or Redis no longer holds what this one built on."""


class Head(msgspec.Struct, frozen=True):
    chain: Chain
    position: Position
    events_learned: int
    origin: str
    lag: int | None  # the events that its trainer had still to learn; None after a command

    @property
    def version(self) -> int:
        return self.chain[-1].version

    @property
    def committed_at(self) -> float:
        return self.chain[-1].committed_at

    @property
    def token(self) -> str:
        return self.chain[-1].token


@dataclass
class Loaded:
    pipeline: Pipeline
    header: Header  # of the last checkpoint in it
    chain: Chain  # what it was made from: the head's chain, unless that is damaged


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
        self._head, self._lease, self._history, self._steering, self._pinned = (
            self._prefix + key for key in ("head", "lease", "history", "steering", "pinned")
        )

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError:
            raise ConfigError(f"Redis at {self.address} refused the user or password in the redis URL") from None
        except redis.OutOfMemoryError:
            raise Unavailable(f"Redis at {self.address} is full: free memory there, or raise maxmemory") from None
        except redis.RedisError as error:
            # A demoted primary keeps its connections, while its address leads new ones to its successor.
            self._redis.connection_pool.disconnect(inuse_connections=False)
            if isinstance(error, redis.exceptions.NoPermissionError) or _MISSING_RIGHT.search(str(error)):
                raise ConfigError(
                    f"the user of Redis at {self.address} lacks a right ({error}); "
                    f"it needs ~{self._prefix}* +@read +@write +@scripting +@connection"
                ) from None
            if _LASTING_ERROR.search(str(error)):
                raise ConfigError(f"Redis at {self.address} cannot hold this pipeline's checkpoints: {error}") from None
            raise Unavailable(f"cannot use Redis at {self.address}: {error}") from None

    def _decoded(self, text: Any, kind: Any, key: str) -> Any:
        try:
            return msgspec.json.decode(text, type=kind) if text else None
        except msgspec.DecodeError:
            advice = ", then use push, rollback or reset" if key == self._head else ""
            raise CheckpointError(f"{key} in Redis is damaged; delete that key{advice}") from None

    def head(self) -> Head | None:
        with self._explained():
            return self._decoded(self._redis.hget(self._head, "json"), Head, self._head)

    def history(self) -> list[Chain]:
        """What is kept of the chains before the head's, oldest first."""
        with self._explained():
            return self._decoded(self._redis.get(self._history), list[Chain], self._history) or []

    def glance(self) -> tuple[str, Steering]:
        """The last commit's token and the steering, in one small round trip."""
        with self._explained():
            batch = self._redis.pipeline(transaction=False)  # a full Redis refuses any transaction
            batch.hget(self._head, "token")
            batch.hgetall(self._steering)
            token, fields = batch.execute()
        text = b"{%s}" % b",".join(b'"%s":%s' % field for field in fields.items())
        return (token or b"").decode(), self._decoded(text, Steering, self._steering)

    def steering(self) -> Steering:
        return self.glance()[1]

    def promote(self, model: str | None) -> None:
        """With None, the first model answers again."""
        with self._explained():
            self._redis.hset(self._steering, mapping={"promoted": _encode(model), "promoted_at": time.time()})

    def pin(self, version: int) -> None:
        loaded = self.load_version(version)
        blob, original = loaded.pipeline.checkpoint(version, loaded.header.position).encode(), loaded.chain[-1]
        link = Link(_PINNED + uuid.uuid4().hex, len(blob), version, original.committed_at)
        staged = self._stage(link, blob, self.notes([original])[0])
        self._run(_PIN, [self._steering, staged, self._pinned], [_encode(link)])

    def unpin(self) -> None:
        with self._explained():
            self._redis.hdel(self._steering, "pin")
            self._redis.unlink(self._pinned)

    def warnings(self) -> list[str]:
        """What the last active trainer found wrong with its input."""
        with self._explained():
            return msgspec.json.decode(
                self._redis.hget(self._head, "warnings") or self._redis.get(self._prefix + "warnings") or "[]"
            )

    def most_bytes(self) -> int | None:
        """The server's `maxmemory`, where it has one and this user may ask."""
        with self._explained(), suppress(redis.ResponseError):
            return self._redis.info("memory").get("maxmemory") or None
        return None

    def has_trainer(self) -> bool:
        with self._explained():
            return bool(self._redis.exists(self._lease, self._prefix + "sharing"))

    def announce(self, seconds: float, warnings: list[str]) -> None:
        """A sign of life from one of several trainers, which hold the lease only while they commit."""
        with self._explained():
            self._redis.set(self._prefix + "sharing", "", px=int(seconds * 1000))
            self._redis.hdel(self._head, "warnings")
            if warnings:  # they expire, since another trainer's silence does not end them
                self._redis.set(self._prefix + "warnings", _encode(warnings), px=int(seconds * 1000))

    def deltas_since(self, chain: Chain, head: Head) -> list[Checkpoint] | None:
        """What turns the model of `chain` into the head's, or None if the head's has to be loaded whole."""
        links = head.chain
        if chain and links[0] != chain[0] and (history := self.history()):
            links = [*history[-1], *links[1:]] if history[-1][-1].version == links[0].version else []
        return list(map(self.read, links[len(chain) :])) if chain and links[: len(chain)] == chain else None

    def read(self, link: Link) -> Checkpoint:
        with self._explained():
            chunks = [self._redis.hget(self._blob(link), str(index)) for index in range(_chunks(link.size))]
        if None in chunks:
            raise CheckpointError("it is missing")
        return format.decode(b"".join(chunks))  # type: ignore[arg-type]

    def notes(self, links: list[Link]) -> list[Note | None]:
        """None for a checkpoint that is gone."""
        with self._explained():
            batch = self._redis.pipeline(transaction=False)
            for link in links:
                batch.hget(self._blob(link), "note")
            return [
                self._decoded(text, Note, self._blob(link)) for link, text in zip(links, batch.execute(), strict=True)
            ]

    def kept(self) -> dict[int, Chain]:
        """The chain that each kept version is a part of, by version."""
        head, pin = self.head(), self.steering().pin  # the head first: a chain moves from there to the history
        chains = [head.chain if head else [], *self.history(), [pin] if pin else []]
        return dict(sorted({link.version: chain for chain in chains for link in chain}.items()))

    def load_version(self, version: int) -> Loaded:
        kept = self.kept()
        if version not in kept:
            nearest = f"; the nearest is {min(kept, key=lambda other: abs(other - version))}" if kept else ""
            raise CheckpointError(f"version {version} is not kept{nearest}. `stream-learner versions` lists them")
        loaded, damage = self.load_chain([link for link in kept[version] if link.version <= version])
        if damage or not loaded:
            raise CheckpointError(f"version {version} cannot be read: {damage}")
        return loaded

    def load(self) -> Loaded | None:
        """The newest model that is whole, or None where nothing was ever committed."""
        while head := self.head():
            loaded, damage = self.load_chain(head.chain)
            if damage and (newer := self.head()) and newer.chain[0] != head.chain[0]:
                continue  # it was replaced while we read
            for chain in () if loaded else reversed(self.history()):
                if loaded := self.load_chain(chain)[0]:
                    break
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

    def load_chain(self, chain: Chain) -> tuple[Loaded | None, CheckpointError | None]:
        """As far as it is whole, and what is wrong with the rest."""
        loaded = None
        try:
            for length, link in enumerate(chain, 1):
                checkpoint = self.read(link)
                if loaded:
                    loaded.pipeline.apply(checkpoint)
                loaded = Loaded(
                    loaded.pipeline if loaded else Pipeline.restore(checkpoint), checkpoint.header, chain[:length]
                )
        except CheckpointError as damage:
            return loaded, damage
        return loaded, None

    def acquire(self, owner: str, seconds: float, force: bool = False) -> int:
        """Take the lease and raise the epoch, which fences every earlier writer. Returns 0 if another holds it."""
        return self._run(_ACQUIRE, [self._head, self._lease], [owner, int(seconds * 1000), "force" if force else ""])

    def renew(self, owner: str, seconds: float, epoch: int, token: str | None, warnings: list[str] | None) -> None:
        """`token` is that of the last commit, or None while one is on its way."""
        arguments = [
            owner,
            int(seconds * 1000),
            epoch,
            "*" if token is None else token,
            "" if warnings is None else _encode(warnings),
        ]
        if not self._run(_RENEW, [self._head, self._lease], arguments):
            raise Fenced("the stored model is no longer this trainer's")

    def release(self, owner: str) -> None:
        self._run(_RELEASE, [self._lease], [owner])

    def commit(
        self, epoch: int, parent: Head | None, head: Head, blob: bytes, note: Note, retired: Retired | None = None
    ) -> None:
        """Make `head` current, with `blob` as its last link, unless the epoch or the parent has changed."""
        link = head.chain[-1]
        staged = self._stage(link, blob, note)
        keys = [
            self._head,
            staged,
            self._blob(link),
            self._history,
            *map(self._blob, retired.dropped if retired else ()),
        ]
        arguments = [epoch, parent.token if parent else "", link.token, _chunks(link.size) + 1, _encode(head)]
        if not self._run(_COMMIT, keys, [*arguments, _encode(retired.history) if retired else ""]):
            with self._explained():
                self._redis.unlink(staged)
            raise Fenced("the stored model is no longer this trainer's, so its commit was refused")

    def _stage(self, link: Link, blob: bytes, note: Note | None) -> str:
        staged = f"{self._prefix}staged:{link.token}"
        for index in range(_chunks(len(blob))):
            chunk = blob[index * _CHUNK_BYTES : (index + 1) * _CHUNK_BYTES]
            self._run(_STAGE, [staged], [index, chunk, _STAGED_SECONDS])
        self._run(_STAGE, [staged], ["note", _encode(note) if note else "", _STAGED_SECONDS])
        return staged

    def _run(self, script: str, keys: list[str], arguments: list[Any]) -> int:
        with self._explained():
            return self._redis.eval(script, len(keys), *keys, *arguments)

    def _blob(self, link: Link) -> str:
        return self._pinned if link.token.startswith(_PINNED) else f"{self._prefix}checkpoint:{link.token}"
