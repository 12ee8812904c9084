import subprocess
from contextlib import ExitStack

import pytest
from confluent_kafka.admin import AclBinding

from consumers.local.servers import HOST, KafkaCluster, free_ports, redis_server
from harness import streams
from harness.rig import Rig, wait_for

PASSWORD = "correct-horse"


def certificate(folder, name):
    key, path = folder / f"{name}.key", folder / f"{name}.crt"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    subprocess.run(
        [*request, "-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", path],
        check=True,
        capture_output=True,
    )
    return key, path


@pytest.fixture(scope="module")
def secured(local_program, tmp_path_factory):
    for name in ("redis-server", "kafka"):
        local_program(name)
    folder, (kafka_port, redis_port) = tmp_path_factory.mktemp("secured"), free_ports(2)
    key, authority = certificate(folder, "server")
    (folder / "server.pem").write_text(key.read_text() + authority.read_text())
    login = "org.apache.kafka.common.security.{}LoginModule required {};"
    properties = {
        "listeners": f"SASL_SSL://{HOST}:{kafka_port}",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:learner",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login.format(
            "plain.Plain", f'user_learner="{PASSWORD}" user_limited="{PASSWORD}"'
        ),
    } | {
        f"listener.name.sasl_ssl.scram-sha-{bits}.sasl.jaas.config": login.format("scram.Scram", "")
        for bits in (256, 512)
    }
    tls = [
        "--tls-port",
        str(redis_port),
        "--tls-cert-file",
        authority,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    with ExitStack() as stack:
        kafka, redis = (
            KafkaCluster(folder / "kafka", extra=properties),
            redis_server(folder / "redis", [*tls, "--requirepass", PASSWORD]),
        )
        stack.callback(kafka.kill)
        stack.callback(redis.kill)
        redis.start()
        kafka.start([f"--add-scram=SCRAM-SHA-{bits}=[name=learner,password={PASSWORD}]" for bits in (256, 512)])
        yield {
            "kafka": kafka.brokers,
            "redis": f"rediss://:{PASSWORD}@{HOST}:{redis_port}/0?ssl_ca_certs={authority}",
            "secure": {"brokers": f"{HOST}:{kafka_port}", "tls": {"ca_file": str(authority)}},
        }


def signing_in(secured, mechanism, password=PASSWORD):
    return secured["secure"] | {"sasl": {"mechanism": mechanism, "username": "learner", "password": password}}


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_the_service_runs_over_tls_with_passwords(secured, client, mechanism, tmp_path, cli):
    (tmp_path / "events.jsonl").write_bytes(b"\n".join(streams.records(streams.events(200))))
    with Rig(secured, tmp_path, client) as rig:
        rig.configure(kafka=signing_in(secured, mechanism))
        cli("publish", rig.path, tmp_path / "events.jsonl")
        service = rig.start("run")
        assert rig.await_learned(200).events_learned == len(rig.await_predictions(200)) == 200
        assert PASSWORD not in service.log + service.get("/metrics")[1] + cli("status", rig.path).out


def test_wrong_credentials_and_unknown_certificates_are_refused_clearly(secured, tmp_path, cli):
    stranger = str(certificate(tmp_path, "stranger")[1])
    with Rig(secured, tmp_path) as rig:
        rig.configure(kafka=signing_in(secured, "SCRAM-SHA-256", "wrong-horse"))
        refusal = cli("status", rig.path, fails=True)
        assert "kafka.sasl" in refusal and "wrong-horse" not in refusal
        rig.configure(kafka=signing_in(secured, "PLAIN") | {"tls": {"ca_file": stranger}})
        assert "kafka.tls" in cli("status", rig.path, fails=True)
        rig.configure(redis=secured["redis"].rpartition("=")[0] + f"={stranger}")
        assert "certificate verify failed" in cli("pull", rig.path, "-o", tmp_path / "model", fails=True)


def test_the_documented_rights_suffice_and_a_missing_one_is_named(secured, client, tmp_path, cli):
    def grant(resource, *operations):
        rights = [
            AclBinding(resource, f"{rig.name}.", "prefixed", "User:limited", "*", op, "allow") for op in operations
        ]
        for done in rig.admin.create_acls(rights).values():
            done.result(30)

    with Rig(secured, tmp_path, client) as rig:
        label = streams.LABEL | {"topic": f"{rig.name}.labels", "wait": "1h", "missing": "no"}
        kafka = signing_in(secured, "PLAIN")
        rig.configure(streams.config(label=label), kafka | {"sasl": kafka["sasl"] | {"username": "limited"}})
        assert "ACLs" in cli("topics", rig.path, fails=True)
        grant("topic", "read", "write"), grant("group", "read")
        wait_for(lambda: "ACL Create" in cli("topics", rig.path, fails=True))
        grant("topic", "create")
        cli("topics", rig.path)
        assert "DescribeConfigs" in cli("status", rig.path).out
        assert "ACLs" in rig.start("scorer").failure()

        grant("topic", "describe_configs"), grant("transactional_id", "write")
        wait_for(lambda: "DescribeConfigs" not in cli("status", rig.path).out)
        rig.start("run")
        for topic in (rig.deployment.events, label["topic"]):
            rig.produce(streams.records(streams.events(200)), topic=topic)
        assert rig.await_learned(200).events_learned == len(rig.await_predictions(200)) == 200
