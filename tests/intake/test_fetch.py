"""No test here sends a packet to anything but a server that it started on loopback."""

import asyncio
import gzip
import ssl
import time
from email.utils import formatdate

import pytest
import trustme
from obstore.store import S3Store
from pydantic import ValidationError

from tests.support.hosts import Host, endless, reply, silence
from tests.support.s3 import s3_bucket  # noqa: F401
from ufaformer import references
from ufaformer.errors import InputError
from ufaformer.limits import MAX_IMAGE_BYTES
from ufaformer_worker.adapters.fetch import Fetcher, FetchSettings, addresses, outage
from ufaformer_worker.adapters.fetch.outage import OutageWatch

PHOTO = reply(b"photo")
DOWN = reply(status=503)


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Every name resolves to loopback. Gives the names that were looked up."""
    names = []
    monkeypatch.setattr(addresses, "resolve", lambda name: names.append(name) or ["127.0.0.1"])
    return names


@pytest.fixture
def host():
    with Host() as server:
        yield server


@pytest.fixture
def other():
    with Host() as server:
        yield server


def run(scenario, room=None, **options):
    """Run `scenario(get)`, where `get` gives the bytes or the reason."""

    async def main():
        async with (
            asyncio.timeout(60),
            Fetcher(FetchSettings(**{"allow_host": ["127.0.0.1"]} | options), room) as fetcher,
        ):

            async def get(url, base=None):
                try:
                    return await fetcher.get(url, base)
                except InputError as error:
                    return error.reason

            return await scenario(get)

    return asyncio.run(main())


def fetch(url, **options):
    return run(lambda get: get(url), **options)


def fetch_all(urls, base=None, **options):
    return run(lambda get: asyncio.gather(*(get(url, base) for url in urls)), **options)


def verdict(reason):
    return reason.code, reason.retryable


def named(url, name):
    return url.replace("127.0.0.1", name)


def test_connections_are_reused(host):
    async def scenario(get):
        return [await get(host.add(PHOTO)) for _ in range(5)]

    assert run(scenario) == [b"photo"] * 5
    assert host.connections == 1


@pytest.mark.parametrize(
    ("status", "code"), [(404, "image_not_found"), (410, "image_not_found"), (403, "image_refused")]
)
def test_a_url_that_is_gone_fails_for_good_and_its_signature_is_not_repeated(host, status, code):
    reason = fetch(host.add(reply(status=status)) + "?signature=secret")
    assert verdict(reason) == (code, False)
    assert reason.message == f"127.0.0.1: HTTP {status}"
    assert len(host.requests) == 1


def test_passing_faults_are_retried(host):
    def cut_short(handler):
        reply(b"pho", content_length=5)(handler)
        handler.close_connection = True

    assert fetch(host.add(DOWN, cut_short, PHOTO)) == b"photo"


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(host, as_date):
    wait = formatdate(time.time() + 3, usegmt=True) if as_date else 1
    assert fetch(host.add(reply(status=429, retry_after=wait), PHOTO)) == b"photo"
    assert host.requests[1][0] - host.requests[0][0] >= 0.99


def test_a_retry_after_past_the_deadline_gets_no_second_request(host):
    reason = fetch(host.add(reply(status=429, retry_after=3600), PHOTO), fetch_timeout=1)
    assert verdict(reason) == ("image_unavailable", True)
    assert len(host.requests) == 1


@pytest.mark.parametrize("answer", [DOWN, silence, endless(b"x", pause=0.02)], ids=["failing", "silent", "dripping"])
def test_a_lone_bad_url_ends_as_retryable(host, answer):
    assert verdict(fetch(host.add(answer), fetch_timeout=0.5)) == ("image_unavailable", True)


def test_bodies_are_cut_at_the_byte_limit_however_they_come(host):
    bomb = gzip.compress(bytes(1 << 20)) * (MAX_IMAGE_BYTES >> 18)
    answers = [endless(), reply(bomb, content_encoding="gzip"), reply(content_length=MAX_IMAGE_BYTES + 1)]
    assert {verdict(reason) for reason in fetch_all(map(host.add, answers))} == {("image_too_large", False)}


def test_compressed_and_large_bodies_arrive_whole(host):
    large = bytes(range(256)) * 12_000
    urls = [host.add(reply(gzip.compress(b"photo"), content_encoding="gzip")), *[host.add(reply(large))] * 20]
    assert fetch_all(urls) == [b"photo", *[large] * 20]


def test_redirects_are_followed_without_carrying_credentials_along(host, other):
    second = host.add(reply(status=307, location=other.add(PHOTO), set_cookie="a=b"))
    first = host.add(reply(status=302, location=second.removeprefix(host.url)))
    assert fetch(named(first, "me:secret@127.0.0.1")) == b"photo"
    assert host.requests[1][2]["authorization"] == "Basic bWU6c2VjcmV0"
    assert not {"Authorization", "Cookie"} & set(other.requests[0][2])


def test_a_redirect_loop_or_one_to_a_file_is_refused(host, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"photo")
    locations = ["/0.jpg", (tmp_path / "a.jpg").as_uri(), "http://[bad"]
    urls = [host.add(reply(status=302, location=location)) for location in locations]
    assert {verdict(reason) for reason in fetch_all(urls, tmp_path)} == {("image_refused", False)}


@pytest.mark.parametrize(
    "url",
    [
        "http://",
        "http://a..test/",
        "http://a.test:99999/",
        "http://a.test/\ud83d",
        "http://a.test/\n/b",
        "ftp://a.test/",
    ],
    ids=ascii,
)
def test_a_malformed_url_is_refused_before_any_lookup(url, lookups):
    assert verdict(fetch(url)) == ("image_refused", False)
    assert lookups == []


def test_a_private_address_is_refused_unless_its_host_is_allowed_by_name(host):
    url = host.add(PHOTO)
    for refused in (url, named(url, "images.test"), named(url, "images.test.other.test")):
        assert verdict(fetch(refused, allow_host=[])) == ("image_refused", False)
    assert fetch(named(url, "images.test")).code == "image_refused"  # allowing the address allows no name
    assert fetch(named(url, "images.test.other.test"), allow_host=["images.test"]).code == "image_refused"
    assert host.connections == 0
    assert fetch(named(url, "Images.Test."), allow_host=["IMAGES.test"]) == b"photo"
    assert fetch(named(url, "a.images.test"), allow_host=["other.test, *.images.test"]) == b"photo"


def test_the_policy_is_checked_at_each_redirect(host, other):
    url = host.add(reply(status=302, location=named(other.add(PHOTO), "inside.test")))
    assert fetch(url).code == "image_refused"
    assert (len(host.requests), other.connections) == (1, 0)


def test_the_address_checked_is_the_one_connected_to(host, lookups, monkeypatch):
    checked = []
    monkeypatch.setattr(addresses, "is_public", lambda address: checked.append(address) or True)
    # The name is known only to the substituted resolver, so a second lookup by the system would fail.
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("looked up again"))
    assert fetch(named(host.add(PHOTO), "cdn.test"), allow_host=[]) == b"photo"
    assert (lookups, checked) == (["cdn.test"], ["127.0.0.1"])
    assert host.requests[0][2]["host"] == f"cdn.test:{host.port}"


def test_addresses_are_classified_whatever_their_notation():
    """Strings only: nothing is connected to."""
    private = "127.0.0.1 10.1.2.3 172.16.0.9 192.168.7.7 169.254.7.7 100.64.0.9 0.0.0.0 224.0.0.9 192.0.0.77 240.0.0.9"
    private += " ::1 :: fe80::7%lo fd12::7 fec0::7 ff0e::7 ::ffff:10.1.2.3 ::10.1.2.3 64:ff9b::10.1.2.3 2002:a01:203::"
    assert list(filter(addresses.is_public, private.split())) == []
    assert all(map(addresses.is_public, ["93.1.2.3", "2a00:1::7", "::ffff:93.1.2.3", "64:ff9b::93.1.2.3"]))


def test_proxies_in_the_environment_are_ignored(host, other, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    url = host.add(PHOTO)
    assert fetch(url) == b"photo"
    assert fetch(named(url, "inside.test")).code == "image_refused"
    assert other.connections == 0


def test_the_certificate_is_checked_against_the_name(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("images.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Host(tls) as host:
        urls = [named(host.add(PHOTO), name) for name in ("images.test", "impostor.test")]
        right, wrong = fetch_all(urls, allow_host=["*.test"], fetch_timeout=1.5)
    assert right == b"photo"
    assert "the certificate is not trusted" in wrong.message


@pytest.mark.parametrize(
    "options", [{"allow_host": ["http://a.test"]}, {"allow_host": ["a.test:80"]}, {"allow_bucket": ["a/b"]}]
)
def test_an_allowance_that_could_never_match_is_an_error(options):
    with pytest.raises(ValidationError, match="name alone"):
        FetchSettings(**options)


def test_a_slow_host_does_not_stall_the_rest(host, other):
    async def scenario(get):
        stuck = [asyncio.create_task(get(other.add(silence))) for _ in range(20)]
        await asyncio.sleep(0.2)
        photos = await asyncio.gather(*(get(host.add(PHOTO)) for _ in range(20)))
        assert not any(task.done() for task in stuck)
        for task in stuck:
            task.cancel()
        return photos

    assert run(scenario, fetch_concurrency=8, fetch_per_host=4) == [b"photo"] * 20
    assert len(other.requests) == 4


def test_a_host_that_stalls_in_large_images_leaves_room_for_those_of_others(host, other):
    large = bytes(3 << 20)
    stalling = other.add(reply(large, content_length=len(large) + 1))

    async def scenario(get):
        stuck = [asyncio.create_task(get(stalling)) for _ in range(20)]
        await asyncio.sleep(1)
        photo = await get(host.add(reply(large)))
        for task in stuck:
            task.cancel()
        return photo

    assert run(scenario, fetch_timeout=600) == large


def test_cancelled_fetches_give_their_connections_back(host):
    url = host.add(reply(b"photo", delay=0.002))

    async def scenario(get):
        for turns in range(150):  # of the event loop, so that every step of a fetch is interrupted
            task = asyncio.create_task(get(url))
            for _ in range(turns % 50):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
        return await get(url)

    assert run(scenario, fetch_concurrency=1, fetch_timeout=6) == b"photo"


def test_time_in_the_queue_for_a_healthy_host_does_not_count(host, tmp_path):
    urls = [host.add(reply(b"photo", delay=0.1))] * 25
    assert fetch_all(urls, tmp_path, fetch_per_host=1, fetch_timeout=2) == [b"photo"] * 25


def test_nothing_starts_while_there_is_no_room(host):
    room = asyncio.Event()

    async def scenario(get):
        task = asyncio.create_task(get(host.add(PHOTO)))
        await asyncio.sleep(0.3)
        assert host.connections == 0
        room.set()
        return await task

    assert run(scenario, room) == b"photo"


def test_posts_wait_out_an_outage_with_back_off(host):
    url = host.add(DOWN)

    async def scenario(get):
        tasks = [asyncio.create_task(get(url)) for _ in range(20)]
        await asyncio.sleep(3)
        assert not any(task.done() for task in tasks)
        assert len(host.requests) < 20 * 22
        host.routes["/0.jpg"] = [PHOTO]
        return await asyncio.gather(*tasks)

    assert run(scenario, fetch_timeout=1) == [b"photo"] * 20


def test_waiting_ends_at_its_limit_and_files_do_not_wait(host, tmp_path):
    urls = [host.add(DOWN)] * 12
    for reasons in (
        fetch_all(urls, fetch_timeout=0.3, fetch_outage_wait=0.5),
        fetch_all(urls, tmp_path, fetch_timeout=0.3),
    ):
        assert set(map(verdict, reasons)) == {("image_unavailable", True)}


def test_one_hung_host_among_healthy_ones_fails_without_a_turn_for_each_post(host, other):
    urls = [other.add(silence), host.add(PHOTO), host.add(PHOTO)] * 60
    results = fetch_all(urls, fetch_timeout=1.5, fetch_per_host=4)
    assert results[1::3] == results[2::3] == [b"photo"] * 60
    assert set(map(verdict, results[::3])) == {("image_unavailable", True)}
    assert len(other.requests) < 60


@pytest.mark.parametrize("status", [401, 403])
def test_a_host_that_starts_denying_everything_is_an_outage(host, status):
    url = host.add(PHOTO, reply(status=status))

    async def scenario(get):
        await get(url)
        tasks = [asyncio.create_task(get(url)) for _ in range(20)]
        await asyncio.sleep(1.5)
        assert not any(task.done() for task in tasks)
        host.routes["/0.jpg"] = [PHOTO]
        return await asyncio.gather(*tasks)

    assert run(scenario, fetch_timeout=1) == [b"photo"] * 20


def test_denied_urls_on_a_host_that_serves_others_are_no_outage(host):
    denied = host.add(reply(status=403))
    results = fetch_all([denied, denied, host.add(PHOTO)] * 10)
    assert results[2::3] == [b"photo"] * 10
    assert set(map(verdict, results[::3])) == {("image_refused", False)}


def test_a_dead_host_is_waited_for_once_and_then_gets_one_attempt_a_post_until_it_returns(host):
    url = host.add(DOWN)

    async def scenario(get):
        await asyncio.gather(*(get(url) for _ in range(12)))
        host.requests.clear()
        reasons = await asyncio.gather(*(get(url) for _ in range(12)))
        assert set(map(verdict, reasons)) == {("image_unavailable", True)}
        assert len(host.requests) == 12
        host.routes["/0.jpg"] = [PHOTO]
        return await asyncio.gather(*(get(url) for _ in range(12)))

    assert run(scenario, fetch_timeout=3, fetch_outage_wait=0.5) == [b"photo"] * 12


def test_a_dead_host_that_hangs_is_not_asked_again_at_once(host):
    url = host.add(silence)

    async def scenario(get):
        await asyncio.gather(*(get(url) for _ in range(12)))
        host.requests.clear()
        return await get(url)

    assert verdict(run(scenario, fetch_timeout=1.5, fetch_outage_wait=0)) == ("image_unavailable", True)
    assert host.requests == []


@pytest.mark.parametrize(("earlier", "hosts", "waits"), [(30, 1, False), (2, 1, True), (0, 3, True)])
def test_a_new_host_gets_the_short_wait_only_when_the_real_one_is_known(
    host, other, monkeypatch, earlier, hosts, waits
):
    monkeypatch.setattr(outage, "STRANGER_SECONDS", 0.1)
    monkeypatch.setattr(addresses, "is_public", lambda _: True)
    urls = [named(other.add(DOWN), f"cdn{number % hosts}.test") for number in range(12)]

    async def scenario(get):
        for _ in range(earlier):
            await get(host.add(PHOTO))
        done, waiting = await asyncio.wait(
            [asyncio.create_task(get(url)) for url in urls], timeout=1.5 if waits else 20
        )
        for task in waiting:
            task.cancel()
        return len(done)

    assert run(scenario, fetch_timeout=0.5) == (0 if waits else 12)


def test_earlier_successes_do_not_hide_an_outage_on_a_quiet_topic():
    watch = OutageWatch()
    for _ in range(1000):
        watch.end(watch.begin(), answered=True)
    for _ in range(7):
        ticket = watch.begin()
        assert not watch.holds(ticket)
        watch.end(ticket, answered=False)
    ticket = watch.begin()
    assert watch.holds(ticket)
    watch.end(watch.begin(), answered=True)
    assert not watch.holds(ticket)


def test_objects_come_from_listed_buckets_only(s3_bucket, monkeypatch):  # noqa: F811
    store = S3Store(s3_bucket)
    store.put("2026/my photo+1%.jpg", b"photo")
    store.put("large.jpg", bytes(101))
    monkeypatch.setattr(references, "MAX_IMAGE_BYTES", 100)
    urls = [f"s3://{s3_bucket}/{key}" for key in ("2026/my photo+1%.jpg", "gone.jpg", "large.jpg", "a/../b", "\ud83d")]
    photo, *reasons = fetch_all(urls, allow_bucket=[s3_bucket])
    assert photo == b"photo"
    assert [reason.code for reason in reasons] == ["image_not_found", "image_too_large", *["image_refused"] * 2]
    assert "--allow-bucket" in fetch(urls[0]).message


@pytest.mark.parametrize("status", [403, 503])
def test_a_store_that_fails_or_denies_access_is_retryable(s3_bucket, host, monkeypatch, status):  # noqa: F811
    monkeypatch.setenv("AWS_ENDPOINT_URL", host.url)
    host.routes[f"/{s3_bucket}/a.jpg"] = [reply(status=status)]
    reason = fetch(f"s3://{s3_bucket}/a.jpg", allow_bucket=[s3_bucket], fetch_timeout=1.5)
    assert verdict(reason) == ("image_unavailable", True)
    assert len(host.requests) > 1
