"""A Python type or a JSON Schema, as a schema to show a model and a check on what it sends."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from ._core.errors import SetupError
from ._core.values import freeze, thaw

_FIRST_FENCE = re.compile(r"```[a-zA-Z]*\s(.*?)```", re.DOTALL)
_WHOLE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)  # JSON may hold one


def _is_pydantic(kind: type) -> bool:
    return hasattr(kind, "model_json_schema")


def _from_pydantic(kind: Any, value: Any) -> Any:
    if not _is_pydantic(kind):
        raise NotImplementedError
    return kind.model_validate(value)


def _schema_of(kind: Any) -> dict[str, Any]:
    nested: dict[str, Any] = {}

    def of_pydantic(model: Any) -> dict[str, Any]:
        if not _is_pydantic(model):
            raise NotImplementedError
        described: dict[str, Any] = model.model_json_schema()
        nested.update(described.pop("$defs", {}))
        return described

    schema = msgspec.json.schema(kind, schema_hook=of_pydantic)
    definitions = {**schema.pop("$defs", {}), **nested}
    if reference := schema.pop("$ref", None):  # providers want the top level spelled out
        name = reference.rpartition("/")[2]
        schema = {**definitions[name], **schema}
        if f'"{reference}"'.encode() not in msgspec.json.encode(definitions):
            del definitions[name]
    return {**schema, "$defs": definitions} if definitions else schema


def unfenced_json(text: str) -> Any:
    """The JSON that is the whole text, or else that is in its code fence."""
    problem = ""
    for candidate in (text, *_WHOLE_FENCE.findall(text), *_FIRST_FENCE.findall(text)):
        try:
            return thaw(freeze(msgspec.json.decode(candidate)))  # freezing bounds its depth
        except (ValueError, RecursionError) as error:
            problem = str(error)
    raise ValueError(f"It is not JSON ({problem}).")


class Shape:
    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._validator = None
        if isinstance(kind, Mapping):
            import jsonschema
            import referencing

            self.schema: dict[str, Any] = thaw(kind)
            validator = jsonschema.validators.validator_for(self.schema)
            try:
                validator.check_schema(self.schema)
            except jsonschema.SchemaError as error:
                raise SetupError(f"That is not a valid JSON Schema: {error.message}.") from None
            # An empty registry, so that no `$ref` is fetched from the network.
            self._validator = validator(self.schema, registry=referencing.Registry())
        else:
            try:
                self.schema = _schema_of(kind)
            except (TypeError, NameError) as error:
                raise SetupError(
                    f"A type has no JSON form ({error}). Use JSON's own types, a dataclass, "
                    "a TypedDict, a msgspec Struct or a Pydantic model, or give a JSON Schema."
                ) from None

    def parse(self, value: Any) -> Any:
        """Decoded JSON as the type. Raises ValueError with a complaint that a model can act on."""
        if self._validator is None:
            return msgspec.convert(value, self._kind, dec_hook=_from_pydantic)
        import jsonschema

        if error := jsonschema.exceptions.best_match(self._validator.iter_errors(value)):
            raise ValueError(f"{error.message} - at `{error.json_path}`")
        return value

    def read(self, text: str) -> Any:
        """Like `parse`, for JSON text that may be in a code fence."""
        return self.parse(unfenced_json(text))

    @property
    def instruction(self) -> str:
        schema = msgspec.json.encode(self.schema).decode()
        return f"Give your final answer as JSON alone, matching this JSON Schema:\n{schema}"
