"""Messages, Chat Completions and Responses on loopback, for the real SDKs to talk to.

Each request is checked against the documented rules, and refused with 400 if it breaks one. A test
adds a vendor's own rules to `rules`.
"""

import asyncio
import base64
import hashlib
import json
import re
import struct
import zlib
from dataclasses import dataclass, field

from aiohttp import web

from wakeloop.models import Anthropic, Bedrock, OpenAICompatible, Vertex

KEY = "dummy-key-for-tests"
_ID = re.compile(r"[a-zA-Z0-9_-]+")
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass
class Say:
    """An answer. A call is `(name, arguments)`, with the arguments as a dict or as raw text."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str | None = None
    stop: str | None = None
    cut: str | None = None  # "eof", "reset", "stall" or "error", just before the end
    cached: int = 0


@dataclass
class Fail:
    status: int
    message: str = "no"
    type: str = "api_error"
    headers: dict = field(default_factory=dict)
    body: object = None  # in place of the usual one


@dataclass
class Chunks:
    """These very events, for the quirks of servers. A number is a pause of so many seconds."""

    chunks: list


class Refusal(Exception):
    pass


def _require(condition, message):
    if not condition:
        raise Refusal(message)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _bare(blocks):
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in _blocks(blocks)]


def _signature(body, messages, thinking):
    past = [(m["role"], block) for m in messages for block in _bare(m["content"])]
    covered = [_bare(body.get("system", [])), body.get("tools", []), past, thinking]
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def _check_tools(names, schemas):
    _require(all(map(_NAME.fullmatch, names)), "tools: a name is malformed")
    _require(len(set(names)) == len(names), "tools: names must be unique")
    _require(all(schema.get("type") == "object" for schema in schemas), "schema must be an object")


def check_anthropic(body):
    _require(body.get("max_tokens") and body.get("model") and body.get("messages"), "missing field")
    _require(not body.keys() & {"temperature", "top_p", "top_k"}, "no sampling parameters")
    _require(json.dumps(body).count('"cache_control": {') <= 4, "too many cache breakpoints")
    tools, messages = body.get("tools", []), body["messages"]
    own = [tool for tool in tools if "type" not in tool]
    _check_tools([tool["name"] for tool in tools], [tool["input_schema"] for tool in own])
    marks = [
        b["cache_control"] for b in (*_blocks(body.get("system", [])), body) if "cache_control" in b
    ]
    lives = [mark.get("ttl", "5m") for mark in marks]
    _require(lives == sorted(lives), "a ttl='1h' block must not come after a ttl='5m' block")
    _require(all(b["text"].strip() for b in _blocks(body.get("system", []))), "system is blank")
    _require(messages[0]["role"] == "user", "the first message must be a user's")
    _require(messages[-1]["role"] == "user", "this model does not support prefill")

    seen, unanswered = set(), set()
    for number, message in enumerate(messages):
        blocks = _blocks(message["content"])
        _require(blocks and message["role"] in ("user", "assistant"), "a message is empty")
        results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        _require(sorted(results) == sorted(unanswered), "tool_use and tool_result do not match")
        _require(all(b["type"] == "tool_result" for b in blocks[: len(results)]), "results first")
        unanswered = set()
        for block in blocks:
            match block["type"]:
                case "text":
                    _require(block["text"].strip(), "text blocks must not be blank")
                case "tool_result":
                    _require(block.get("content") or not block.get("is_error"), "an empty error")
                case "tool_use":
                    _require(_ID.fullmatch(block["id"]) and block["id"] not in seen, "a bad id")
                    _require(isinstance(block["input"], dict), "input must be an object")
                    seen.add(block["id"])
                    unanswered.add(block["id"])
                case "thinking":
                    signed = _signature(body, messages[:number], block["thinking"])
                    _require(block["signature"] == signed, "bound to a different conversation")
                case "image" | "document":
                    _require(block["source"]["type"] in ("base64", "url"), "a bad image")
                case other:
                    raise Refusal(f"unknown block type {other}")


def check_openai(body):
    functions = [tool["function"] for tool in body.get("tools", [])]
    _check_tools([each["name"] for each in functions], [each["parameters"] for each in functions])
    _require(body.get("tools") != [], "tools must not be empty")
    seen, unanswered = set(), set()
    for message in body["messages"]:
        if message["role"] == "tool":
            _require(message["tool_call_id"] in unanswered, "a tool message without its call")
            _require(isinstance(message["content"], str), "a tool message holds text only")
            unanswered.remove(message["tool_call_id"])
            continue
        _require(not unanswered, "a call without its tool message")
        _require(message["content"] or message.get("tool_calls"), "a message is empty")
        for call in message.get("tool_calls", []):
            _require(call["id"] and call["id"] not in seen, "a repeated call id")
            _require(call["function"]["arguments"].startswith("{"), "invalid tool call arguments")
            json.loads(call["function"]["arguments"])
            seen.add(call["id"])
            unanswered.add(call["id"])
    _require(not unanswered and body["messages"][-1]["role"] != "assistant", "nothing to answer")


def _encrypted(model, id):
    return hashlib.sha256(f"{model} {id}".encode()).hexdigest()


def check_responses(body):
    _require(body.get("store") is False, "this account stores nothing")
    chat_only = {"messages", "max_tokens", "stream_options", "reasoning_effort", "response_format"}
    _require(not body.keys() & chat_only, "Unknown parameter")
    functions = [tool for tool in body.get("tools", []) if tool["type"] == "function"]
    _check_tools([each["name"] for each in functions], [each["parameters"] for each in functions])
    _require(all(each.get("strict") is False for each in functions), "not a strict schema")
    items, unanswered = body["input"], set()
    for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
        match item.get("type", "message"):
            case "reasoning":
                _require("summary" in item, "Missing required parameter: summary")
                _require(item.get("encrypted_content"), f"Item with id {item['id']} not found")
                valid = item["encrypted_content"] == _encrypted(body["model"], item["id"])
                _require(valid, "The encrypted content could not be verified")
                follows = after.get("id", "").endswith(item["id"].removeprefix("rs"))
                _require(follows, "reasoning was provided without its required following item")
            case "function_call":
                _require(isinstance(json.loads(item["arguments"]), dict), "invalid arguments")
                _require(0 < len(item["call_id"]) <= 64 and item["name"], "a bad call")
                unanswered.add(item["call_id"])
            case "function_call_output":
                _require(item["call_id"] in unanswered, "No tool call found for the output")
                unanswered.remove(item["call_id"])
            case "message":
                _require(item["content"] and not unanswered, "an empty or misplaced message")
                prefix = "output_" if item["role"] == "assistant" else "input_"
                parts = [] if isinstance(item["content"], str) else item["content"]
                _require(all(part["type"].startswith(prefix) for part in parts), "a bad part")
            case other:
                raise Refusal(f"unknown item type {other}")
        if item.get("id", "").endswith("_reasoned") and item["type"] != "reasoning":
            _require("id" in before, "an item was provided without its required reasoning item")
    _require(not unanswered, "No tool output found for a function call")


def _raw(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _anthropic_events(body, say, number):
    usage = {"input_tokens": 100, "output_tokens": 1, "cache_read_input_tokens": say.cached}
    yield {"type": "message_start", "message": {"role": "assistant", "usage": usage}}
    blocks = []
    if say.thinking is not None:
        signature = _signature(body, body["messages"], say.thinking)
        deltas = [("thinking", say.thinking), ("signature", signature)]
        blocks.append(({"type": "thinking", "thinking": ""}, deltas))
    if say.text:
        blocks.append(({"type": "text", "text": ""}, [("text", h) for h in _halves(say.text)]))
    for n, (name, arguments) in enumerate(say.calls):
        block = {"type": "tool_use", "id": f"toolu_{number}_{n}", "name": name, "input": {}}
        blocks.append((block, [("partial_json", half) for half in _halves(_raw(arguments))]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for name, value in deltas:
            kind = "input_json_delta" if name == "partial_json" else f"{name}_delta"
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": kind, name: value},
            }
        yield {"type": "content_block_stop", "index": index}
    yield None
    stop = {"stop_reason": say.stop or ("tool_use" if say.calls else "end_turn")}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}
    yield {"type": "message_stop"}


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def _openai_events(say):
    yield from (delta(content=half) for half in _halves(say.text))
    for index, (name, arguments) in enumerate(say.calls):
        yield delta(
            tool_calls=[{"index": index, "id": f"call_{index}", "function": {"name": name}}]
        )
        for half in _halves(_raw(arguments)):
            yield delta(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield None
    stop = {"max_tokens": "length", "refusal": "content_filter"}.get(say.stop)
    yield delta(stop or ("tool_calls" if say.calls else "stop"))
    usage = {"prompt_tokens": 100 + say.cached, "completion_tokens": 20}
    yield {
        "choices": [],
        "usage": {**usage, "prompt_tokens_details": {"cached_tokens": say.cached}},
    }


def _responses_events(body, say, number):
    items, tag = [], f"_{number}" + "_reasoned" * (say.thinking is not None)
    if say.thinking is not None:
        wanted = "reasoning.encrypted_content" in body.get("include", ())
        secret = _encrypted(body["model"], f"rs{tag}") if wanted else None
        items.append(
            {"type": "reasoning", "id": f"rs{tag}", "summary": [], "encrypted_content": secret}
        )
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        items.append(
            {"type": "message", "id": f"msg{tag}", "role": "assistant", "content": content}
        )
    for n, (name, arguments) in enumerate(say.calls):
        ids = {"id": f"fc_{n}{tag}", "call_id": f"call_{number}_{n}"}
        items.append({"type": "function_call", **ids, "name": name, "arguments": _raw(arguments)})
    for item in items:
        yield {"type": "response.output_item.added", "item": item}
        if item["type"] == "message":
            for half in _halves(say.text):
                yield {"type": "response.output_text.delta", "delta": half}
        yield {"type": "response.output_item.done", "item": item}
    yield None
    usage = {"input_tokens": 100 + say.cached, "output_tokens": 20}
    usage["input_tokens_details"] = {"cached_tokens": say.cached}
    reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(say.stop)
    response = {
        "output": items,
        "usage": usage,
        "incomplete_details": reason and {"reason": reason},
    }
    yield {"type": "response.incomplete" if reason else "response.completed", "response": response}


def _as_sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _as_aws_frame(event):
    """One message of AWS's binary event stream."""
    if event["type"] == "error":
        names = {":message-type": "exception", ":exception-type": "throttlingException"}
        payload = {"message": "Too many tokens, please wait before trying again."}
    else:
        names = {":message-type": "event", ":event-type": "chunk"}
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in names.items()
    )
    content = headers + json.dumps(payload).encode()
    frame = struct.pack(">II", len(content) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + content
    return frame + struct.pack(">I", zlib.crc32(frame))


def _from_cloud(request, body):
    """A request to Bedrock or Vertex, as Anthropic's own API would get it."""
    _require("anthropic_version" in body, "anthropic_version: Field required")
    _require("model" not in body, "model: Extra inputs are not permitted")
    if request.path.startswith("/model/"):
        _require("stream" not in body, "stream: Extra inputs are not permitted")
        body = {**body, "stream": True}
    return {**body, "model": request.match_info["model"]}


_CHECKS = {
    "messages": check_anthropic,
    "chat/completions": check_openai,
    "responses": check_responses,
}


class Providers:
    def __init__(self, tls=None):
        self._tls = tls
        self.answers, self.requests, self.headers, self.refused = [], [], [], []
        self.bodies, self.peers = [], []  # each request's bytes, and the port it came from
        self.paths = []
        self.rules = []  # each takes a request's body, and returns a `Fail` or None
        self.allow_prefill = False
        self._closing = asyncio.Event()

    def script(self, *answers):
        self.answers += [Say(answer) if isinstance(answer, str) else answer for answer in answers]

    def model(self, kind, name=None, **options):
        if kind == "anthropic":
            return Anthropic(name or "claude-opus-5-5", base_url=self.url, api_key=KEY, **options)
        if kind == "bedrock":
            options = {"region": "eu-west-1", "access_key": "DUMMY", "secret_key": KEY, **options}
            return Bedrock(name or "global.anthropic.claude-opus-5-5", base_url=self.url, **options)
        if kind == "vertex":
            options = {"project": "shop", "region": "global", "access_token": KEY, **options}
            return Vertex(name or "claude-opus-5-5", base_url=f"{self.url}/v1", **options)
        if kind == "responses":
            options["api"] = "responses"
        return OpenAICompatible(name or "small", base_url=f"{self.url}/v1", api_key=KEY, **options)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        for path in (
            "/{prefix:(openai/)?}v1/{api:messages|chat/completions|responses}",
            "/model/{model}/invoke-with-response-stream",
            "/v1/projects/{place:.+}/publishers/anthropic/models/{model}:streamRawPredict",
        ):
            app.router.add_post(path, self._answer)
        self._runner = web.AppRunner(app, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self._closing.set()
        await self._runner.cleanup()

    def _next_answer(self, request, api, body):
        try:
            if "model" in request.match_info:
                body = _from_cloud(request, body)
            _require(request.content_type == "application/json" and body["stream"], "not a stream")
            if failure := next(filter(None, (rule(body) for rule in self.rules)), None):
                return failure
            if not self.allow_prefill:
                _CHECKS[api](body)
            _require(self.answers, "the script has run out")
            return self.answers.pop(0)
        except Refusal as refusal:
            self.refused.append(str(refusal))
            return Fail(400, str(refusal), "invalid_request_error")

    async def _answer(self, request):
        body, api = await request.json(), request.match_info.get("api", "messages")
        self.requests.append(body)
        self.paths.append(request.raw_path)
        self.headers.append(request.headers)
        self.bodies.append(await request.read())
        self.peers.append(request.transport.get_extra_info("peername")[1])
        answer = self._next_answer(request, api, body)
        if isinstance(answer, Fail):
            error = {"type": "error", "error": {"type": answer.type, "message": answer.message}}
            error = answer.body or error
            return web.json_response(error, status=answer.status, headers=answer.headers)

        if isinstance(answer, Chunks):
            events = answer.chunks
        elif api == "chat/completions":
            events = _openai_events(answer)
        else:
            make = _anthropic_events if api == "messages" else _responses_events
            events = make(body, answer, len(self.requests))
        is_aws = request.path.startswith("/model/")
        encoded = _as_aws_frame if is_aws else _as_sse
        content_type = "application/vnd.amazon.eventstream" if is_aws else "text/event-stream"
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)

        for event in events:
            if isinstance(event, float):
                await asyncio.sleep(event)
            elif event is not None:
                await response.write(encoded(event))
            elif answer.cut:
                if answer.cut == "error":
                    error = {"type": "error", "error": {"type": "overloaded_error"}}
                    await response.write(encoded(error))
                elif answer.cut == "stall":
                    await self._closing.wait()
                elif answer.cut == "reset":
                    request.transport.abort()
                return response
        if api == "chat/completions":
            await response.write(b": keep-alive\n\ndata: [DONE]\n\n")
        return response
