"""Random faults against real servers and processes while events flow, and the audit afterwards."""

import json
import random
import signal
import threading
import time
from collections import Counter

import numpy as np

from consumers.admin.status import status
from harness import streams
from harness.rig import wait_for
from stream_learner import Pipeline

FAILOVER_SECONDS = 2
_BAD_EVERY = 97


class Storm:
    def __init__(self, rig, servers, seed):
        self._rig, self._servers, self._random = rig, servers, random.Random(seed)
        self._running = {
            role: [rig.start(role) for _ in range(count)]
            for role, count in (("trainer", 2), ("scorer", 1), ("evaluator", 1))
        }
        self.injected = Counter()
        for process in self.processes:
            process.ready()

    @property
    def processes(self):
        return [process for processes in self._running.values() for process in processes]

    def schedule(self, count):
        """Every kind of fault comes up once before any comes up again."""
        faults = [
            self.kill_trainer,
            self.kill_trainer_in_commit,
            self.kill_scorer,
            self.kill_scorer,
            self.kill_evaluator,
        ]
        faults += [
            self.freeze_trainer,
            self.freeze_scorer,
            self.add_or_remove_scorer,
            self.restart_redis,
            self.restart_broker,
        ]
        rounds = (self._random.sample(faults, len(faults)) for _ in range(count))
        return [fault for shuffled in rounds for fault in shuffled][:count]

    def inject(self, fault):
        time.sleep(self._random.uniform(0.3, 1.5))
        self.assert_all_alive()
        fault()
        self.injected[fault.__name__] += 1

    def assert_all_alive(self):
        for process in self.processes:
            assert process.poll() is None, process.log

    def _replace(self, process):
        process.destroy()
        self._running[process.role].remove(process)
        self._running[process.role].append(self._rig.start(process.role))

    def _active_trainer(self):
        trainers = self._running["trainer"]
        return wait_for(
            lambda: next((t for t in trainers if t.metric("trainer_active")), None), 120, "an active trainer"
        )

    def kill_trainer(self):
        self._replace(self._active_trainer())

    def kill_trainer_in_commit(self):
        """While Redis holds back writes, so that the trainer dies waiting for one that may still be carried out."""
        trainer = self._active_trainer()
        self._rig.redis.client_pause(600, all=False)
        time.sleep(self._random.uniform(0.4, 0.62))
        self._replace(trainer)

    def kill_scorer(self):
        self._replace(self._random.choice(self._running["scorer"]).ready())

    def kill_evaluator(self):
        self._replace(self._running["evaluator"][0])

    def _freeze(self, process):
        process.send_signal(signal.SIGSTOP)
        time.sleep(FAILOVER_SECONDS + self._random.uniform(0.5, 1.5))
        process.send_signal(signal.SIGCONT)

    def freeze_trainer(self):
        self._freeze(self._active_trainer())

    def freeze_scorer(self):
        self._freeze(self._random.choice(self._running["scorer"]).ready())

    def add_or_remove_scorer(self):
        scorers = self._running["scorer"]
        if len(scorers) == 1 or (len(scorers) == 2 and self._random.random() < 0.5):
            scorers.append(self._rig.start("scorer"))
        else:
            scorers.pop(0).ready().stop()

    def restart_redis(self):
        self._restart(self._servers.redis, 1)

    def restart_broker(self):
        """The only broker, or one of three, which stays away for long enough that the others take over."""
        nodes = self._servers.kafka.nodes
        self._restart(self._random.choice(nodes), 1 if len(nodes) == 1 else 8)

    def _restart(self, server, seconds):
        server.kill()
        time.sleep(seconds * self._random.uniform(0.5, 1.5))
        server.start()


def _chunk(first, size):
    """Events with a bad one now and then, and the count of each class among the good."""
    events = streams.events(size, seed=first, first_id=first)
    for event in events[-first % _BAD_EVERY :: _BAD_EVERY]:
        event["a"] = "not a number"
    return streams.records(events), Counter(event["y"] for event in events if not isinstance(event["a"], str))


class Feeder(threading.Thread):
    """Publishes at a steady rate, but never runs more than a step ahead of `allowed`."""

    def __init__(self, rig, total):
        super().__init__(daemon=True)
        self._rig, self._total = rig, total
        self.allowed, self.classes, self.failures = 0, Counter(), []

    def run(self):
        producer, sent = self._rig.producer(**{"queue.buffering.max.messages": 0}), 0
        while sent < self._total:
            time.sleep(0.05)
            if size := min(-(-(self.allowed - sent) // 40), self._total - sent):
                values, classes = _chunk(sent, size)
                for index, value in enumerate(values, sent):
                    producer.produce(self._rig.deployment.events, value, f"e{index}", on_delivery=self._note)
                producer.poll(0)
                sent, self.classes = sent + size, self.classes + classes
        producer.flush(300)

    def _note(self, error, _):
        if error:
            self.failures.append(error)


def weather(rig, servers, events, faults, partitions, seed, report=lambda line: None, trainers="one"):
    """Publish `events` through `faults` faults, then check every promise. Returns what was counted."""
    rig.configure(failover_seconds=FAILOVER_SECONDS, checkpoint_seconds=0.1, trainers=trainers)
    rig.create_topic(partitions=partitions)
    storm, feeder = Storm(rig, servers, seed), Feeder(rig, events)
    feeder.start()
    for number, fault in enumerate(storm.schedule(faults), 1):
        feeder.allowed = events * number // faults
        storm.inject(fault)
        report(f"{number}/{faults} {fault.__name__}")
    feeder.join(600)
    assert not feeder.is_alive()
    assert not feeder.failures
    wait_for(lambda: storm.assert_all_alive() or _is_drained(rig), 600, "the service to catch up")
    for process in storm.processes:
        process.ready().stop()
    return {"faults": dict(storm.injected)} | audit(rig, events, feeder.classes, partitions)


def _is_drained(rig):
    time.sleep(0.5)
    found = status(rig.deployment)
    return found["lag"] == found["scorer_lag"] == 0


def audit(rig, events, classes, partitions):
    model = rig.stored().pipeline
    learned = model.describe()["models"]
    assert learned["bayes"]["class_counts"] == learned["main"]["class_counts"] == classes
    assert learned["segments"]["events_learned"] == classes.total()

    is_bad = np.arange(events) % _BAD_EVERY == 0
    answers = {}
    for topic in (rig.deployment.predictions, rig.deployment.dead_letters):
        # A killed scorer's open transaction hides what follows it until the broker aborts it.
        expected = is_bad if topic == rig.deployment.dead_letters else ~is_bad
        answers[topic] = wait_for(
            lambda t=topic, e=expected: len(ids := _ids(rig, t)) >= e.sum() and ids, 30, f"all of {topic}"
        )
        surplus = np.bincount(answers[topic], minlength=events) - expected
        assert not surplus.any(), (
            f"{topic} lacks {np.flatnonzero(surplus < 0)}, and repeats {np.flatnonzero(surplus > 0)}"
        )

    if partitions == 1:
        undisturbed = Pipeline.from_config(rig.content)
        undisturbed.learn(message.value() for message in rig.read(rig.deployment.events))
        assert streams.snapshot(model) == streams.snapshot(undisturbed)
    written = sum(1 for _ in rig.read(rig.deployment.predictions, "read_uncommitted"))
    return {
        "class_counts": dict(classes),
        "predictions": len(answers[rig.deployment.predictions]),
        "dead_letters": len(answers[rig.deployment.dead_letters]),
        "aborted_predictions": written - len(answers[rig.deployment.predictions]),
        "compared_bit_for_bit": partitions == 1,
    }


def _ids(rig, topic):
    return [int(json.loads(message.value())["id"][1:]) for message in rig.read(topic)]
