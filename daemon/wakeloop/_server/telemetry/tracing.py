"""OpenTelemetry spans, named as its conventions for generative AI say. They hold no content.

A request's trace is stored with the input that it made. An instance's work belongs to the trace of
its latest such input, whichever daemon does it.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from ..._config import env
from ..._core import records as r
from ..._core.errors import SetupError
from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._core.usage import Usage
from ..._engine.diagnostics import Work
from ..._store.mailbox import traced
from ...models._names import split_name

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_NANOSECONDS_PER_MS = 1_000_000
_PROVIDER_NAMES = {  # where the conventions' name is not ours
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
}
_LOCAL_TAG = re.compile(r"latest$|instruct$|v?[0-9]")


class Tracing:
    @classmethod
    def if_wanted(cls) -> Self | None:
        """On if OTLP has an endpoint, or if the app has set the SDK up by itself."""
        if env("OTEL_EXPORTER_OTLP_ENDPOINT", None) or env(
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", None
        ):
            _export_over_otlp()
        return cls() if "opentelemetry.sdk.trace" in sys.modules else None

    def __init__(self) -> None:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._trace = trace
        self._tracer = trace.get_tracer("wakeloop")
        self._propagator = TraceContextTextMapPropagator()

    @contextmanager
    def _span(self, name: str, kind: str, parent: str, **options: Any) -> Iterator[Span]:
        context = self._propagator.extract({"traceparent": parent})
        with self._tracer.start_as_current_span(
            name,
            context,
            self._trace.SpanKind[kind],
            record_exception=False,
            set_status_on_exception=False,
            **options,
        ) as span:
            yield span

    @contextmanager
    def request(self, method: str, route: str, headers: Mapping[str, str]) -> Iterator[Span]:
        attributes = {"http.request.method": method, "http.route": route}
        parent = headers.get("traceparent", "")
        with self._span(f"{method} {route}", "SERVER", parent, attributes=attributes) as span:
            carrier: dict[str, str] = {}
            self._propagator.inject(carrier)
            with traced(carrier.get("traceparent", "")):
                yield span

    async def work(self, i: Instance, call: ToolCall | None, work: Work) -> list[r.Record]:
        if call:
            name, kind = f"execute_tool {call.name}", "INTERNAL"
            own = {
                "operation.name": "execute_tool",
                "tool.name": call.name,
                "tool.call.id": call.id,
            }
        else:
            provider, model = _provider_and_model(i.model)
            name, kind = f"chat {model}", "CLIENT"
            own = {"operation.name": "chat", "request.model": model, "provider.name": provider}
        with self._span(name, kind, i.trace, attributes=_attributes(i, own)) as span:
            records = await work
            self._conclude(span, records[0])
            return records

    def _conclude(self, span: Span, record: r.Record) -> None:
        if usage := r.usage_of(record):
            span.set_attributes(_token_counts(usage))
        match record:
            case r.Responded(stop_reason=reason):
                span.set_attribute("gen_ai.response.finish_reasons", [reason])
            case r.ModelErred(error=error) | r.Retrying(error=error):
                self._fail(span, error.kind)
            case r.ToolAnswered(message=message) if message.is_error:
                self._fail(span, "tool_error")

    def _fail(self, span: Span, kind: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(self._trace.StatusCode.ERROR)

    def committed(self, i: Instance, commit: r.Commit) -> None:
        """A run may last for days and move between daemons, so its span is made when it ends."""
        for record in commit.records:
            if isinstance(record, r.Rested | r.Failed):
                attributes = _attributes(i, {"operation.name": "invoke_agent"})
                began = i.run_started if i.in_run or isinstance(record, r.Rested) else None
                with self._span(
                    f"invoke_agent {i.agent}",
                    "INTERNAL",
                    i.trace,
                    attributes=attributes | _token_counts(i.run_usage),
                    start_time=(began or i.now) * _NANOSECONDS_PER_MS,
                ) as span:
                    if isinstance(record, r.Failed):
                        self._fail(span, record.error.kind)


def _provider_and_model(name: str) -> tuple[str, str]:
    """An instance knows its model by a short name, or else by the name of a `Model` object."""
    name = re.sub(r"^object:|#[0-9]+$", "", name)
    provider, model = split_name(name)
    if provider is None or (provider == "mistral" and _LOCAL_TAG.match(model)):  # "mistral:7b"
        return "_OTHER", name
    return _PROVIDER_NAMES.get(provider, provider), model


def _attributes(i: Instance, own: Mapping[str, str]) -> dict[str, str | int]:
    both = {"agent.name": i.agent, "conversation.id": i.key, **own}
    return {f"gen_ai.{name}": value for name, value in both.items()}


def _token_counts(usage: Usage) -> dict[str, str | int]:
    return {
        "gen_ai.usage.input_tokens": usage.tokens - usage.output_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }


def _export_over_otlp() -> None:
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise SetupError(
            "An OTLP endpoint is set, but the exporter is not installed. Unset it, or run: "
            "pip install opentelemetry-sdk opentelemetry-exporter-otlp-proto-http"
        ) from None
    if not isinstance(trace.get_tracer_provider(), TracerProvider):
        name = env("OTEL_SERVICE_NAME", "wakeloop")
        provider = TracerProvider(resource=Resource.create({"service.name": name}))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
