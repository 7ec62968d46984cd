"""A scoped token's life, and which web pages may use one."""

import asyncio
import json
from datetime import timedelta

import aiohttp
import jwt
import pytest

from support import until
from support.agents import Slow
from support.daemons import TOKEN
from wakeloop import Agent, ApiError, App, Client, SetupError
from wakeloop._cli.commands import command_line
from wakeloop._server.origins import checked_origins
from wakeloop.testing import Scripted

PAGE = "https://app.example.com"


def make_app(script=lambda _: "ok"):
    return App([Agent("support")], model=Scripted(script))


async def mint(daemon, prefix="acme:", role="chat", **options):
    async with daemon.client as client:
        return await client.mint_token("support", role=role, prefix=prefix, **options)


async def status(daemon, token):
    return (await daemon.http("GET", "/v1/token", {"Authorization": f"Bearer {token}"})).status


async def test_only_what_a_daemon_of_this_namespace_signed_is_a_token(serve, namespace, raw_redis):
    daemon, twin = await serve(make_app()), await serve(make_app())
    token = await mint(daemon, name="ada", ttl=timedelta(minutes=5))
    info = await Client(twin.url, token=token).token_info()
    assert (info["role"], info["name"], info["scope"]["prefix"]) == ("chat", "ada", "acme:")

    claims = jwt.decode(token, options={"verify_signature": False})
    head, _, signature = token.split(".")
    widened = jwt.encode({**claims, "role": "full"}, None, "none")
    wrong = [widened, f"{head}.{widened.split('.')[1]}.{signature}", token[:-9], "a.b.c", "é", ""]
    wrong += [jwt.encode({**claims, "jti": odd}, None, "none") for odd in ("\ud800", "x" * 999)]
    assert {await status(daemon, each) for each in wrong} == {401}

    stored = repr(await raw_redis.hgetall(f"{namespace}:{{0}}:grants"))
    assert "ada" in stored
    assert signature not in stored
    assert TOKEN not in stored
    assert 0 < await raw_redis.ttl(f"{namespace}:{{0}}:grants") <= 302
    daemon.daemon.service.tokens._full = "a new WAKELOOP_TOKEN"
    assert await status(daemon, token) == 401


async def test_a_bad_request_for_a_token_says_what_to_change(serve):
    client = (await serve(make_app())).client
    for options, words in [
        ({"prefix": None}, "either a prefix or all_keys"),
        ({"all_keys": True}, "either a prefix or all_keys"),
        ({"prefix": ""}, "length >= 1"),
        ({"prefix": "x" * 500}, "WAKELOOP_MAX_KEY_BYTES"),
        ({"ttl": "soon"}, 'such as "30d"'),
        ({"ttl": -1}, 'such as "30d"'),
        ({"ttl": "999w"}, "WAKELOOP_MAX_SCOPED_TOKEN_SECONDS"),
        ({"role": "admin"}, "admin"),
        ({"agent": "suport"}, "Did you mean 'support'"),
    ]:
        with pytest.raises(ApiError, match=words):
            await client.mint_token(
                **{"agent": "support", "role": "read", "prefix": "a:"} | options
            )
    with pytest.raises(ApiError, match="Say which"):
        await client.revoke_tokens()


async def test_tokens_are_revoked_singly_by_name_or_by_prefix(serve):
    daemon = await serve(make_app())
    holders = [("acme:", "a"), ("acme:", "b"), ("acme:", "c"), ("acme:eu:", "d"), ("globex:", "c")]
    tokens = [await mint(daemon, prefix, name=name) for prefix, name in holders]
    id = (await Client(daemon.url, token=tokens[1]).token_info())["id"]
    ways = [
        {"token": tokens[0]},
        {"token": id},
        {"name": "c", "prefix": "acme:"},
        {"prefix": "acme"},
    ]
    for done, way in enumerate(ways, 1):
        assert [await daemon.client.revoke_tokens(**way) for _ in "12"] == [1, 0]
        assert [await status(daemon, t) for t in tokens] == [401] * done + [200] * (5 - done)


@pytest.mark.parametrize("end", ["expiry", "revocation by another daemon"])
async def test_a_stream_and_a_wait_end_with_their_token(serve, end):
    model = Slow()
    daemon = await serve(make_app(model))
    token = await mint(daemon, ttl=2 if end == "expiry" else "1h")
    async with Client(daemon.url, token=token) as client, client.feed(tokens=True) as feed:
        waiting = asyncio.ensure_future(client.send("support", "acme:1", "hi", wait=60))
        await until(lambda: model.started)
        if end != "expiry":
            await (await serve(make_app(), role="ingest")).client.revoke_tokens(token)
        with pytest.raises(ApiError, match="expired or been revoked"):
            await waiting
        with pytest.raises(ApiError, match="expired or been revoked"):
            async for _ in feed:
                pass
    model.finish()
    assert (await daemon.rested("support", "acme:1")).result.text == "done"


async def test_one_token_cannot_take_every_connection(serve, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_SCOPED_TOKEN_REQUESTS", "1")
    daemon = await serve(make_app())
    busy, other = await mint(daemon), await mint(daemon)
    assert [await status(daemon, busy) for _ in "12"] == [200, 200]
    async with Client(daemon.url, token=busy) as client, client.feed():
        assert [await status(daemon, each) for each in (busy, other)] == [503, 200]


async def test_the_command_prints_a_token_and_revokes_it(serve, wakeloop):
    daemon = await serve(make_app())
    command = ["token", "--url", daemon.url]
    minted = await wakeloop(*command, "--agent", "support", "--prefix", "acme:", "--role", "chat")
    assert await Client(daemon.url, token=minted.stdout.removesuffix("\n")).role() == "chat"
    holder = {"WAKELOOP_TOKEN": minted.stdout.strip(), "WAKELOOP_URL": daemon.url}
    chat = await wakeloop("chat", "support", "acme:1", env=holder, input="hello\n")
    assert (chat.returncode, chat.stdout.split()[-1]) == (0, "ok")
    shown = await wakeloop("show", "support", "acme:1", env=holder)
    assert ("hello" in shown.stdout, "usage" in shown.stdout) == (True, False)
    revoked = await wakeloop(*command, "--revoke", "all", "--prefix", "acme:", "--json")
    assert json.loads(revoked.stdout) == {"revoked": 1}
    assert await status(daemon, minted.stdout.strip()) == 401


async def test_only_listed_origins_may_call(serve):
    closed, open_ = await serve(make_app()), await serve(make_app(), allow_origin=(f"{PAGE}/",))
    asks = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    path = "/v1/agents/support/k/messages"
    for daemon, origin in (closed, PAGE), (open_, f"{PAGE}.example.net"), (open_, "null"):
        refusal = await daemon.http("OPTIONS", path, {"Origin": origin, **asks})
        assert refusal.status == 403
        assert "--allow-origin" in refusal.json["detail"]
        plain = await daemon.api("GET", "/v1/token", {"Origin": origin})
        assert not [h for h in (*plain.headers, *refusal.headers) if h.startswith("Access-")]

    allowed = await open_.http("OPTIONS", path, {"Origin": PAGE, **asks})
    assert (allowed.status, allowed.headers["Access-Control-Allow-Headers"]) == (
        204,
        "authorization",
    )
    headers = {"Origin": PAGE, "Authorization": f"Bearer {await mint(open_)}"}
    async with aiohttp.request("GET", f"{open_.url}/v1/feed", headers=headers) as stream:
        for reply in (allowed, stream, await open_.http("GET", "/v1/token", {"Origin": PAGE})):
            assert reply.headers["Access-Control-Allow-Origin"] == PAGE
            assert reply.headers["Vary"] == "Origin"
            assert "Access-Control-Allow-Credentials" not in reply.headers


def test_origins_are_spelled_as_a_browser_does(monkeypatch):
    monkeypatch.setenv("WAKELOOP_ALLOW_ORIGIN", "HTTPS://App.Example.com:443/, http://[::1]:3000")
    _, given, _ = command_line().parse_args(["serve"])
    origins = given.arguments["options"].settings().allow_origin
    assert checked_origins(origins) == {PAGE, "http://[::1]:3000"}
    assert checked_origins(["https://bücher.example", "tauri://localhost"]) == {
        "https://xn--bcher-kva.example",
        "tauri://localhost",
    }
    for wrong in (
        "*",
        "https://*.example.com",
        "example.com",
        "null",
        f"{PAGE}/chat",
        "http://a:b",
    ):
        with pytest.raises(SetupError, match="no wildcards"):
            checked_origins([wrong])
