"""An app from `wakeloop.toml`."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .._agent.agent import Agent
from .._agent.lifespan import as_factory
from .._core.errors import SetupError
from .._core.events import Event
from .._core.spelling import suggest
from .._core.values import as_text
from .._ingest.routes import Route
from .._ingest.sources import Rejected, Request, Source
from ..tools import Bubblewrap, Tool, Workspace
from .app import App, parse_version
from .places import Place
from .plugins import build, call, imported, plain

_FIELD = re.compile(r"\{\s*([\w.-]+)\s*\}")


def read_app(file: Path) -> App:
    try:
        text = Request(file.read_bytes()).text().replace("\r\n", "\n")
        document = Place(_parsed(text), file.name, text)
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    except Rejected:
        raise SetupError(f"{file} is not UTF-8. Save it as that.") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} is not valid TOML: {error}.") from None
    return _Reader(document).app()


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:  # text from a web page has no-break spaces, which TOML refuses
        return tomllib.loads(text.replace("\xa0", " "))


class _Reader:
    def __init__(self, document: Place) -> None:
        keys = ["version", "model", "tools", "agents", "sources", "routes", "workspaces"]
        self._top = document.table([*keys, "lifespan"])
        if "agents" not in self._top:
            raise SetupError(f"{document.file} declares no agent. Add a table [agents.NAME].")
        self._declared = self._top["agents"].table()
        self._agents: dict[str, Agent | None] = {}
        sources = self._top["sources"].table() if "sources" in self._top else {}
        self._sources: dict[str, Source] = {
            name: build("sources", place, default_name=name) for name, place in sources.items()
        }
        workspaces = self._top["workspaces"].table() if "workspaces" in self._top else {}
        self._workspaces = {name: self._new_workspace(place) for name, place in workspaces.items()}

    def app(self) -> App:
        top = self._top
        agents = [self._agent(place._replace(value=name)) for name, place in self._declared.items()]
        routes = [self._route(place) for place in top["routes"].items()] if "routes" in top else []
        tools = self._tools(top["tools"]) if "tools" in top else []
        model = {"model": _stripped(top["model"])} if "model" in top else {}
        version = _version(top["version"]) if "version" in top else None
        blamed = top.get("model", top["agents"])
        ready = {"routes": routes, "tools": tools, "version": version}
        ready |= {"lifespan": _lifespan(top["lifespan"])} if "lifespan" in top else {}
        app: App = call(App, model, blamed, agents, **ready)
        return app

    def _agent(self, named: Place) -> Agent:
        if (name := named.name()) not in self._declared:
            named.fail(f"there is no agent {name!r}. {suggest(name, self._declared)}")
        if name not in self._agents:
            self._agents[name] = None
            self._agents[name] = self._new_agent(name, self._declared[name])
        return self._agents[name] or named.fail(f"{name!r} would be its own sub-agent.")

    def _new_agent(self, name: str, place: Place) -> Agent:
        readers: dict[str, Callable[[Place], Any]] = {
            "tools": self._tools,
            "hooks": lambda hooks: [
                build("hooks", each, source=self._source) for each in hooks.items()
            ],
            "agents": lambda agents: [self._agent(each) for each in agents.items()],
            "models": lambda models: [build("models", each) for each in models.items()],
            "workspace": self._workspace,
            "guards": lambda guards: [imported(each) for each in guards.items()],
            "migrations": lambda migrations: [imported(each) for each in migrations.items()],
            "output": lambda kind: imported(kind) if isinstance(kind.value, str) else plain(kind),
        }
        options = place.table()
        ready = {key: readers[key](options.pop(key)) for key in list(options) if key in readers}
        if "model" in options:
            options["model"] = _stripped(options["model"])
        agent: Agent = call(Agent, options, place, name, **ready)
        return agent

    def _workspace(self, named: Place) -> Workspace:
        if (name := named.name()) not in self._workspaces:
            named.fail(f"there is no [workspaces.{name}]. {suggest(name, self._workspaces)}")
        return self._workspaces[name]

    def _new_workspace(self, place: Place) -> Workspace:
        options, ready = place.table(), dict[str, Any]()
        if repo := options.pop("repo", None):
            ready["repo"] = imported(repo) if ":" in repo.name() else self._source(repo)
        if sandbox := options.pop("sandbox", None):
            ready["sandbox"] = _sandbox(sandbox)
        workspace: Workspace = call(Workspace, options, place, **ready)
        return workspace

    def _tools(self, place: Place) -> list[Any]:
        return [self._source_tool(each) or build("tools", each) for each in place.items()]

    def _source_tool(self, place: Place) -> Tool | None:
        """A tool that belongs to a source, such as "github.comment"."""
        if not isinstance(place.value, str) or not re.fullmatch(r"[\w-]+\.\w+", place.name()):
            return None
        name, _, attribute = place.name().partition(".")
        source = self._source(place._replace(value=name))
        with place.blamed():
            found = getattr(source, attribute, None)
        if not isinstance(found, Tool):
            public = (each for each in dir(source) if not each.startswith("_"))
            place.fail(f"{name} has no tool {attribute!r}. {suggest(attribute, public)}")
        return found

    def _source(self, named: Place) -> Source:
        if (name := named.name()) not in self._sources:
            named.fail(f"there is no [sources.{name}]. {suggest(name, self._sources)}")
        return self._sources[name]

    def _route(self, place: Place) -> Route:
        readers: dict[str, Callable[[Place], Any]] = {
            "source": self._source,
            "to": self._agent,
            "types": lambda types: [each.name() for each in types.items()],
            "when": _condition,
            "key": _key,
            "into": Place.name,
            "create": plain,
            "broadcast": plain,
        }
        ready = {key: readers[key](option) for key, option in place.table(readers).items()}
        route: Route = call(Route, {}, place, **ready)
        return route


def _sandbox(place: Place) -> Any:
    """`false` for none, a table of Bubblewrap's options, or "module:attribute"."""
    if isinstance(place.value, dict):
        return call(Bubblewrap, place.table(), place)
    return None if place.value is False else imported(place)


def _stripped(place: Place) -> Place:
    return place._replace(value=place.value.strip()) if isinstance(place.value, str) else place


def _version(place: Place) -> Any:
    version = plain(_stripped(place))
    with place.blamed():
        parse_version(version)
    return version


def _lifespan(place: Place) -> Any:
    lifespan = imported(place)
    with place.blamed():
        as_factory(lifespan, None)
    return lifespan


def _path(place: Place, dotted: str) -> list[str]:
    path = dotted.split(".")
    if path[0] not in Event.__struct_fields__:
        place.fail(f"an event has no {path[0]!r}. {suggest(path[0], Event.__struct_fields__)}")
    return path


def _field(event: Event, path: list[str]) -> Any:
    value = getattr(event, path[0])
    for name in path[1:]:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def _leaves(place: Place, prefix: str = "") -> Iterator[tuple[list[str], list[Any]]]:
    for key, child in place.table().items():
        if isinstance(child.value, dict):
            yield from _leaves(child, f"{prefix}{key}.")
        else:
            yield _path(child, prefix + key), [plain(each) for each in child.items()]


def _condition(place: Place) -> Any:
    """A function, or a table of fields that must each match a glob, a value or one of a list."""
    if isinstance(place.value, str):
        return imported(place)
    wanted = list(_leaves(place))

    def matches(found: Any, pattern: Any) -> bool:
        both_text = isinstance(found, str) and isinstance(pattern, str)
        return fnmatchcase(found, pattern) if both_text else bool(found == pattern)

    return lambda event: all(
        any(matches(_field(event, path), each) for each in patterns) for path, patterns in wanted
    )


def _key(place: Place) -> Any:
    """A function, or text with fields in braces. An event that lacks one of them has no key."""
    template = plain(place)
    if not isinstance(template, str) or not _FIELD.search(template):
        return template
    paths = {dotted: _path(place, dotted) for dotted in _FIELD.findall(template)}

    def key(event: Event) -> str | None:
        values = {dotted: _field(event, path) for dotted, path in paths.items()}
        if any(value is None for value in values.values()):
            return None
        return _FIELD.sub(lambda found: as_text(values[found[1]]), template)

    return key
