"""An instance as an AG-UI thread, followed commit by commit. Nothing here does I/O."""

from collections.abc import Iterable, Iterator, Sequence

from ..._core.instance import Instance
from ..._core.messages import Message
from ..chat_view import vetted, visible_messages
from .client_copy import ClientCopy, Json
from .messages import clients_id, id_at, to_client


class Thread:
    """`unapplied` has the client's own messages until the instance has taken them."""

    def __init__(self, instance: Instance, client_ids: Iterable[str]) -> None:
        self.instance = instance
        self.unapplied: list[Message] = []
        self._copy = ClientCopy(client_ids)
        self._joined = instance.seq
        self._transcript: list[Message] = []
        self._shown: list[Json] = []  # the visible part of that
        self._writing = 0  # the model call whose answer the client is being sent
        self._unsent: dict[int, list[str]] = {}  # tokens, by model call

    def ids(self) -> set[str]:
        """Those that clients have given to its messages."""
        return set(filter(None, map(clients_id, (*self.instance.messages, *self.instance.queued))))

    def taken(self, message: Message) -> None:
        self.unapplied = [m for m in self.unapplied if clients_id(m) != clients_id(message)]

    def hear(self, since: int, text: str) -> Iterator[Json]:
        """Tokens may overtake the commit that began their call, or follow the one that ended it.

        An answer whose start was missed is sent when it is whole.
        """
        if since > self._joined and (
            since > self.instance.seq or since == self.instance.model_call
        ):
            self._unsent.setdefault(since, []).append(text)
        yield from self._write()

    def _write(self) -> Iterator[Json]:
        i = self.instance
        if text := "".join(self._unsent.pop(i.model_call, ())):
            self._writing = i.model_call
            yield from self._copy.write(id_at(len(self._shown)), text)
        self._unsent = {since: texts for since, texts in self._unsent.items() if since > i.seq}

    def changes(self, ext_keys: Sequence[str]) -> Iterator[Json]:
        """The events that bring the client up to `instance`."""
        i = vetted(self.instance)
        if not self._writing or self._writing != i.model_call:
            self._writing = 0
            yield from self._copy.show(self._messages(i))
        yield from self._copy.set_state({key: i.ext[key] for key in ext_keys if key in i.ext})
        yield from self._write()

    def _messages(self, i: Instance) -> list[Json]:
        transcript, old = list(i.messages), self._transcript
        if transcript[: len(old)] != old:  # a hook has rewritten it
            old, self._shown = [], []
        self._transcript = transcript
        # Whether a result is visible depends on its call, so begin with the last that may be open.
        start = next((n for n in reversed(range(len(old))) if old[n].role != "tool"), 0)
        added = visible_messages(transcript[start:])[len(visible_messages(old[start:])) :]
        self._shown += to_client(added, len(self._shown))
        # What a hook has queued has no id until it has a position.
        waiting = [each for each in (*i.queued, *self.unapplied) if clients_id(each)]
        return [*self._shown, *to_client(visible_messages(waiting), 0)]
