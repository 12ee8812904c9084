"""Whether a pipeline has a live trainer, and what its trainers warn of."""

import msgspec

from stream_learner.store.connection import Connection


class Heartbeats:
    """The trainers' signs of life. A sole trainer's is its lease, with whose renewal it stores its warnings."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._head, self._sharing, self._warnings = map(connection.key, ("head", "sharing", "warnings"))

    def send(self, seconds: float, warnings: list[str]) -> None:
        """Show for `seconds` that one of several trainers is alive. They hold the lease only while they commit."""
        with self._connection.explained() as client:
            client.set(self._sharing, "", px=int(seconds * 1000))
            client.hdel(self._head, "warnings")
            if warnings:  # they expire, since another trainer's silence does not end them
                client.set(self._warnings, msgspec.json.encode(warnings), px=int(seconds * 1000))

    def has_trainer(self) -> bool:
        with self._connection.explained() as client:
            return bool(client.exists(self._connection.key("lease"), self._sharing))

    def warnings(self) -> list[str]:
        """Return what the last active trainer found wrong with its input."""
        with self._connection.explained() as client:
            return msgspec.json.decode(client.hget(self._head, "warnings") or client.get(self._warnings) or "[]")
