"""A writer of checkpoints, without Kafka."""

from harness import streams
from stream_learner.checkpoints.position import Position
from stream_learner.store.writer import Writer


class Training:
    def __init__(self, store, seconds=30, history_bytes=1 << 30):
        self.writer, self.model = Writer(store, seconds, history_bytes), streams.pipeline(models=streams.ALL_MODELS)
        self.is_active = self.writer.acquire()

    def commit(self, events=100):
        self.model.learn(streams.events(events, seed=self.model.events_learned))
        return self.writer.commit(self.model, Position({"topic": {0: self.model.events_learned}}))
