"""`GET .../files`: a workspace's files, as a diff."""

from collections.abc import Sequence
from typing import Annotated

import anyio
from aiohttp import web
from msgspec import Meta, Struct

from .._core import records as r
from .._core.instance import Instance
from .._core.values import clean
from .._ingest.sources import Rejected
from ..tools import ToolError
from ..tools._workspace.checkpoints import Lost
from ..tools._workspace.comparison import ChangedFiles, Comparison
from .call import Call
from .replies import json_reply
from .schemas import Seq

_SECONDS = 120


class FilesQuery(Struct):
    at: Annotated[Seq, Meta(description="The files as they were after this commit.")] | None = None
    only: Annotated[bool, Meta(description="Give only what that commit changed.")] = False
    path: Annotated[str, Meta(description="Only this file or folder.")] = ""


async def show_files(call: Call) -> web.Response:
    """The files of an instance's workspace that differ from its branch, with their lines.

    Without a repository, every file counts as added. Up to 1,000 files are listed.
    """
    query = call.query(FilesQuery)
    path = clean(query.path).replace("\0", "")
    if path.startswith("/") or ".." in path.split("/"):
        raise Rejected(400, "Give `path` from the top of the workspace, as in src/app.py.")
    instance = await call.instance(query.at)
    old = await _before(call, instance) if query.only else ()
    if not instance.checkpoints or old == instance.checkpoints:
        return json_reply(ChangedFiles([], 0))
    compiled = call.engine.agents.get(instance.agent)
    workspace = compiled and compiled.agent.workspace
    options = workspace._options if workspace else None
    try:
        with anyio.move_on_after(_SECONDS):
            async with call.engine.services.storages.read(instance) as (storage, original):
                comparison = Comparison(storage, original, options)
                return json_reply(await comparison.files(old, instance.checkpoints, path))
    except Lost as lost:
        raise Rejected(410, f"This daemon cannot get the files: {lost}.") from None
    except (ToolError, OSError) as error:
        raise Rejected(503, f"The files cannot be compared now. {error}") from None
    raise Rejected(503, f"The files could not be compared in {_SECONDS} s. Try again.")


async def _before(call: Call, instance: Instance) -> Sequence[str]:
    """The checkpoints before its last commit. A sub-agent's first call began with its parent's."""
    async for entry in call.engine.journal.entries(
        instance.address, instance.seq - 1, instance.seq
    ):
        for record in entry.decoded().records:
            if isinstance(record, r.ToolAnswered | r.ToolDeferred) and record.checkpoint:
                return record.checkpoint.replaces
    return instance.checkpoints
