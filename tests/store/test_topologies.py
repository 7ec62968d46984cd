"""The store on Sentinel and Cluster, through failovers and moves, and behind TLS and ACLs."""

import asyncio
import re
import subprocess
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import AsyncMock

import pytest
import redis.asyncio

from support import ROOT, free_port, until
from support.agents import add, call
from support.proxy import Proxy
from support.redis_server import RedisServer, program
from support.topologies import Cluster, SentinelSet, Server
from wakeloop import Agent, App, Route, SetupError, StoreError
from wakeloop._config import Limits, mask
from wakeloop._core.instance import Address
from wakeloop._store.base import Input, Lane
from wakeloop._store.redis.keys import shard_of
from wakeloop._store.redis.link import Link, public_url, subscription
from wakeloop._store.redis.link.url import parse
from wakeloop._store.redis.preflight import check_server
from wakeloop._store.redis.store import RedisStore
from wakeloop._tasks import background
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver
from wakeloop_sources import Webhook

A = Address("agent", "a")
KEYS = 4
PAGE = ROOT / "docs" / "scaling.md"
on_valkey_only = pytest.mark.parametrize("kind", ["valkey"], indirect=True, scope="module")


@pytest.fixture(scope="module", params=["valkey", "redis-7.0"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def sentinels(kind, tmp_path_factory):
    with SentinelSet(tmp_path_factory.mktemp("sentinel"), kind) as started:
        yield started


@pytest.fixture(scope="module")
def cluster(kind, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), kind) as started:
        yield started


@pytest.fixture
async def open_at(namespace):
    opened = []

    async def make(url, **options):
        opened.append(await RedisStore.open(url, namespace, Limits(), **options))
        return opened[-1]

    yield make
    for store in opened:
        await store.close()


@asynccontextmanager
async def linked(url, replicas=0):
    link = Link(url, replicas)
    try:
        yield link
    finally:
        await link.close()


def app():
    def model(request):
        return "ok" if request.messages[-1].role == "tool" else call(a=1, b=2)

    agent = Agent("agent", model=Scripted(model), hooks=[deliver()], tools=[add])
    return App([agent], routes=[Route(Webhook(insecure=True), to=agent)])


def input(id):
    return Input(id, Lane.OTHER, b"body", remember_ms=60_000)


async def eventually(attempt):
    """Retry as the store's callers do."""

    async def tried():
        try:
            return [await attempt()]
        except StoreError:
            return None

    return (await until(tried))[0]


@asynccontextmanager
async def every_event_applied_once(daemon):
    """Send events before, during and after the block, again if refused, as real senders do."""
    accepted, stopping = [], False

    async def send():
        for n in count():

            async def is_accepted(n=n):
                headers = {"Idempotency-Key": str(n)}
                answer = await daemon.webhook(f"key=k{n % KEYS}", headers, data=f"<{n}>")
                assert answer.status in (200, 503), answer
                return answer.status == 200

            await until(is_accepted, timeout=60)
            accepted.append(n)
            if stopping:
                return
            await asyncio.sleep(0.05)  # a pace that the agent keeps up with

    sender = asyncio.create_task(send())
    try:
        await until(lambda: len(accepted) >= KEYS or sender.done())
        yield
        enough = len(accepted) + KEYS
        await until(lambda: len(accepted) >= enough or sender.done())
        stopping = True
        await sender
    finally:
        sender.cancel()

    for k in range(KEYS):
        marks = [f"<{n}>" for n in accepted[k::KEYS]]
        state = await daemon.state_when(
            "agent", f"k{k}", lambda s, last=marks[-1]: s.outcome and last in told(s)
        )
        assert re.findall(r"<\d+>", told(state)) == marks


def told(state):
    return "".join(message.text for message in state.messages)


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "demoted"])
async def test_no_accepted_event_is_lost_or_doubled_in_a_sentinel_failover(serve, sentinels, kill):
    daemon = await serve(app(), redis=sentinels.url, replicas=1, lease=2)
    async with every_event_applied_once(daemon):
        await sentinels.fail_over(kill=kill)


async def test_no_accepted_event_is_lost_or_doubled_as_a_cluster_changes(serve, cluster):
    daemon = await serve(app(), redis=cluster.url, replicas=1, lease=2)
    busy = f"{{{shard_of(Address('agent', 'k0'), 16)}}}"
    async with every_event_applied_once(daemon):
        await cluster.move_slot(busy)
        await cluster.fail_over(busy, kill=False)
        await cluster.fail_over(busy)


@on_valkey_only
async def test_a_subscription_follows_a_primary_that_is_replaced_while_it_answers(sentinels):
    heard = []
    async with (
        linked(sentinels.url) as link,
        background(lambda: link.subscribe(["c"], heard.append)),
    ):
        await until(lambda: heard)
        await sentinels.fail_over(kill=False)
        await until(lambda: sentinels.primary.call("PUBSUB", "NUMSUB", "c")[1])
        sentinels.primary.call("PUBLISH", "c", "news")
        await until(lambda: b"news" in heard)
    assert heard.count(None) >= 2


@on_valkey_only
async def test_a_command_for_a_silent_primary_goes_to_its_successor(sentinels, namespace):
    async with linked(sentinels.url) as link:
        await link.call("PING")
        old = sentinels.primary
        with old.frozen():
            await eventually(lambda: link.call("SET", namespace, "kept"))
    await sentinels.settled()
    assert (old.is_primary, sentinels.primary.call("GET", namespace)) == (False, "kept")


@on_valkey_only
async def test_a_silent_sentinel_is_passed_over_and_a_wrong_service_is_named(sentinels):
    with sentinels.sentinels[0].frozen():
        async with linked(sentinels.url.replace("redis+", "") + "/3") as link:
            assert b" db=3 " in await link.call("CLIENT", "INFO")
    async with linked(sentinels.url + "-other") as link:
        with pytest.raises(StoreError, match="not a Sentinel that watches 'main-other'"):
            await link.call("PING")


@on_valkey_only
async def test_a_resent_write_is_not_acknowledged_before_a_replica_has_it(tmp_path, kind, open_at):
    with RedisServer(tmp_path, "--repl-diskless-sync-delay", "0", kind=kind) as primary:
        replica = Server(tmp_path / "replica", kind, f"replicaof 127.0.0.1 {primary.port}")
        try:
            await replica.start()
            async with Proxy(primary.port) as proxy:
                store = await open_at(proxy.url, replicas=1)
                await eventually(lambda: store.put(A, input("first")))
                (claim,) = (await store.claim("agent", 1, 60_000)).taken
                with replica.frozen():
                    proxy.lose_reply_to = b"second"
                    with pytest.raises(StoreError, match="--replicas is 1"):
                        await store.put(A, input("second"))
                    assert proxy.lost == 1

                    put = asyncio.create_task(store.put(A, input("second")))
                    for _ in range(2):  # the second is surely behind the WAIT
                        await store.renew(claim.lease, 60_000)
                        assert not put.done()
                    put.cancel()
                await eventually(lambda: store.put(A, input("second")))
                (inputs,) = replica.call("KEYS", "*:inputs:*")
                assert sorted(replica.call("HKEYS", inputs)) == ["first", "second"]
        finally:
            replica.kill()


@on_valkey_only
async def test_a_cluster_subscription_outlives_its_node(cluster):
    heard = []
    async with linked(cluster.url) as link, background(lambda: link.subscribe(["c"], heard.append)):

        async def hears(news):
            await eventually(lambda: link.call("PUBLISH", "c", news))
            return news in heard

        await until(lambda: hears(b"before"))
        node = next(each for each in cluster.primaries if each.call("PUBSUB", "NUMSUB", "c")[1])
        key = cluster.key_on(node)
        node.kill()
        await until(lambda: hears(b"after"))
        await eventually(lambda: link.call("GET", key))
    await node.start()
    await cluster.settled()
    assert heard.count(None) >= 2


async def test_a_plain_url_of_one_node_reaches_the_whole_cluster(cluster, open_at, namespace):
    url = cluster.servers[-1].url
    store = await open_at(url)
    for n in range(50):
        await store.put(Address("agent", str(n)), input("first"))
    async with linked(url) as link:
        guards = {key.decode() async for key in link.scan(f"{namespace}:*:guard:*")}
    assert (store.shards, len(guards), len(set(map(cluster.owner, guards)))) == (16, 50, 3)


async def test_a_half_moved_slot_is_read_from_both_nodes_and_runs_no_script(cluster, namespace):
    keys = [f"{namespace}:{{moving}}:{n}" for n in range(6)]
    async with linked(cluster.url) as link:
        for key in keys:
            await link.call("SET", key, key)
        async with cluster.moving_slot(keys[0]):
            assert [(await link.call("GET", key)).decode() for key in keys] == keys
            with pytest.raises(StoreError, match="TRYAGAIN"):
                await link.script("lead", [f"{keys[0]}:leader"], ["token", 1000])
        assert (await link.script("lead", [f"{keys[0]}:leader"], ["token", 1000]))[0] == b"ok"


async def test_a_silent_node_does_not_hold_up_commands_for_the_others(tmp_path):
    with Cluster(tmp_path, replicas=0, node_timeout_ms=60_000) as cluster:
        silent, *others = cluster.primaries
        silent_key, *keys = (cluster.key_on(each) for each in (silent, *others))
        async with linked(cluster.url) as link:
            with silent.frozen():
                stuck = asyncio.create_task(link.call("SET", silent_key, 1))
                assert [await link.call("SET", key, 1) for key in keys] == [b"OK", b"OK"]
                assert not stuck.done()
                silent.kill()
                with pytest.raises(StoreError, match=f"Cannot reach .*node {silent.address}"):
                    await stuck
                assert await link.call("PING") == b"PONG"


async def test_every_primary_is_checked_and_too_few_replicas_are_named(cluster, open_at):
    async with linked(cluster.url, replicas=2) as link:
        _, warnings = await check_server(link)
    assert sum("1 replica(s) and --replicas is 2" in each for each in warnings) == 3

    odd = cluster.primaries[-1]
    odd.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    try:
        with pytest.raises(SetupError, match=f"node {odd.address}.*noeviction"):
            await open_at(cluster.url)
    finally:
        odd.call("CONFIG", "SET", "maxmemory-policy", "noeviction")


async def test_a_server_that_is_loading_is_named_and_then_used(tmp_path):
    slowly = ["key-load-delay 50000", "loading-process-events-interval-bytes 1024"]
    server = Server(tmp_path / "server", "valkey", "appendonly no", "rdbcompression no", *slowly)
    try:
        await server.start()
        server.call("MSET", *(part for n in range(1000) for part in (n, "x" * 2000)))
        server.call("SAVE")
        server.kill()
        async with linked(server.url) as link, background(server.start):
            await eventually(lambda: link.call("INFO"))
            with pytest.raises(StoreError, match="LOADING"):
                await link.call("STRLEN", 1)
            server.call("CONFIG", "SET", "key-load-delay", 0)
            assert await eventually(lambda: link.call("STRLEN", 1)) == 2000
    finally:
        server.kill()


async def test_commands_keep_their_order_and_outlive_a_cancelled_caller(redis_url, namespace):
    async with linked(redis_url) as link:
        calls = [asyncio.create_task(link.call("RPUSH", namespace, n)) for n in range(200)]
        await asyncio.sleep(0)
        calls.pop(0).cancel()
        await asyncio.gather(*calls)
        assert list(map(int, await link.call("LRANGE", namespace, -199, -1))) == [*range(1, 200)]


async def test_every_caller_gets_its_own_reply(redis_url):
    async def echo(link, caller):
        for n in range(caller % 7 + 1):
            assert await link.call("ECHO", f"{caller} {n}") == f"{caller} {n}".encode()

    async with linked(redis_url) as link:
        await link.call("PING")
        await asyncio.gather(*(echo(link, caller) for caller in range(500)))


@on_valkey_only
async def test_a_replica_or_a_lone_server_in_the_wrong_role_is_named(sentinels, open_at):
    for url, complaint in [
        (sentinels.replicas[0].url, "is a replica"),
        (f"redis+cluster://{sentinels.primary.address}", "no Cluster node"),
        (sentinels.sentinels[0].url, "is a Sentinel"),
    ]:
        with pytest.raises((StoreError, SetupError), match=complaint):
            await open_at(url)


async def test_tls_checks_both_certificates_and_the_host_name(
    tmp_path, kind, serve, open_at, wakeloop, namespace
):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    openssl = Path(program(kind)).with_name("openssl")
    subprocess.run([openssl, *request.split(), *names], check=True, capture_output=True)
    tls = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    ca, client = f"ssl_ca_certs={cert}", f"ssl_certfile={cert}&ssl_keyfile={key}"

    with RedisServer(tmp_path, "--tls-port", str(port), *tls, kind=kind):
        for url, complaint in [
            (f"rediss://127.0.0.1:{port}?{client}", "ssl_ca_certs=FILE"),
            (f"rediss://localhost:{port}?{ca}&{client}", "Hostname mismatch"),
            (f"rediss://127.0.0.1:{port}?{ca}", "Cannot"),
        ]:
            with pytest.raises(StoreError, match=complaint):
                await open_at(url)
        daemon = await serve(app(), redis=f"rediss://127.0.0.1:{port}?{ca}&{client}")
        await daemon.webhook("key=k", data="x")
        assert (await daemon.rested("agent", "k")).result.text == "ok"
        unchecked = f"rediss://localhost:{port}?ssl_cert_reqs=none&{client}"
        exported = await wakeloop("export", "--redis", unchecked, "--namespace", namespace)
        assert '"key":"k"' in exported.stdout, exported.stderr


async def test_the_login_name_and_database_reach_a_unix_socket_and_a_port(kind):
    with TemporaryDirectory() as folder:  # tmp_path can be too long for a socket's path
        options = ["--unixsocket", f"{folder}/s", "--requirepass", "s3cret"]
        with RedisServer(folder, *options, kind=kind) as server:
            for place in (f"unix://{folder}/s", server.url):
                async with linked(f"{place}?password=s3cret&db=2&client_name=mine") as link:
                    info = (await link.call("CLIENT", "INFO")).split()
                assert {b"db=2", b"name=mine"} <= set(info)
                for query, complaint in [
                    ("", "refused the login"),
                    ("password=wrong", "refused the login"),
                    ("username=nobody", "refused the login"),
                    ("password=s3cret&db=99", "DB index is out of range"),
                ]:
                    async with linked(f"{place}?{query}") as link:
                        with pytest.raises(StoreError, match=complaint):
                            await link.call("PING")


async def test_a_server_with_no_room_for_a_client_is_named_and_then_used(tmp_path):
    with RedisServer(tmp_path) as server:
        async with linked(server.url) as first, linked(server.url) as second:
            await first.call("CONFIG", "SET", "maxclients", 1)
            with pytest.raises(StoreError, match="max number of clients"):
                await second.call("PING")
            await first.call("CONFIG", "SET", "maxclients", 10)
            assert await second.call("PING") == b"PONG"


async def test_a_subscription_is_made_again_when_its_server_falls_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(subscription, "CHECK_SECONDS", 0.05)
    monkeypatch.setattr(subscription, "connect", connect := AsyncMock(wraps=subscription.connect))
    server, heard = Server(tmp_path / "server", "valkey"), []
    try:
        await server.start()
        async with (
            linked(server.url) as link,
            background(lambda: link.subscribe(["c"], heard.append)),
        ):
            await until(lambda: heard)
            with server.frozen():
                await until(lambda: connect.call_count > 1)
            await until(lambda: heard.count(None) > 1)
    finally:
        server.kill()


async def test_the_documented_acl_rule_is_enough_and_keeps_to_its_namespace(
    cluster, serve, namespace
):
    rule = re.search(r"ACL SETUSER wakeloop on >PASSWORD (.*)", PAGE.read_text())[1]
    for server in cluster.servers:
        allowed = rule.replace("wakeloop", namespace).split()
        server.call("ACL", "SETUSER", "limited", "on", ">p@ss/word", *allowed)
    url = cluster.url.replace("://", "://limited:p%40ss%2Fword@")

    daemon = await serve(app(), redis=url, replicas=1)
    async with daemon.client as client:
        await client.send("agent", "k", "go", wait=30)
        assert (await daemon.rested("agent", "k")).result.text == "ok"
        await client.delete("agent", "k")
    denied = {
        dict(zip(entry[::2], entry[1::2], strict=True))["object"]
        for server in cluster.servers
        for entry in server.call("ACL", "LOG")
    }
    assert denied <= {"config|get"}
    with pytest.raises(StoreError, match="ACL rule"):
        await RedisStore.open(url, "another", Limits())


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://u:p%40@h/2?protocol=3", ("server", ["h:6379"], "", 2)),
        ("unix:///run/redis.sock?db=1", ("server", ["/run/redis.sock"], "", 1)),
        ("sentinel://a,b:1/main/4", ("sentinel", ["a:26379", "b:1"], "main", 4)),
        ("rediss+cluster://[::1]:1,[::1]:2", ("cluster", ["::1:1", "::1:2"], "", 0)),
    ],
)
def test_a_url_names_its_servers(url, expected):
    kind, seeds, service, options, _ = parse(url)
    assert (kind, list(map(str, seeds)), service, options.get("db", 0)) == expected


def test_sentinels_have_their_own_login_and_share_the_tls_options():
    target = parse("rediss+sentinel://u:for-data@h/main?sentinel_password=for-sentinels")
    data, sentinel = target.options, target.sentinel_options
    assert (data["username"], data["password"]) == ("u", "for-data")
    assert (sentinel["username"], sentinel["password"]) == (None, "for-sentinels")
    assert sentinel["connection_class"] is data["connection_class"] is redis.asyncio.SSLConnection
    assert "for-" not in mask("for-data for-sentinels")


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("http://:hunter2@h", "redis://HOST:PORT"),
        ("redis://:hunter2@a,b", "redis+cluster://"),
        ("redis://:12/hunter2@h", "percent-encode"),
        ("redis://:1?hunter2@h", "percent-encode"),
        ("redis://h?password=a@hunter2", "percent-encode"),
        ("redis://user:hunter2", "percent-encode"),
        ("redis+sentinel://:hunter2@h:1", "/SERVICE"),
        ("redis+cluster://:hunter2@h:1/2", "no database"),
        ("redis://h?password=a&hunter2=b", "unknown option"),
        ("redis://:hunter2@h?ssl_ca_certs=ca.pem", "rediss"),
        ("rediss://:hunter2@h?ssl_ca_certs=absent.pem", "absent.pem, does not exist"),
    ],
)
def test_a_bad_url_is_refused_with_the_fix_and_without_its_password(url, fix):
    with pytest.raises(SetupError, match=re.escape(fix)) as raised:
        Link(url)
    assert "hunter2" not in str(raised.value)
    assert "@" not in url or "hunter2" not in public_url(url)
