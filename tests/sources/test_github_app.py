"""A GitHub App's tokens, from a server that checks its signature as GitHub does."""

from datetime import UTC, datetime, timedelta
from itertools import count

import anyio
import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.code_hosts import issue_comment, pull_request
from support.daemons import SECRET
from support.deliveries import one, post
from support.vendor_api import speaker, state_of, status, use
from wakeloop import App, Route, SetupError, tool
from wakeloop_sources import GitHub

COMMENTS = "/repos/acme/app/issues/12/comments"
KEY = rsa.generate_private_key(65537, 2048)
PEM = KEY.private_bytes(
    serialization.Encoding.PEM,
    serialization.PrivateFormat.TraditionalOpenSSL,
    serialization.NoEncryption(),
).decode()


@pytest.fixture
def source(api):
    api.on(COMMENTS, {})
    return GitHub(SECRET, app_id=42, private_key=PEM, base_url=api.url)


def install(api, id, minutes=60):
    numbers = count(1)

    def issue(_):
        signed = api.seen[-1].authorization.removeprefix("Bearer ")
        claims = jwt.decode(signed, KEY.public_key(), ["RS256"], issuer="42")
        assert claims["exp"] - claims["iat"] <= 600
        expires = datetime.now(UTC) + timedelta(minutes=minutes)
        token = {"token": f"ghs_{id}_number_{next(numbers)}", "expires_at": expires.isoformat()}
        return web.json_response(token, status=201)

    api.on(f"/app/installations/{id}/access_tokens", issue)


async def comment(source, installation):
    body = pull_request() | {"installation": {"id": installation}}
    return await use(source.comment, [await one(source, body, event="pull_request")], text="Hi")


def tokens_used(api):
    return [seen.authorization[7:] for seen in api.seen if seen.path == COMMENTS]


async def test_each_installation_has_one_token_however_many_ask_at_once(api, source):
    install(api, 7)
    install(api, 8)
    async with anyio.create_task_group() as group:
        for _ in range(5):
            group.start_soon(comment, source, 7)
    await comment(source, 8)
    await comment(source, 7)
    assert tokens_used(api) == ["ghs_7_number_1"] * 5 + ["ghs_8_number_1", "ghs_7_number_1"]


async def test_a_token_is_renewed_before_it_expires_and_when_it_is_refused(api, source):
    install(api, 7, minutes=5)
    install(api, 8)
    api.on(COMMENTS, {}, {}, status(401), {})
    for installation in (7, 7, 8):
        assert not (await comment(source, installation)).is_error
    assert tokens_used(api) == [f"ghs_{id}_number_{n}" for id in (7, 8) for n in (1, 2)]


@pytest.mark.parametrize("named", [None, 404], ids=["a repository's webhook", "installed again"])
async def test_the_repository_says_which_installation_if_the_event_cannot(api, source, named):
    assert "not installed" in (await comment(source, named)).text
    install(api, 7)
    api.on("/repos/acme/app/installation", {"id": 7})
    await comment(source, named)
    assert tokens_used(api) == ["ghs_7_number_1"]


async def test_a_checkout_gets_the_installations_token(api, source):
    install(api, 7)
    repo = {"id": 1, "clone_url": "https://github.test/acme/app.git"}
    sides = {"head": {"ref": "fix", "repo": repo}, "base": {"ref": "main", "repo": repo}}
    api.on("/repos/acme/app/installation", {"id": 7})
    api.on("/repos/acme/app/pulls/12", sides)
    checkout = await source.repository(await state_of("acme/app#12"))
    assert (checkout.username, checkout.token) == ("x-access-token", "ghs_7_number_1")


async def test_neither_key_nor_token_reaches_a_result_the_store_or_the_log(
    api, source, serve, caplog
):
    install(api, 7)
    api.on(COMMENTS, status(422, {"message": "Not with ghs_7_number_1"}))
    agent = speaker("triage", source.comment, "Hello")
    daemon = await serve(App([agent], routes=[Route(source, to=agent)]))
    await post(daemon, "github", pull_request() | {"installation": {"id": 7}}, event="pull_request")
    await daemon.rested("triage", "acme/app#12")
    stored = str(await daemon.records("triage", "acme/app#12"))
    assert "Not with [token]" in stored
    assert "ghs_" not in stored + caplog.text

    @tool
    def show() -> str:
        """Shows the key's file."""
        return PEM.replace("\n", "\r\n")

    assert PEM.splitlines()[3] not in (await use(show, [])).text


async def test_an_apps_comment_is_known_when_it_comes_back(api, source):
    install(api, 7)
    await comment(source, 7)
    echo = issue_comment(api.posted[-1]["body"]) | {"installation": {"id": 7}}
    event = await one(source, echo, event="issue_comment")
    assert (event.echo_of, event.facts["installation_id"]) == ("agent", 7)


async def test_a_refused_key_names_the_settings_to_check(api, source):
    api.on("/app/installations/7/access_tokens", status(401, {"message": "Bad JWT"}))
    assert "app_id=, private_key= and this machine's clock" in (await comment(source, 7)).text


def test_a_key_may_be_a_file_or_one_line_and_a_wrong_one_stops_start_up(tmp_path):
    (file := tmp_path / "app.pem").write_text(PEM.replace("\n", "\r\n"))
    for key in (file, PEM.replace("\n", "\\n"), PEM.encode()):
        assert GitHub(SECRET, app_id="Iv1.a", private_key=key).comment.name == "github_comment"
    public = KEY.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    for key in (PEM[:500], "app.pem", public):
        with pytest.raises(SetupError, match="not an RSA private key") as caught:
            GitHub(SECRET, app_id=42, private_key=key)
        assert "MII" not in str(caught.value)
    with pytest.raises(SetupError, match="No such file"):
        GitHub(SECRET, app_id=42, private_key=tmp_path / "gone.pem")
    for options in ({"app_id": 42}, {"app_id": 42, "private_key": PEM, "token": "token-one"}):
        with pytest.raises(SetupError, match="either token="):
            GitHub(SECRET, **options)
