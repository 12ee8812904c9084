"""The connection that all parts of a pipeline's store share, and what Redis's errors mean to an operator."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec
import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from stream_learner.core.errors import CheckpointError, ConfigError, Unavailable

_MISSING_RIGHT = re.compile("ACL failure in script|user executing the script can't")  # inside a script, a plain ERR
_LASTING_ERROR = re.compile("WRONGTYPE|unknown command|DB index is out of range")


class Connection:
    """A Redis client, with the prefix of one pipeline's keys. It connects when it is first used."""

    def __init__(self, url: str, name: str) -> None:
        try:
            # A replayed command is harmless: each one is idempotent, or carries a token.
            self.client = redis.Redis.from_url(url, retry=Retry(ConstantBackoff(0.1), 1), socket_keepalive=True)
            self.client.connection_pool.make_connection()  # checks the URL's options, without connecting
            if "@" in url and "@" not in urlsplit(url).netloc:
                raise ValueError
        except (ValueError, TypeError):
            raise ConfigError(
                "redis: expected a URL such as redis://:PASSWORD@host:6379/0, or rediss:// for TLS; "
                "percent-encode any / ? or # in the password"
            ) from None
        options = self.client.connection_pool.connection_kwargs
        self.address = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self._prefix = f"stream-learner:{{{name}}}:"  # the braces keep a pipeline's keys on one node

    def key(self, name: str) -> str:
        return self._prefix + name

    def script(self, lua: str) -> Callable[[list[str], list[Any]], int]:
        """Return a function that runs a script on keys and arguments. A Redis that lacks the script is sent it."""
        return self.explained()(self.client.register_script(lua))

    @contextmanager
    def explained(self) -> Iterator[redis.Redis]:
        """Lend the client, and turn its errors into `Unavailable` if waiting may mend them, or else `ConfigError`."""
        try:
            yield self.client
        except redis.AuthenticationError:
            raise ConfigError(f"Redis at {self.address} refused the user or password in the redis URL") from None
        except redis.OutOfMemoryError:
            raise Unavailable(f"Redis at {self.address} is full: free memory there, or raise maxmemory") from None
        except redis.RedisError as error:
            # A demoted primary keeps its connections, while its address leads new ones to its successor.
            self.client.connection_pool.disconnect(inuse_connections=False)
            if isinstance(error, redis.exceptions.NoPermissionError) or _MISSING_RIGHT.search(str(error)):
                raise ConfigError(
                    f"the user of Redis at {self.address} lacks a right ({error}); "
                    f"it needs ~{self._prefix}* +@read +@write +@scripting +@connection"
                ) from None
            if _LASTING_ERROR.search(str(error)):
                raise ConfigError(f"Redis at {self.address} cannot hold this pipeline's checkpoints: {error}") from None
            raise Unavailable(f"cannot use Redis at {self.address}: {error}") from None

    def decode(self, text: Any, kind: Any, key: str) -> Any:
        """Decode the JSON that was read from `key` as the type `kind`, or return None if there was none."""
        try:
            return msgspec.json.decode(text, type=kind) if text else None
        except msgspec.DecodeError:
            advice = ", then use push, rollback or reset" if key == self.key("head") else ""
            raise CheckpointError(f"{key} in Redis is damaged; delete that key{advice}") from None

    def max_memory_bytes(self) -> int | None:
        """Return the server's `maxmemory`, if it has one and this user may ask for it."""
        with self.explained(), suppress(redis.ResponseError):
            return self.client.info("memory").get("maxmemory") or None
        return None
