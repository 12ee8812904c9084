"""The whole service in one process, fed step by step."""

from harness import streams
from harness.rig import wait_for

_INVERTED = {"yes": "no", "no": "yes"}


class Running:
    def __init__(self, rig, content=None, **service):
        rig.configure(content, window=1000, checkpoint_seconds=0.05, **service)
        rig.create_topic()
        self.rig, self.service, self.events = rig, rig.start("run").ready(), []

    def send(self, batches, invert=False, change=lambda event: event):
        """Each batch of 500 is scored and committed before the next. Returns the version after the last."""
        for _ in range(batches):
            batch = streams.events(500, seed=len(self.events), first_id=len(self.events))
            self.events += [change(event | {"y": _INVERTED[event["y"]]} if invert else event) for event in batch]
            self.rig.produce(streams.records(self.events[-500:]))
            wait_for(self._is_done)
        return self.rig.head().version

    def _is_done(self):
        head, sent = self.rig.head(), len(self.events)
        is_learned = head and head.position.offsets[self.rig.deployment.events][0] >= sent
        return is_learned and self.service.metric("events_total", outcome="predicted") == sent

    def await_version(self, version):
        wait_for(lambda: self.service.metric("model_version", role="scorer") == version)

    def last_prediction(self):
        return self.rig.await_predictions(len(self.events))[-1]
