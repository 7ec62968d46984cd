"""Every model call passes here, so that `wakeloop eval` can count it and reuse its answer."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ._model import Model, ModelReply, ModelRequest, ModelStream

Interceptor = Callable[[Model, ModelRequest, ModelStream], Awaitable[ModelReply]]

_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


def ask(model: Model, request: ModelRequest, stream: ModelStream) -> Awaitable[ModelReply]:
    if interceptor := _interceptor.get():
        return interceptor(model, request, stream)
    return model.respond(request, stream)


@contextmanager
def intercepted(interceptor: Interceptor) -> Iterator[None]:
    """It gets the calls that are made here, and in tasks that start here."""
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)
