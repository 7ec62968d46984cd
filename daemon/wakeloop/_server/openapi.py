"""The OpenAPI description, made from the table of routes."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from .routes import ENDPOINTS, Endpoint
from .schemas import AnswerBody, Problem, StateReply, WindowQuery

Json = dict[str, Any]

_MEANINGS = {
    200: "Done.",
    202: "Stored, and not yet seen through.",
    204: "Done.",
    400: "The request is malformed.",
    401: "The token or the signature is missing or wrong.",
    403: "The token's role or scope does not allow it.",
    404: "What it names does not exist.",
    408: "The upload was too slow.",
    409: "Another request came first.",
    410: "That part of the log has been trimmed.",
    422: "The edited arguments were refused, and the call is still held.",
    413: "It is over a limit.",
    415: "Its Content-Encoding is not read.",
    501: "A package that it needs is not installed.",
    502: "The receiver did not take it.",
    503: "It cannot be done now. Try again after Retry-After.",
}
_SEQ = {"anyOf": [{"type": "integer", "minimum": 1}, {"enum": ["last"]}]}
_SSE = {"type": ["string", "object"]}  # tools check the whole stream against it, or each event
_VERDICT = {"required": ["approve"], "properties": {"approve": {"type": "boolean"}}}


class _Schemas:
    def __init__(self) -> None:
        self.components: Json = {}

    def of(self, kind: Any) -> Json:
        kinds = kind if isinstance(kind, tuple) else (kind,)
        template = "#/components/schemas/{name}"
        schemas, named = msgspec.json.schema_components(kinds, ref_template=template)
        self.components.update(named)
        return schemas[0] if len(schemas) == 1 else {"anyOf": list(schemas)}

    def content(self, kind: Any, media_type: str = "application/json") -> Json:
        if isinstance(kind, str):  # a media type
            return {"content": {kind: {"schema": {"type": "string"}}}}
        if isinstance(kind, dict):  # server-sent events, for which OpenAPI 3.1 has no words
            events = {name: self.of(data) for name, data in kind.items()}
            return {"content": {"text/event-stream": {"schema": _SSE}}, "x-events": events}
        return {} if kind is None else {"content": {media_type: {"schema": self.of(kind)}}}


def _parameters(endpoint: Endpoint, schemas: _Schemas) -> Iterator[Json]:
    for name in re.findall(r"{(\w+)}", endpoint.path):
        schema = _SEQ if name == "seq" else {"type": "string", "minLength": 1}
        yield {"name": name, "in": "path", "required": True, "schema": schema}
    if "{key}" in endpoint.path:
        description = "Stands in for the key in the path, out of which a browser folds . and .."
        schema = {"type": "string", "minLength": 1, "description": description}
        yield {"name": "key", "in": "query", "required": False, "schema": schema}
    query = endpoint.query or (WindowQuery if endpoint.replies.get(200) is StateReply else None)
    for field in msgspec.structs.fields(query) if query else ():
        allowed = schemas.of(field.type)
        forms = [each for each in allowed.get("anyOf", [allowed]) if each != {"type": "null"}]
        given = forms[0] if len(forms) == 1 else {"anyOf": forms}
        yield {"name": field.name, "in": "query", "required": field.required, "schema": given}
    if name := endpoint.header:
        yield {"name": name, "in": "header", "required": False, "schema": {"type": "string"}}


def _refusals(endpoint: Endpoint) -> list[int]:
    statuses = {400, 503, *endpoint.refusals}
    if endpoint.needs_token:
        statuses |= {401, 403}
    if "{" in endpoint.path:
        statuses.add(404)
    if endpoint.body:
        statuses |= {408, 413, 415}
    return sorted(statuses)


def _operation(endpoint: Endpoint, schemas: _Schemas) -> Json:
    summary, _, description = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    contents = {status: schemas.content(kind) for status, kind in endpoint.replies.items()}
    refusal = schemas.content(Problem, "application/problem+json")
    for status in _refusals(endpoint):  # MCP has errors of its own beside ours
        contents[status] = {
            "content": contents.get(status, refusal)["content"] | refusal["content"]
        }
    operation = {
        "operationId": endpoint.handler.__name__,
        "summary": summary,
        "description": description,
        "parameters": list(_parameters(endpoint, schemas)),
        "security": [{"token": []}] if endpoint.needs_token else [],
        "responses": {
            str(status): {"description": _MEANINGS[status], **content}
            for status, content in contents.items()
        },
    }
    if endpoint.needs_token:
        operation["x-scoped-roles"] = sorted(endpoint.roles)
    if body := endpoint.body:
        fields = msgspec.structs.fields(body) if hasattr(body, "__struct_fields__") else ()
        required = body is AnswerBody or any(field.required for field in fields)
        operation["requestBody"] = {"required": required, **schemas.content(body)}
    return operation


@cache
def document() -> Json:
    schemas = _Schemas()
    paths: dict[str, Json] = {}
    for each in ENDPOINTS:
        paths.setdefault(each.path, {})[each.method.lower()] = _operation(each, schemas)
    # What the structs cannot say: a property that replies spell out, and a choice of fields.
    schemas.components["Message"]["properties"]["text"] = {"type": "string"}
    schemas.components["AnswerBody"]["oneOf"] = [_VERDICT, {"required": ["result"]}]
    return {
        "openapi": "3.1.0",
        "info": {"title": "Wakeloop", "version": version("wakeloop")},
        "paths": paths,
        "components": {
            "schemas": schemas.components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
