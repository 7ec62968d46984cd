"""Options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from .._client import Client
from .._config import DEFAULT_DATA_DIR, DEFAULT_PORT

if TYPE_CHECKING:
    from .._server.daemon import Settings

AgentName = Annotated[str, Parameter(help="The agent's name.")]
Key = Annotated[str, Parameter(help="The instance's key.")]
Json = Annotated[bool, Parameter(help="Print JSON.")]
DataDir = Annotated[
    Path,
    Parameter(env_var="WAKELOOP_DATA_DIR", help="Where the token and the embedded store are kept."),
]
Archive = Annotated[
    str | None,
    Parameter(
        env_var="WAKELOOP_ARCHIVE",
        help="A folder or s3://BUCKET/PREFIX, for instances that sleep and for old history.",
    ),
]
DATA_DIR = Path(DEFAULT_DATA_DIR)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Remote:
    url: Annotated[str, Parameter(env_var="WAKELOOP_URL", help="The daemon's address.")] = (
        f"http://127.0.0.1:{DEFAULT_PORT}"
    )
    data_dir: DataDir = DATA_DIR
    json: Json = False

    def client(self) -> Client:
        return Client(self.url, data_dir=self.data_dir)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Serving:
    host: Annotated[str, Parameter(env_var="WAKELOOP_HOST", help="The address to listen on.")] = (
        "127.0.0.1"
    )
    port: Annotated[int, Parameter(env_var="WAKELOOP_PORT", help="0 takes any free port.")] = (
        DEFAULT_PORT
    )
    redis: Annotated[
        str | None,
        Parameter(env_var="WAKELOOP_REDIS_URL", help="A Redis URL. Without it, one is embedded."),
    ] = None
    data_dir: DataDir = DATA_DIR
    namespace: Annotated[
        str, Parameter(env_var="WAKELOOP_NAMESPACE", help="The prefix of every Redis key.")
    ] = "wakeloop"
    archive: Archive = None
    archive_after: Annotated[
        str,
        Parameter(
            env_var="WAKELOOP_ARCHIVE_AFTER",
            help="How long an instance rests or waits before it moves to the archive.",
        ),
    ] = "10m"
    shards: Annotated[
        int | None,
        Parameter(help="Shards of a new namespace.", validator=validators.Number(gte=1, lte=1024)),
    ] = None
    replicas: Annotated[
        int,
        Parameter(
            help="Replicas to wait for before answering a webhook, running a tool or sending.",
            validator=validators.Number(gte=0),
        ),
    ] = 0
    lease: Annotated[
        float,
        Parameter(
            help="Seconds before a dead daemon's instances move to another.",
            validator=validators.Number(gte=0.1, lte=86_400),
        ),
    ] = 10
    role: Annotated[
        Literal["ingest", "worker", "all"],
        Parameter(
            env_var="WAKELOOP_ROLE",
            help="ingest runs no agent; worker takes no webhook and runs no pull source.",
        ),
    ] = "all"
    allow_origin: Annotated[
        tuple[str, ...],
        Parameter(
            env_var="WAKELOOP_ALLOW_ORIGIN",
            help="A web origin whose pages may call the API. Repeat it for more.",
        ),
    ] = ()
    reload: Annotated[bool, Parameter(help="Load the app again when its files change.")] = False
    log_format: Annotated[
        Literal["text", "json"],
        Parameter(env_var="WAKELOOP_LOG_FORMAT", help="json writes one object on each line."),
    ] = "text"

    def settings(self) -> "Settings":
        from .._server.daemon import Settings

        return Settings(**{name: getattr(self, name) for name in Settings._fields})


REMOTE, SERVING = Remote(), Serving()
