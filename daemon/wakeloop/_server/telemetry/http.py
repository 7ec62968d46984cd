"""The HTTP server's part: count and trace requests, and answer `GET /metrics`."""

from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from ..._ingest.spool import SpoolError
from ..call import Call
from ..service import SERVICE
from . import Telemetry

TELEMETRY = web.AppKey("telemetry", Telemetry)


async def metrics(call: Call) -> web.Response:
    """Metrics in Prometheus's text format."""
    meters = call.request.app[TELEMETRY]
    with suppress(SpoolError):
        meters.spooled.set(sum((await call.service.intake.spool.counts()).values()))
    body = await meters.scrape(call.service.census)
    return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})


@web.middleware
async def observed(request: web.Request, handler: Handler) -> web.StreamResponse:
    telemetry, resource = request.app[TELEMETRY], request.match_info.route.resource
    if request.method == "GET" or resource is None:
        return await handler(request)
    if telemetry.tracing is None:
        response = await handler(request)
    else:
        with telemetry.tracing.request(request.method, resource.canonical, request.headers) as span:
            response = await handler(request)
            span.set_attribute("http.response.status_code", response.status)
    if (source := request.match_info.get("source")) in request.app[SERVICE].router.sources:
        telemetry.deliveries[source, str(response.status)] += 1
    return response
