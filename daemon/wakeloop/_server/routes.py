"""Every route, with what it takes and gives."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web

from .._history.effects.search import Effects
from .._history.event_trace import Whereabouts
from .._store.shared import SharedEntry
from ..tools._workspace.comparison import ChangedFiles
from . import (
    ag_ui,
    answering,
    dead_letters,
    effects,
    erasing,
    health,
    history,
    mcp,
    minting,
    pending,
    reading,
    shared,
    steering,
    streaming,
    webhooks,
)
from . import schemas as s
from .access import EVERYONE, FULL, READERS, SENDERS, TokenRole
from .accounts import AccountQuery, Accounts, AccountsQuery, delete_account, list_accounts
from .call import Call
from .files import FilesQuery, show_files
from .markdown import ParsedAnswers, show_markdown
from .overview import Overview, OverviewQuery, show_overview
from .stats import Stats, StatsQuery, show_stats
from .telemetry.http import metrics
from .unrouted import Unrouted, list_unrouted


class Endpoint(NamedTuple):
    """`refusals` are the statuses beyond those that follow from its token, path and body.

    It is open only to scoped tokens with these `roles`, and its handler keeps to their scope.
    """

    method: str
    path: str
    handler: Callable[[Call], Awaitable[web.StreamResponse]]
    replies: dict[int, Any]
    query: Any = None
    body: Any = None
    header: str | None = None
    refusals: tuple[int, ...] = ()
    roles: frozenset[TokenRole] = frozenset()

    @property
    def needs_token(self) -> bool:
        return self.path.startswith(("/v1/", "/mcp"))


_I = "/v1/agents/{agent}/{key}"
_STATE = {200: s.StateReply, 202: s.StateReply}
_FEED = {"message": s.FeedCommit, "token": s.FeedToken, "gap": s.FeedGap}
_LETTER = "/v1/dead-letters/{id}"
_ENTRY = "/v1/shared/{table}/entry"
_ONCE = "Idempotency-Key"

ENDPOINTS = [
    Endpoint(
        "POST", "/webhooks/{source}", webhooks.receive, {200: s.Accepted}, body=Any, refusals=(401,)
    ),
    Endpoint("GET", "/v1/token", minting.show_token, {200: minting.Token}, roles=EVERYONE),
    Endpoint(
        "POST",
        "/v1/tokens",
        minting.mint_token,
        {200: minting.Minted},
        body=minting.MintBody,
        refusals=(404,),
    ),
    Endpoint(
        "POST",
        "/v1/tokens/revoke",
        minting.revoke_tokens,
        {200: minting.Revoked},
        body=minting.RevokeBody,
    ),
    Endpoint("GET", "/v1/overview", show_overview, {200: Overview}, OverviewQuery, roles=READERS),
    Endpoint("GET", "/v1/stats", show_stats, {200: Stats}, StatsQuery, refusals=(404,)),
    Endpoint(
        "GET",
        "/v1/accounts",
        list_accounts,
        {200: Accounts},
        AccountsQuery,
        refusals=(410,),
        roles=READERS,
    ),
    Endpoint("DELETE", "/v1/accounts", delete_account, {204: None}, AccountQuery, refusals=(404,)),
    Endpoint(
        "GET",
        "/v1/events/why",
        history.explain_event,
        {200: Whereabouts},
        s.EventQuery,
        refusals=(404,),
        roles=READERS,
    ),
    Endpoint(
        "GET",
        "/v1/events/effects",
        effects.effects_of_event,
        {200: Effects},
        effects.EventEffectsQuery,
        refusals=(404,),
        roles=READERS,
    ),
    Endpoint("GET", "/v1/events/unrouted", list_unrouted, {200: Unrouted}),
    Endpoint("GET", "/v1/agents", reading.list_agents, {200: s.Definitions}, roles=EVERYONE),
    Endpoint(
        "GET",
        "/v1/agents/{agent}",
        reading.list_instances,
        {200: s.Heads},
        s.ListQuery,
        roles=EVERYONE,
    ),
    Endpoint("GET", _I, reading.show_state, _STATE, s.StateQuery, refusals=(410,), roles=EVERYONE),
    Endpoint("PUT", _I, steering.start, _STATE, body=s.SetupBody, roles=FULL),
    Endpoint("DELETE", _I, steering.delete, {204: None}, roles=FULL),
    Endpoint("GET", f"{_I}/log", reading.show_log, {200: s.Log}, s.LogQuery, roles=READERS),
    Endpoint(
        "GET",
        f"{_I}/markdown",
        show_markdown,
        {200: ParsedAnswers},
        s.StateQuery,
        refusals=(410,),
        roles=EVERYONE,
    ),
    Endpoint(
        "POST",
        f"{_I}/messages",
        steering.send_message,
        {200: s.StateReply, 202: (s.Receipt, s.StateReply)},
        s.WaitQuery,
        s.MessageBody,
        _ONCE,
        roles=SENDERS,
    ),
    Endpoint(
        "POST",
        f"{_I}/events",
        steering.send_event,
        {202: s.Receipt},
        body=s.EventBody,
        header=_ONCE,
        roles=FULL,
    ),
    Endpoint(
        "PATCH", f"{_I}/ext", steering.set_ext, _STATE, s.ExtQuery, dict[str, Any], roles=FULL
    ),
    Endpoint(
        "GET",
        f"{_I}/pending",
        pending.list_pending,
        {200: s.PendingInputs},
        s.PendingQuery,
        roles=READERS,
    ),
    Endpoint(
        "DELETE",
        f"{_I}/pending/{{id}}",
        pending.withdraw,
        _STATE,
        s.WithdrawQuery,
        refusals=(409,),
        roles=FULL,
    ),
    Endpoint("POST", f"{_I}/pause", steering.pause, _STATE, body=s.ControlBody, roles=FULL),
    Endpoint(
        "POST", f"{_I}/resume", steering.resume, _STATE, s.ResumeQuery, s.ResumeBody, roles=FULL
    ),
    Endpoint("POST", f"{_I}/restart", steering.restart, _STATE, body=s.RestartBody, roles=FULL),
    Endpoint(
        "POST", f"{_I}/interrupt", steering.interrupt, _STATE, body=s.ControlBody, roles=SENDERS
    ),
    Endpoint(
        "POST", f"{_I}/cancel-tools", steering.cancel_tools, _STATE, body=s.ControlBody, roles=FULL
    ),
    Endpoint(
        "POST",
        f"{_I}/calls/{{id}}",
        answering.answer_call,
        _STATE,
        body=s.AnswerBody,
        refusals=(409, 422),
        roles=EVERYONE - {"read"},
    ),
    Endpoint(
        "GET",
        "/v1/dead-letters",
        dead_letters.list_dead_letters,
        {200: s.DeadLetters},
        dead_letters.OffsetQuery,
        roles=READERS,
    ),
    Endpoint(
        "POST", _LETTER, dead_letters.resend_dead_letter, {204: None}, refusals=(502,), roles=FULL
    ),
    Endpoint("DELETE", _LETTER, dead_letters.drop_dead_letter, {204: None}, roles=FULL),
    Endpoint("GET", "/v1/shared", shared.list_tables, {200: shared.SharedTables}, roles=READERS),
    Endpoint(
        "GET",
        "/v1/shared/{table}",
        shared.list_entries,
        {200: shared.SharedEntries},
        shared.TableQuery,
        roles=READERS,
    ),
    Endpoint(
        "PUT",
        _ENTRY,
        shared.set_entry,
        {200: SharedEntry},
        shared.EntryQuery,
        shared.EntryBody,
        refusals=(409,),
        roles=FULL,
    ),
    Endpoint("DELETE", _ENTRY, shared.delete_entry, {204: None}, shared.EntryQuery, roles=FULL),
    Endpoint(
        "GET",
        f"{_I}/why/{{seq}}",
        history.explain_commit,
        {200: s.Causes},
        s.WhyQuery,
        refusals=(410,),
        roles=READERS,
    ),
    Endpoint(
        "GET",
        f"{_I}/effects/{{seq}}",
        effects.effects_of_commit,
        {200: Effects},
        effects.EffectsQuery,
        refusals=(410,),
        roles=READERS,
    ),
    Endpoint(
        "GET",
        f"{_I}/differences/{{seq}}",
        history.show_differences,
        {200: s.Differences},
        refusals=(410,),
        roles=READERS,
    ),
    Endpoint(
        "GET",
        f"{_I}/files",
        show_files,
        {200: ChangedFiles},
        FilesQuery,
        refusals=(410,),
        roles=READERS,
    ),
    Endpoint(
        "POST", f"{_I}/fork", history.fork, _STATE, body=s.ForkBody, refusals=(409, 410), roles=FULL
    ),
    Endpoint(
        "POST",
        "/v1/agents/{agent}/erase",
        erasing.erase,
        {200: erasing.Erased},
        body=erasing.EraseBody,
    ),
    Endpoint(
        "GET",
        "/v1/feed",
        streaming.follow_feed,
        {200: _FEED},
        s.FeedQuery,
        header="Last-Event-ID",
        refusals=(404,),
        roles=EVERYONE,
    ),
    Endpoint(
        "POST",
        "/v1/ag-ui/{agent}",
        ag_ui.run_thread,
        {200: {"message": dict[str, Any]}},
        body=ag_ui.RunAgentInput,
        refusals=(409, 422),
        roles=EVERYONE,
    ),
    Endpoint(
        "POST",
        "/mcp",
        mcp.serve_mcp,
        {200: Any, 202: None, 400: Any, 404: Any},
        body=dict[str, Any],
        refusals=(501,),
        roles=EVERYONE,
    ),
    Endpoint("GET", "/healthz", health.alive, {200: s.Health}),
    Endpoint("GET", "/readyz", health.ready, {200: s.Health}),
    Endpoint("GET", "/metrics", metrics, {200: "text/plain"}),
]
