"""Claude on Amazon Bedrock and on Google's Vertex AI. The SDK's clients sign the requests."""

import importlib.util
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import quote

from .._config import env, keep_secret, mask, unset
from .._core.errors import ModelError, SetupError
from ._anthropic import USUAL_OUTPUT, Anthropic, MessagesReader
from ._dialects import Dialect
from ._prices import Price
from ._provider import ApiKey
from ._rendering import Plan

# The SDK adds this only to a body that it encodes itself. A test compares the two.
_VERSION = {"anthropic_version": "2026-10-21"}


class _Cloud(Anthropic):
    _extra: ClassVar[str]
    _library: ClassVar[str]

    def _require_library(self) -> None:
        try:
            found = importlib.util.find_spec(self._library)
        except ModuleNotFoundError:
            found = None
        if not found:
            raise SetupError(f"The model {self.name} needs: pip install 'wakeloop[{self._extra}]'")

    def _first_plan(self) -> Plan:
        return Plan(self.name, Dialect(api="messages", takes_pdf_files=True))

    @contextmanager
    def _as_model_errors(self, sdk: ModuleType, timeouts: Mapping[str, float]) -> Iterator[None]:
        """The clouds' own libraries raise their own errors while they get credentials."""
        try:
            with super()._as_model_errors(sdk, timeouts):
                yield
        except ModelError:
            raise
        except Exception as error:
            names = " ".join(kind.__name__ for kind in type(error).__mro__)
            if any(word in names for word in ("Connection", "Transport", "Timeout")):
                message = f"Credentials for {self.name} could not be fetched ({error})."
                raise ModelError(mask(message), kind="connection", retryable=True) from None
            message = f"{self.name} has no usable credentials ({error}). Check {self._key_hint}."
            raise ModelError(mask(message), kind="auth") from None


class Bedrock(_Cloud):
    """A Claude model on Amazon Bedrock. It needs the extra `wakeloop[bedrock]`.

    Args:
        name: A model's id, an inference profile or an ARN: "global.anthropic.claude-opus-5-5".
        region: Defaults to `AWS_REGION` or `AWS_DEFAULT_REGION`.
        api_key: A Bedrock API key. Defaults to `AWS_BEARER_TOKEN_BEDROCK`.
        access_key: With `secret_key`, and `session_token` if there is one, in place of `api_key`.
            With no key of either kind, credentials are found as AWS's own tools find them.
        base_url: Defaults to `ANTHROPIC_BEDROCK_BASE_URL`, or else the region's.

    The other arguments are those of `Anthropic`.
    """

    _extra, _library = "bedrock", "botocore"
    _price_list = "aws"
    _key_hint = "the AWS credentials, and their access to the model"

    def __init__(
        self,
        name: str,
        *,
        region: str | None = None,
        api_key: ApiKey | None = None,
        access_key: str | None = None,
        secret_key: str | None = None,
        session_token: str | None = None,
        base_url: str | None = None,
        max_tokens: int = USUAL_OUTPUT,
        cache: bool = True,
        max_concurrent: int | None = None,
        price: Price | None = None,
        options: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> None:
        super().__init__(
            name,
            base_url=base_url,
            api_key=api_key,
            max_tokens=max_tokens,
            cache=cache,
            max_concurrent=max_concurrent,
            price=price,
            options=options,
            id=id,
        )
        if bool(access_key) != bool(secret_key) or (api_key and access_key):
            raise SetupError(f"Give {name!r} either api_key=, or both access_key= and secret_key=.")
        self._region = region
        self._keys = {
            "aws_access_key": access_key,
            "aws_secret_key": secret_key,
            "aws_session_token": session_token,
        }
        keep_secret("AWS_SECRET_ACCESS_KEY", secret_key or "")
        keep_secret("AWS_SESSION_TOKEN", session_token or "")

    def _credentials(self) -> dict[str, Any]:
        self._require_library()
        region = self._region or env("AWS_REGION", None) or env("AWS_DEFAULT_REGION", None)
        if not region:
            raise SetupError(f"The model {self.name} needs a region. {unset('AWS_REGION')}")
        if self._keys["aws_access_key"]:
            return {"aws_region": region, **self._keys}
        key = self._api_key or env("AWS_BEARER_TOKEN_BEDROCK", None)
        return {"aws_region": region, "api_key": key}

    def _make_client(self, http_client: Any) -> Any:
        from anthropic import AsyncAnthropicBedrock

        return AsyncAnthropicBedrock(
            base_url=self._base_url or env("ANTHROPIC_BEDROCK_BASE_URL", None),
            max_retries=0,
            http_client=http_client,
            **self._credentials(),
        )

    async def _post(self, body: dict[str, Any], reader: MessagesReader, timeout: float) -> None:
        path = f"/model/{quote(body.pop('model'), safe=':')}/invoke-with-response-stream"
        del body["stream"]
        await self._stream(path, _VERSION | body, reader, timeout)

    async def _events(self, stream: Any) -> AsyncGenerator[Any, None]:
        from botocore.eventstream import ParserError  # type: ignore[import-untyped]

        try:
            async for event in stream:  # in AWS's binary format, which the SDK reads
                yield event
        except ParserError as error:
            raise ValueError(error) from None


class Vertex(_Cloud):
    """A Claude model on Google's Vertex AI. It needs the extra `wakeloop[vertex]`.

    Args:
        name: Such as "claude-opus-5-5".
        project: Defaults to `ANTHROPIC_VERTEX_PROJECT_ID` or `GOOGLE_CLOUD_PROJECT`.
        region: Defaults to `CLOUD_ML_REGION`, or else "global".
        access_token: In place of Google's application default credentials. It is never renewed.
        base_url: Up to and including `/v1`. Defaults to `ANTHROPIC_VERTEX_BASE_URL`, or else the
            region's.

    The other arguments are those of `Anthropic`.
    """

    _extra, _library = "vertex", "google.auth"
    _price_list = "google"
    _key_hint = "Google's application default credentials, and their access to the model"

    def __init__(
        self,
        name: str,
        *,
        project: str | None = None,
        region: str | None = None,
        access_token: str | None = None,
        base_url: str | None = None,
        max_tokens: int = USUAL_OUTPUT,
        cache: bool = True,
        max_concurrent: int | None = None,
        price: Price | None = None,
        options: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> None:
        super().__init__(
            name,
            base_url=base_url,
            api_key=access_token,
            max_tokens=max_tokens,
            cache=cache,
            max_concurrent=max_concurrent,
            price=price,
            options=options,
            id=id,
        )
        self._project, self._region = project, region

    def _credentials(self) -> dict[str, Any]:
        if not self._api_key:
            self._require_library()
        variable = "ANTHROPIC_VERTEX_PROJECT_ID"
        project = self._project or env(variable, None) or env("GOOGLE_CLOUD_PROJECT", None)
        if not project:
            raise SetupError(f"The model {self.name} needs a project. {unset(variable)}")
        region = self._region or env("CLOUD_ML_REGION", "global")
        return {"project_id": project, "region": region, "access_token": self._api_key}

    def _make_client(self, http_client: Any) -> Any:
        from anthropic import AsyncAnthropicVertex

        return AsyncAnthropicVertex(
            base_url=self._base_url or env("ANTHROPIC_VERTEX_BASE_URL", None),
            max_retries=0,
            http_client=http_client,
            **self._credentials(),
        )

    async def _post(self, body: dict[str, Any], reader: MessagesReader, timeout: float) -> None:
        with self._as_model_errors(self._load().sdk, {}):
            client = await self._clients.get()
        place = f"/projects/{quote(client.project_id, safe=':')}/locations/{quote(client.region)}"
        model = quote(body.pop("model"), safe="@")
        path = f"{place}/publishers/anthropic/models/{model}:streamRawPredict"
        await self._stream(path, _VERSION | body, reader, timeout)
