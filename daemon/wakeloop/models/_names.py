"""A model from its name."""

from .._config import env
from .._core.errors import SetupError
from ._anthropic import Anthropic
from ._model import Model
from ._openai import OPENROUTER_URL, OpenAICompatible
from ._prices import FREE


def resolve(model: str | Model) -> Model:
    if isinstance(model, Model):
        return model
    match model.split(":", 1) if isinstance(model, str) else None:
        case ["anthropic", name]:
            return Anthropic(name)
        case [name] if name.startswith("claude-"):
            return Anthropic(name)
        case ["openai", name]:
            return OpenAICompatible(name)
        case ["openrouter", name]:
            url = env("OPENROUTER_BASE_URL", OPENROUTER_URL)
            return OpenAICompatible(name, base_url=url)._run_by("openrouter")
        case ["ollama", name]:
            return OpenAICompatible(name, base_url=_ollama_url(), price=FREE)
    raise SetupError(
        f"{model!r} is not a model. Write 'anthropic:NAME', 'openai:NAME', 'openrouter:NAME' or "
        "'ollama:NAME', or pass an object from wakeloop.models."
    )


def _ollama_url() -> str:
    host = env("OLLAMA_HOST", "127.0.0.1").rstrip("/").removesuffix("/v1")
    if "://" not in host:
        host = f"http://{host}" if ":" in host.rpartition("]")[2] else f"http://{host}:11434"
    return f"{host}/v1"
