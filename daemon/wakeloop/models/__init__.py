"""Models: Claude, those behind OpenAI's APIs, and the base for your own."""

from ._anthropic import Anthropic
from ._clouds import Bedrock, Vertex
from ._model import Model, ModelReply, ModelRequest, ModelStream
from ._openai import Azure, DeepSeek, Gemini, Mistral, Ollama, OpenAICompatible, OpenRouter
from ._prices import Price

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
