import json
import socket
import ssl

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from tests.support import servers
from tests.support.gateway import USER, Gateway
from tests.support.pipelines import post
from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters.kafka import Member, Producer, Reader
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.local import HOST
from ufaformer_worker.messages import Message

SECRET = "s3cret, with=odd $igns"
HASTY = "--kafka-option.bootstrap_timeout_ms=1000"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Gateway() as gateway, servers.tansu(tmp_path_factory.mktemp("tansu"), gateway.address) as broker:
        gateway.broker_port = broker.port
        yield gateway


@pytest.fixture
def gateway(guarded):
    guarded.tls = guarded.secret = None
    guarded.topic = servers.create_topic(guarded.address)
    return guarded


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def demand_tls(gateway, authority, tmp_path):
    def demand(name=HOST, mutual=False):
        gateway.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(gateway.tls)
        if mutual:
            authority.configure_trust(gateway.tls)
            gateway.tls.verify_mode = ssl.CERT_REQUIRED
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        return tmp_path / "ca.pem"

    return demand


@pytest.fixture
def publish(cli, gateway, tmp_path):
    (tmp_path / "posts.jsonl").write_text(json.dumps(post(0)))

    def run(*flags):
        arguments = "publish", tmp_path / "posts.jsonl", "--topic", gateway.topic, "--log-level", "debug"
        status, out, err = cli(*arguments, *flags, on=gateway.address)
        assert SECRET not in out + err
        return status, err.strip().rpartition("\n")[2]

    return run


def round_trip(gateway, **settings):
    kafka = KafkaSettings(bootstrap_servers=gateway.address, **settings)
    with Producer(kafka, gateway.topic) as producer:
        producer.send(Message(gateway.topic, b"key", bytes(300_000))).result(servers.PATIENCE)
    with Reader(kafka, gateway.topic) as reader:
        assert [record.value for record in reader.read(reader.extent())][-1] == bytes(300_000)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_each_sasl_mechanism_logs_in_over_tls(gateway, demand_tls, mechanism):
    gateway.secret = SECRET
    login = {"sasl_mechanism": mechanism, "sasl_username": USER, "sasl_password": SECRET}
    round_trip(gateway, security_protocol="SASL_SSL", ssl_cafile=demand_tls(), **login)


def test_a_worker_serves_over_tls_and_sasl(gateway, demand_tls, make_stream):
    stream = make_stream(on=gateway.address)
    stream.send([post(0)])
    gateway.secret = SECRET
    login = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": USER, "sasl_password": SECRET}
    stream.kafka = stream.kafka.model_validate(
        dict(stream.kafka) | login | {"security_protocol": "SASL_SSL", "ssl_cafile": demand_tls()}
    )
    stream.kafka.kafka_option["session_timeout_ms"] = servers.TANSU_SESSION_MS
    worker = stream.worker().start()
    servers.wait_until(lambda: worker.tally.ended)
    worker.stop()
    gateway.tls = gateway.secret = None
    assert (stream.ids(), stream.committed()) == (["p0"], {0: 1})


def test_mutual_tls_takes_an_encrypted_key(gateway, demand_tls, authority, tmp_path, publish, monkeypatch):
    flags = ["--security-protocol", "SSL", "--ssl-cafile", demand_tls(mutual=True)]
    status, message = publish(*flags, HASTY)
    assert status == 1
    assert "certificate" in message

    client = authority.issue_cert("worker")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)
    locked = serialization.BestAvailableEncryption(SECRET.encode())
    (tmp_path / "client.key").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
    )
    flags += ["--ssl-certfile", tmp_path / "client.pem", "--ssl-keyfile", tmp_path / "client.key"]
    assert "passphrase" in publish(*flags)[1]
    monkeypatch.setenv("UFAFORMER_SSL_PASSWORD", SECRET)
    assert publish(*flags)[0] == 0


def test_a_broker_with_an_unknown_authority_or_another_name_is_refused(demand_tls, publish):
    demand_tls()
    assert "certificate verify failed" in publish("--security-protocol", "SSL", HASTY)[1]
    trusted = demand_tls(name="another.example")
    assert "mismatch" in publish("--security-protocol", "SSL", "--ssl-cafile", trusted, HASTY)[1]
    assert (
        publish("--security-protocol", "SSL", "--ssl-cafile", trusted, "--kafka-option.ssl_check_hostname=no")[0] == 0
    )


def test_a_forgotten_protocol_is_named(demand_tls, publish):
    demand_tls()
    assert "--security-protocol" in publish(HASTY)[1]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_named_and_not_shown(gateway, publish, monkeypatch, mechanism):
    gateway.secret = "another"
    monkeypatch.setenv("UFAFORMER_SASL_PASSWORD", SECRET)
    flags = "--security-protocol", "SASL_PLAINTEXT", "--sasl-mechanism", mechanism, "--sasl-username", USER
    status, message = publish(*flags, HASTY)
    assert (status, message.endswith("the broker refused the SASL credentials")) == (1, True)


def test_a_password_file_saved_on_windows_works(gateway, publish, tmp_path):
    gateway.secret = SECRET
    (tmp_path / "password").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    flags = "--security-protocol", "SASL_PLAINTEXT", "--sasl-mechanism", "PLAIN", "--sasl-username", USER
    assert publish(*flags, "--sasl-password-file", tmp_path / "password")[0] == 0


def test_a_rotated_token_is_used_at_the_next_login(gateway, tmp_path):
    file = tmp_path / "token"
    file.write_text(first := "first")
    gateway.secret = first
    login = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER", "sasl_password_file": file}
    with Reader(KafkaSettings(bootstrap_servers=gateway.address, **login), gateway.topic, "group") as reader:
        reader.partitions()
        file.write_text(second := "second")
        gateway.secret = second
        assert reader.bookmarks() == {}  # the coordinator gets a connection of its own


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--ssl-cafile", "ca.pem"], "certificates need --security-protocol"),
        (["--sasl-password", SECRET], "SASL settings need --security-protocol"),
        (["--security-protocol", "SASL_SSL"], "needs --sasl-mechanism"),
        (["--security-protocol", "SASL_SSL", "--sasl-mechanism", "PLAIN"], "UFAFORMER_SASL_PASSWORD"),
        (["--security-protocol", "SSL", "--ssl-cafile", "absent.pem"], "cannot read absent.pem"),
        ([f"--kafka-option.sasl_plain_password={SECRET}"], "use UFAFORMER_SASL_PASSWORD"),
        ([f"--kafka-option.linger_ms={SECRET}"], "linger_ms has the wrong type"),
        (["--kafka-option.lingering=1"], "no setting lingering"),
        (["--kafka-option.acks=0"], "posts could be lost"),
        (["--kafka-option.enable_auto_commit=true"], "posts could be lost"),
    ],
)
def test_a_setting_that_would_be_ignored_or_unsafe_is_refused(publish, flags, expected):
    status, message = publish(*flags)
    assert status != 0
    assert expected in message


def test_other_client_settings_reach_the_clients_that_have_them(bootstrap, make_topic):
    options = {"client.id": "123", "linger_ms": "7", "check_crcs": "False", "receive_buffer_bytes": "65536"}
    kafka, topic = KafkaSettings(bootstrap_servers=bootstrap, kafka_option=options), make_topic()
    with Producer(kafka) as producer, Member(kafka, topic, "group") as member:
        assert [producer._client.config[name] for name in ("client_id", "linger_ms")] == ["123", 7]
        assert [member._client.config[name] for name in ("check_crcs", "receive_buffer_bytes")] == [False, 65536]


def test_settings_show_no_secret():
    login = {"sasl_mechanism": "PLAIN", "sasl_username": USER, "sasl_password": SECRET}
    kafka = KafkaSettings(bootstrap_servers="b", security_protocol="SASL_SSL", kafka_option={"a": SECRET}, **login)
    assert SECRET not in repr(kafka)


def test_a_broker_that_is_not_there_gives_one_line():
    with socket.socket() as unheard:
        unheard.bind((HOST, 0))
        address = f"{HOST}:{unheard.getsockname()[1]}"
        kafka = KafkaSettings(bootstrap_servers=address, kafka_option={"bootstrap_timeout_ms": "300"})
        with pytest.raises(UfaformerError, match=f"^cannot connect to Kafka at {address}: .*(?i:refused)"):
            Reader(kafka, "posts")
