"""The HTTP client under the SDKs, and how many calls share a loop."""

import asyncio
import socket
import ssl
from collections import Counter
from itertools import count

import pytest

from support import free_port
from support.mail import certificate
from support.providers import KEY, Chunks, Providers, delta
from wakeloop import Message, ModelError
from wakeloop.models import Anthropic, ModelRequest, ModelStream, OpenAICompatible, _pacing


@pytest.fixture(params=["anthropic", "openai"])
def kind(request):
    return request.param


def model_at(kind, url):
    if kind == "anthropic":
        return Anthropic("m", base_url=url, api_key=KEY)
    return OpenAICompatible("m", base_url=f"{url}/v1", api_key=KEY)


async def ask(model, text="go", on_text=None, **fields):
    request = ModelRequest(messages=[Message("user", content=text)], **fields)
    return (await model.respond(request, ModelStream(on_text))).message.text


async def test_one_connection_serves_call_after_call(providers, kind):
    providers.script("a", "b", "c")
    model = providers.model(kind)
    assert [await ask(model) for _ in range(3)] == ["a", "b", "c"]
    assert len(set(providers.peers)) == 1


async def test_a_large_request_is_sent_with_its_length(providers, kind):
    providers.script("ok")
    assert await ask(providers.model(kind), "x" * 3_000_000, system="\ud800") == "ok"
    assert int(providers.headers[0]["Content-Length"]) == len(providers.bodies[0]) > 3_000_000


async def test_a_server_that_reads_nothing_counts_as_silent(kind):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        model = model_at(kind, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(ModelError, match=r"silent for 0\.2 s"):
            await ask(model, "x" * 20_000_000, timeout=0.2)


async def test_the_environments_proxy_is_used_unless_the_host_is_exempt(
    providers, kind, monkeypatch
):
    providers.script("through the proxy")
    nowhere = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("http_proxy", providers.url.replace("//", "//user:secret@"))
    monkeypatch.setenv("no_proxy", "")
    assert await ask(model_at(kind, nowhere)) == "through the proxy"
    assert providers.headers[0]["Proxy-Authorization"].startswith("Basic ")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(ModelError, match="Check that its server is up"):
        await ask(model_at(kind, nowhere))


async def test_a_certificate_is_refused_until_it_is_trusted(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(_pacing, "_A_CROWD", 1)  # so that reading pauses, under TLS too
    pem, key = certificate(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem, key)
    async with Providers(tls) as providers:
        with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED"):
            await ask(providers.model(kind))
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        providers.script(*(answers := ["long " * 200_000, "short"]))
        model = providers.model(kind)
        assert [await ask(model), await ask(model)] == answers


async def test_half_a_surrogate_pair_does_not_break_the_stream(providers):
    providers.script(Chunks([delta(content="a\ud83d"), delta("stop")]))
    assert await ask(providers.model("openai")) == "a\ufffd"


async def test_calls_that_start_together_take_turns_and_lose_no_text(providers, kind, monkeypatch):
    monkeypatch.setattr(_pacing, "_A_CROWD", 1)
    model, answers = providers.model(kind), [f"{n} " * 20_000 for n in range(40)]
    providers.script("warm", *answers)
    await ask(model)

    passes, starts, respond = count(), Counter(), model._respond
    this_pass = 0

    async def count_passes():
        nonlocal this_pass
        while True:
            this_pass = next(passes)
            await asyncio.sleep(0)

    def counted(*args):
        starts[this_pass] += 1
        return respond(*args)

    monkeypatch.setattr(model, "_respond", counted)
    counter = asyncio.create_task(count_passes())
    heard = [[] for _ in answers]
    try:
        texts = await asyncio.gather(*(ask(model, on_text=each.append) for each in heard))
    finally:
        counter.cancel()

    assert sorted(texts) == sorted(answers)
    assert ["".join(each) for each in heard] == texts
    assert max(starts.values()) <= 4
    assert not _pacing.pacer().crowded
