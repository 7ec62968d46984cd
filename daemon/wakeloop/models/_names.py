"""A model from its name."""

import importlib

from .._core.errors import SetupError
from ._model import Model

PROVIDERS = {  # each with the name of its class
    "anthropic": "Anthropic",
    "azure": "Azure",
    "bedrock": "Bedrock",
    "deepseek": "DeepSeek",
    "gemini": "Gemini",
    "mistral": "Mistral",
    "ollama": "Ollama",
    "openai": "OpenAICompatible",
    "openrouter": "OpenRouter",
    "vertex": "Vertex",
}


def split_name(name: str) -> tuple[str | None, str]:
    """The provider, if the name gives one, and the model. A model's own name may hold a colon."""
    provider, colon, model = name.partition(":")
    if colon and provider in PROVIDERS:
        return provider, model
    return "anthropic" if name.startswith("claude-") and not colon else None, name


def resolve(model: str | Model) -> Model:
    if isinstance(model, Model):
        if not isinstance(getattr(model, "name", ""), str):
            raise SetupError(f"The model {type(model).__name__} needs a `name` that is a string.")
        return model
    provider, name = split_name(model) if isinstance(model, str) else (None, "")
    if provider is None:
        raise SetupError(
            f"{model!r} is not a model. Write 'PROVIDER:NAME', such as 'anthropic:NAME', or pass "
            f"an object from wakeloop.models. The providers are {', '.join(PROVIDERS)}."
        )
    made: Model = getattr(importlib.import_module(__package__), PROVIDERS[provider])(name)
    return made
