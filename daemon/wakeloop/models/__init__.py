"""Models: Anthropic's, OpenAI-compatible ones, and the base for your own."""

from ._anthropic import Anthropic
from ._model import Model, ModelReply, ModelRequest, ModelStream
from ._openai import OpenAICompatible
from ._prices import Price

__all__ = [
    "Anthropic",
    "Model",
    "ModelReply",
    "ModelRequest",
    "ModelStream",
    "OpenAICompatible",
    "Price",
]
