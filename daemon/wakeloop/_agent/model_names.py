"""The name under which a log keeps a model, and the model behind such a name.

A name must never come to mean another object, which may hold another tenant's key. So an object
is kept by its `id` if it has one, and by its own name only while no other has that name.
"""

import secrets
from collections.abc import Sequence

from .._core.errors import SetupError
from ..models import Model
from ..models._names import resolve

ID = "id:"
LISTED = "listed:"  # the one object of this name in `models=`, and never the vendor's own endpoint
UNNAMED = "object:"  # known only to the process that it was chosen in, until that reloads

_GIVE_IDS = "Give each an id=, and list it in Agent(models=[...])."


class ModelNames:
    """The models of one agent. `shared` is the app's, if that is an object."""

    def __init__(
        self, own_name: str, own: Model, listed: Sequence[Model], shared: Model | None
    ) -> None:
        self.own_name = own_name
        taken = {own_name, *(each.name for each in listed)}
        others = [*listed, *([shared] if shared and shared.name not in taken else [])]
        self._known: dict[str, Model] = {own_name: own}
        self._by_name: dict[str, list[Model]] = {own_name: [own]}
        for model in (own, *others):
            if model.id is not None and self._known.setdefault(ID + model.id, model) != model:
                raise SetupError(f"Two models have the id {model.id!r}. Give each its own.")
        for model in others:
            namesakes = self._by_name.setdefault(model.name, [])
            if model.id is not None or model not in namesakes:
                namesakes.append(model)

        self.alike: list[str] = []  # names that several objects without an id share
        self.listed: dict[str, Model] = {}
        for name, namesakes in self._by_name.items():
            plain = [each for each in namesakes if each.id is None]
            if len(plain) > 1 or (name == own_name and any(each != own for each in plain)):
                self.alike.append(name)
            elif plain and name != own_name:
                self.listed[name] = self._known[name] = plain[0]

    def get(self, name: str) -> Model:
        """Raises SetupError rather than give a model that may not be the one that was chosen."""
        if model := self._known.get(name):
            return model
        if name.startswith(LISTED) and (model := self.listed.get(name.removeprefix(LISTED))):
            return model
        if name.startswith(ID):
            raise SetupError(
                f"This run chose the model with the id {name.removeprefix(ID)!r}, which the agent "
                "does not list. Add it to Agent(models=[...]) and resume, or restart the instance."
            )
        if name.startswith(UNNAMED):
            raise SetupError(
                f"A hook set the model {name!r} in another process or before a reload, and it "
                f"cannot be told from others of its name. {_GIVE_IDS} Then restart the instance."
            )
        if name.startswith(LISTED) or name in self._by_name:
            raise SetupError(
                f"The model {name.removeprefix(LISTED)!r} no longer means one object in the "
                "agent's models=. List just that one without an id= and resume, or restart the "
                "instance."
            )
        self._known[name] = resolve(name)
        return self._known[name]

    def name_of(self, model: str | Model) -> str:
        """The name under which `get` finds it. Raises SetupError if it is no model."""
        if isinstance(model, str):
            return self._spelled(model)
        model = resolve(model)
        if model == self._known[self.own_name]:
            return self.own_name
        if model.id is not None:
            if self._known.setdefault(ID + model.id, model) != model:
                raise SetupError(f"Two models have the id {model.id!r}. Give each its own.")
            return ID + model.id
        name = next((name for name, known in self._known.items() if known == model), None)
        if name is None:
            name = f"{UNNAMED}{model.name}#{secrets.randbits(48)}"
            self._known[name] = model
        return name

    def _spelled(self, name: str) -> str:
        if name not in self._known:
            if ID + name in self._known:
                return ID + name
            if len(namesakes := self._by_name.get(name, [])) == 1:
                return self.name_of(namesakes[0])
            if namesakes:
                raise SetupError(f"Several models are named {name!r}. Name one by its id=.")
        self.get(name)
        return name

    def exact(self, name: str) -> str:
        """A name that stays true to this model whatever the agent lists later."""
        return LISTED + name if name in self.listed else name

    def warnings(self) -> list[str]:
        return [
            f"several models are named {name!r}, so a run that has chosen one of them fails after "
            "a restart or a reload, or on another daemon. Give each an id=."
            for name in self.alike
        ]
