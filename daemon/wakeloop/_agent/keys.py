"""The model for one call, with the API key of the instance that it is for."""

from functools import partial

from .. import _usercode as usercode
from .._config import keep_secret
from .._core.errors import SetupError
from .._core.instance import Address, Instance
from .._store.journal import Journal
from ..models import Model
from .compiled import CompiledAgent


async def model_for(
    compiled: CompiledAgent, i: Instance, journal: Journal | None, asked: str | Model | None = None
) -> Model:
    """The model that was `asked` for, or else the instance's. A backtest has no `journal`.

    A sub-agent that is on its parent's model has its parent's key too.
    """
    if isinstance(asked, str) and asked != i.model:
        asked = compiled.model(compiled.name_of(asked))
    model = asked if isinstance(asked, Model) else compiled.model_of(i)
    if model._key_of is None or journal is None:
        return model
    if (lent := compiled.borrowed_model(i)) and model is compiled.model_of(i):
        if not (loaded := await journal.load(lender := Address(lent.agent, lent.key))):
            raise SetupError(f"The key for {model.name} is that of {lender}, which was removed.")
        i = loaded.instance

    who = f"The api_key= function of {model.name}"
    try:
        key = await usercode.call(
            partial(model._key_of, i.view()), compiled.limits.hook_seconds, who
        )
    except usercode.TimedOut:
        raise SetupError(f"{who} timed out ({compiled.limits.cite('hook_seconds')}).") from None
    except usercode.Raised as raised:
        raise SetupError(f"{who} raised {raised}. Fix it, and resume.") from None
    if not (isinstance(key, str) and key.strip()):  # the key in the environment is someone else's
        raise SetupError(f"{who} gave no key for {i.address}. Have it return one, and resume.")
    keep_secret("API_KEY", key.strip())
    return model._with_key(key.strip())
