"""Models: Claude, those behind OpenAI's APIs, and the base for your own."""

import typing as _typing

from .. import _lazy
from ._model import Model, ModelReply, ModelRequest, ModelStream
from ._prices import Price

if _typing.TYPE_CHECKING:
    from ._anthropic import Anthropic
    from ._clouds import Bedrock, Vertex
    from ._openai import Azure, DeepSeek, Gemini, Mistral, Ollama, OpenAICompatible, OpenRouter
else:
    __getattr__, __dir__ = _lazy.on_first_use(__name__, "._anthropic", "._clouds", "._openai")

__all__ = [
    "Anthropic",
    "Azure",
    "Bedrock",
    "DeepSeek",
    "Gemini",
    "Mistral",
    "Model",
    "ModelReply",
    "ModelRequest",
    "ModelStream",
    "Ollama",
    "OpenAICompatible",
    "OpenRouter",
    "Price",
    "Vertex",
]
