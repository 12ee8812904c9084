"""A role that cannot work recovers, or says why. It never waits in silence."""

import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from unittest.mock import Mock

import pytest
import redis
from confluent_kafka import Consumer

from consumers.kafka import kafka_python, librdkafka
from consumers.local.servers import HOST, redis_server
from consumers.service import Service
from harness import streams
from harness.rig import CLIENTS, Rig, wait_for
from stream_learner import Pipeline
from stream_learner.core.errors import Unavailable

EVENTS = streams.records(streams.events(400))


class Address(ExitStack):
    """One address whose new connections go to `port`, as a managed Redis's primary endpoint does."""

    def __init__(self, port):
        super().__init__()
        self.port, self._listener = port, self.enter_context(socket.create_server((HOST, 0)))
        self.url = f"redis://{HOST}:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection((HOST, self.port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                target.sendall(data)


def test_a_trainer_follows_a_redis_failover_behind_one_address(rig, local_program, tmp_path):
    local_program("redis-server")
    old, new = (redis_server(tmp_path / name, ["--repl-diskless-sync-delay", "0"]) for name in ("old", "new"))
    for server in (old, new):
        server.start()
        rig.callback(server.kill)
    first, second = (rig.enter_context(redis.Redis(HOST, server.port)) for server in (old, new))
    second.replicaof(HOST, old.port)
    address = rig.enter_context(Address(old.port))
    rig.configure(streams.config(), redis=address.url)
    rig.create_topic()
    rig.produce(EVENTS[:200])
    rig.start("trainer")
    rig.await_learned(200)
    wait_for(lambda: second.hget(rig.key("head"), "token") == first.hget(rig.key("head"), "token"))

    second.replicaof("NO", "ONE")
    first.replicaof(HOST, new.port)
    address.port = new.port
    rig.produce(EVENTS[200:])
    assert rig.await_learned(400, 30).events_learned == 400


def test_a_compacted_predictions_topic_takes_events_without_a_key(each_rig):
    rig = each_rig
    rig.create_topic()
    rig.create_topic(rig.deployment.dead_letters, **{"cleanup.policy": "compact"})
    scorer = rig.start("scorer")
    rig.produce(EVENTS[:1])
    rig.await_predictions(1)
    rig.set_topic(rig.deployment.predictions, {"cleanup.policy": "compact"})  # while it runs
    rig.produce([EVENTS[1], EVENTS[2], b"broken"], [None, b"own", None])
    assert len(rig.await_predictions(3)) == 3
    keys = [message.key() for message in rig.read(rig.deployment.predictions)]
    assert keys == [None, f"{rig.deployment.events}/0/1".encode(), b"own"]
    assert [message.value() for message in rig.read(rig.deployment.dead_letters)] == [b"broken"]
    assert "if it is compacted" in scorer.log


def test_an_error_that_comes_back_is_named_and_never_looks_ready(each_rig):
    rig = each_rig
    rig.create_topic()
    rig.create_topic(rig.deployment.predictions, **{"max.message.bytes": "1000"})
    rig.produce([b'{"id": "%s"}' % (b"x" * 1000), *EVENTS[1:]])
    scorer = rig.start("scorer")
    wait_for(lambda: "max.message.bytes" in scorer.get("/readyz")[1])
    while scorer.metric("retries_total") < 3:
        assert scorer.get("/readyz")[0] == 503
        time.sleep(0.1)
    rig.set_topic(rig.deployment.predictions, {"max.message.bytes": "1000000"})
    assert len(rig.await_predictions(400)) == 400
    scorer.ready()


def test_a_timeout_that_the_brokers_refuse_stops_a_scorer(own_servers, tmp_path):
    servers = own_servers(extra={"group.min.session.timeout.ms": "6000"})
    for client in CLIENTS:
        with Rig(servers.addresses, tmp_path, client) as rig:
            rig.create_topic()
            assert "service.failover_seconds" in rig.start("scorer").failure()


def test_a_scorer_without_partitions_reports_the_group_s_lag(each_rig):
    """Another member holds the partitions, and keeps its session alive without scoring."""
    rig = each_rig
    rig.configure(streams.config(), failover_seconds=1)
    for topic in rig.deployment.inputs:
        rig.create_topic(topic)
    # Members are given partitions in the order of their ids, which begin with their clients'.
    settings = {"bootstrap.servers": rig.addresses["kafka"], "group.id": f"{rig.name}.scorer", "client.id": "a"}
    with closing(Consumer(settings | {"enable.auto.commit": False, "heartbeat.interval.ms": 100})) as idler:
        idler.subscribe(rig.deployment.inputs)
        wait_for(lambda: idler.poll(0) or idler.assignment())
        scorer = rig.start("scorer")
        wait_for(lambda: idler.poll(0) or scorer.get("/readyz")[0] == 200)  # as a spare
        rig.produce(EVENTS)
        wait_for(lambda: "the other scorers" in scorer.get("/readyz")[1])
        assert (scorer.metric("lag_events"), scorer.metric("ready")) == (400, 0)
        wait_for(lambda: "400 events are not being scored" in scorer.log)
    assert len(rig.await_predictions(400)) == 400
    scorer.ready()


def test_a_slow_batch_does_not_cost_a_trainer_its_lease(rig, monkeypatch):
    rig.configure(streams.config(), failover_seconds=1)
    rig.create_topic()
    learn = Pipeline.learn
    stopping = threading.Event()
    service = Service(rig.deployment, ["trainer", "trainer"], stopping)
    with service.running(HOST, 0):
        wait_for(lambda: not any(role.waiting_for for role in service.roles), 120)
        monkeypatch.setattr(Pipeline, "learn", lambda *arguments: time.sleep(2.5) or learn(*arguments))
        rig.produce(EVENTS)
        assert rig.await_learned(400, 30).events_learned == 400
        assert rig.redis.hget(rig.key("head"), "epoch") == b"1"


def test_scoring_goes_on_after_the_broker_is_killed_during_a_commit(own_servers, tmp_path, monkeypatch):
    """The broker stays away for longer than every timeout, and a scorer of each client says so meanwhile."""
    servers, committing = own_servers(), threading.Barrier(2, lambda: servers.kafka.kill())
    is_armed = threading.Event()
    for adapter, producer in ((kafka_python, kafka_python.PythonProducer), (librdkafka, librdkafka.LibrdkafkaProducer)):

        def commit(self, *arguments, original=producer.commit):
            if is_armed.is_set():
                self.flush()
                committing.wait(60)
                is_armed.clear()
            original(self, *arguments)

        monkeypatch.setattr(producer, "commit", commit)
        monkeypatch.setattr(adapter, "REQUEST_SECONDS", 3)
    with ExitStack() as stack:
        rigs = [stack.enter_context(Rig(servers.addresses, tmp_path, client)) for client in CLIENTS]
        scorers = []
        for rig in rigs:
            rig.create_topic()
            rig.produce(EVENTS[:200])
            stack.enter_context((service := Service(rig.deployment, ["scorer"], threading.Event())).running(HOST, 0))
            rig.await_predictions(200)
            scorers += service.roles
        producers = [rig.producer() for rig in rigs]
        is_armed.set()
        for rig, producer in zip(rigs, producers, strict=True):
            for event in EVENTS[200:]:
                producer.produce(rig.deployment.events, event)
            producer.poll(0)
        wait_for(lambda: all("an error to pass" in (scorer.waiting_for or "") for scorer in scorers), 30)
        servers.kafka.nodes[0].start()
        for rig, producer in zip(rigs, producers, strict=True):
            assert producer.flush(60) == 0
            assert [record["id"] for record in rig.await_predictions(400)] == [f"e{index}" for index in range(400)]
        wait_for(lambda: not any(scorer.waiting_for for scorer in scorers))


def test_a_commit_that_never_returns_is_given_up(rig):
    """librdkafka's does not while no broker is there, if the last one died with the offsets on their way."""
    with closing(librdkafka.LibrdkafkaProducer(rig.deployment.config.kafka, [1 << 20], None, 1)) as producer:
        released, producer._seconds = threading.Event(), 0.2
        producer._client = Mock(send_offsets_to_transaction=lambda *_: released.wait())
        with pytest.raises(Unavailable, match="no answer"):
            producer.commit({("topic", 0): 1})
        released.set()
