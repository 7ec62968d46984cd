"""Cap what an agent may spend."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any, Literal, get_args
from uuid import UUID

from wakeloop import (
    Agent,
    Hook,
    Patch,
    SetupError,
    State,
    Usage,
    account_usage,
    agent_usage,
    charge_to,
)
from wakeloop.models import Price

Per = Literal["run", "hour", "day", "lifetime"]
Scope = Literal["instance", "agent"]
Amounts = dict[str, float]

_WINDOW_SECONDS = {"hour": 3600, "day": 86_400}
_SHARED = ("tokens", "usd")  # with sub-agents. Turns and seconds are each agent's own
_UNPRICED = Patch(stop=True, reason="the budget is in usd, and a model's price is unknown")


def budget(
    *,
    turns: int | None = None,
    tokens: int | None = None,
    usd: float | None = None,
    seconds: float | None = None,
    per: Per = "run",
    scope: Scope | Callable[[State], str | int] = "instance",
    price: Price | Mapping[str, float] | None = None,
) -> list[Hook]:
    """A model gate that holds an agent to these caps.

    It is checked before each model call, so calls already in flight are completed and paid for.

    Args:
        turns: Model calls. An account counts those of sub-agents too.
        tokens: Input, output and cache tokens, sub-agents' included.
        usd: Dollars, sub-agents' included.
        seconds: Time since the run began.
        per: At a cap for the "run" or the "lifetime", the run stops. At one for the UTC "hour" or
            "day", it waits for the next.
        scope: "agent" makes it one cap for all instances, on all daemons. A function of the state
            makes it one cap for all that give the same value, of any agent, with their sub-agents.
            That value names an account, which `wakeloop accounts` shows.
        price: For tokens of a model whose price is not known.
    """
    given = {"turns": turns, "tokens": tokens, "usd": usd, "seconds": seconds}
    caps = {name: cap for name, cap in given.items() if cap is not None}
    _check_options(caps, per, scope)
    meter = _Meter(per, scope, Price(**price) if isinstance(price, Mapping) else price)

    async def gate(s: State) -> Patch | None:
        spent = await meter.spent(s)
        if meter.cannot_price(s, caps):
            return _UNPRICED
        if (reason := _reached(caps, spent)) is None:
            return meter.open_window(s)
        if length := _WINDOW_SECONDS.get(per):
            return Patch(
                wait=length - s.now.timestamp() % length, reason=f"{reason} for this {per}"
            )
        return Patch(stop=True, reason=reason)

    async def share(s: State) -> Patch | None:
        if not _calls_a_sub_agent(s):
            return None
        spent = await meter.spent(s)
        left = {name: caps[name] - spent[name] for name in _SHARED if name in caps}
        return _allow(s, left)

    def check(agent: Agent) -> None:
        for model in (agent.model, *agent.models) if "usd" in caps and not price else ():
            if model and not model.priced:
                raise SetupError(
                    f"budget(usd=) cannot hold, since the price of {model.name} is not known. Pass "
                    "price=Price(input=..., output=...) to the model or the budget, or cap tokens=."
                )

    def inherited_gate(s: State) -> Patch | None:
        for name, left in meter.allowance(s).items():
            if left <= 0:
                return Patch(stop=True, reason=f"its parent's budget of {name} is spent")
        return None

    def inherited_share(s: State) -> Patch | None:
        left = meter.allowance(s) if _calls_a_sub_agent(s) else None
        return _allow(s, left) if left else None

    own = Hook(gate, name="budget", before="model")
    if callable(scope):
        return [own, *_account_hooks(scope, caps, per, meter, check)]
    if not caps.keys() & _SHARED:
        return [own]
    return [
        own,
        Hook(share, name="budget", before="tool"),
        Hook(inherited_gate, name="budget", before="model", inherit=True, check=check),
        Hook(inherited_share, name="budget", before="tool", inherit=True),
    ]


def _account_hooks(
    scope: Callable[[State], str | int],
    caps: Amounts,
    per: Per,
    meter: "_Meter",
    check: Callable[[Agent], None],
) -> list[Hook]:
    """A sub-agent's state cannot say whose it is, so its parent tells it the account and caps."""

    def charge(s: State) -> None:
        with suppress(LookupError):  # it need have no value until the gate asks for one
            if (value := scope(s)) not in (None, ""):
                charge_to(_account(value))

    def share(s: State) -> Patch | None:
        if not _calls_a_sub_agent(s):
            return None
        own = {"account": _account(scope(s)), "per": per, "caps": caps}
        noted = _noted_in_this_commit(s).get("accounts", [])
        return None if own in noted else _note(s, {"accounts": [*noted, own]})

    async def inherited_gate(s: State) -> Patch | None:
        above = (grant for agent, grant in _grants(s).items() if agent != s.agent)
        for each in (each for grant in above for each in grant.get("accounts", ())):
            # Whoever can set `ext` could name another tenant's account there.
            if each["per"] == per and each["account"] in s.accounts:
                if meter.cannot_price(s, each["caps"]):
                    return _UNPRICED
                if reason := _reached(each["caps"], await meter.charged(each["account"])):
                    return Patch(stop=True, reason=reason)
        return None

    return [
        Hook(charge, name="budget"),
        Hook(share, name="budget", before="tool"),
        Hook(inherited_gate, name="budget", before="model", inherit=True, check=check),
    ]


def _account(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | UUID) or value == "":
        raise SetupError(
            f"The scope= function of budget() gave {value!r:.80}, so no cap can hold. "
            "Have it return a text or a whole number, or set what it reads, and resume."
        )
    return str(value)


def _reached(caps: Amounts, spent: Amounts) -> str | None:
    over = (f"{cap:.12g} {name}" for name, cap in caps.items() if spent[name] >= cap)
    return next((f"the budget of {each} is spent" for each in over), None)


def _check_options(caps: Mapping[str, object], per: Per, scope: object) -> None:
    if not caps:
        raise SetupError("budget() needs at least one of turns=, tokens=, usd= and seconds=.")
    for name, cap in caps.items():
        if not isinstance(cap, int | float) or not cap >= 0:
            raise SetupError(f"budget({name}=) is a number that is 0 or more, not {cap!r}.")
    if per not in get_args(Per):
        raise SetupError(f"budget(per=) is one of {get_args(Per)}, not {per!r}.")
    if iscoroutinefunction(scope) or not (callable(scope) or scope in get_args(Scope)):
        raise SetupError(
            f"budget(scope=) is one of {get_args(Scope)}, or a plain function of the state, "
            f"not {scope!r}."
        )
    if per == "run" and scope != "instance":
        given = "function" if callable(scope) else repr(scope)
        raise SetupError(f"budget(scope={given}) needs per='hour', 'day' or 'lifetime'.")
    if per != "run" and "seconds" in caps:
        raise SetupError("budget(seconds=) limits one run. Give it a budget() of its own.")


class _Meter:
    """What has been spent. An instance's window starts from a reading kept in `ext`."""

    def __init__(
        self, per: Per, scope: Scope | Callable[[State], str | int], price: Price | None
    ) -> None:
        self._per, self._scope, self._price = per, scope, price

    async def spent(self, s: State) -> Amounts:
        if self._per == "run":
            seconds = (s.now - (s.run_started or s.now)).total_seconds()
            return {**self._amounts(s.run_usage), "seconds": seconds}
        if self._scope == "agent":
            return self._amounts(await agent_usage(self._per))
        if callable(self._scope):
            return await self.charged(_account(self._scope(s)))
        if self._per == "lifetime":
            return self._amounts(s.usage)
        return self._amounts(s.usage - (self._opening(s) or s.usage))

    async def charged(self, account: str) -> Amounts:
        assert self._per != "run"
        return self._amounts(await account_usage(account, self._per))

    def cannot_price(self, s: State, caps: Amounts) -> bool:
        return "usd" in caps and bool(s.run_usage.unpriced_tokens) and not self._price

    def _amounts(self, usage: Usage) -> Amounts:
        usd = usage.usd
        if self._price and usage.unpriced_tokens:
            usd += self._price.of(usage) * usage.unpriced_tokens / usage.tokens
        return {"turns": usage.turns, "tokens": usage.tokens, "usd": usd}

    def _window(self, s: State) -> int:
        return int(s.now.timestamp() // _WINDOW_SECONDS[self._per])

    def _opening(self, s: State) -> Usage | None:
        noted = s.ext.get("budget_windows", {}).get(self._per)
        return Usage(**noted["usage"]) if noted and noted["window"] == self._window(s) else None

    def open_window(self, s: State) -> Patch | None:
        if self._scope != "instance" or self._per not in _WINDOW_SECONDS or self._opening(s):
            return None
        noted = {self._per: {"window": self._window(s), "usage": s.usage}}
        return Patch(ext={"budget_windows": {**s.ext.get("budget_windows", {}), **noted}})

    def allowance(self, s: State) -> Amounts:
        """What is left of the least that the agents above had left when this one started."""
        grants = [grant for agent, grant in _grants(s).items() if agent != s.agent]
        spent = self._amounts(s.usage)
        return {
            name: min(granted) - spent[name]
            for name in _SHARED
            if (granted := [grant[name] for grant in grants if name in grant])
        }


def _grants(s: State) -> dict[str, Any]:
    """By the present name of the agent that made each."""
    return {s.renamed_agents.get(name, name): x for name, x in s.ext.get("budget", {}).items()}


def _calls_a_sub_agent(s: State) -> bool:
    sub_agents = {tool.name for tool in s.tools if tool.agent}
    return any(call.name in sub_agents for call in s.calls)


def _allow(s: State, left: Amounts) -> Patch:
    """All of an agent's budgets note what they have left in one commit, and the least counts."""
    others = _noted_in_this_commit(s)
    return _note(s, {name: min(amount, others.get(name, amount)) for name, amount in left.items()})


def _noted_in_this_commit(s: State) -> Mapping[str, Any]:
    noted: Mapping[str, Any] = _grants(s).get(s.agent, {})
    return noted if noted.get("seq") == s.seq else {}


def _note(s: State, grant: Mapping[str, Any]) -> Patch:
    """Add to the key of `ext` that a sub-agent inherits."""
    own = {**_noted_in_this_commit(s), **grant, "seq": s.seq}
    return Patch(ext={"budget": {**_grants(s), s.agent: own}})
