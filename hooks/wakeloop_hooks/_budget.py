"""Cap what an agent may spend."""

from wakeloop import Agent, Hook, Patch, SetupError, State


def budget(
    *,
    turns: int | None = None,
    tokens: int | None = None,
    usd: float | None = None,
    seconds: float | None = None,
) -> Hook:
    """A model gate that stops a run once it has reached any of these.

    It is checked before each model call, so the call that crosses a cap is completed and paid for.
    """
    given = {"turns": turns, "tokens": tokens, "usd": usd, "seconds": seconds}
    caps = {name: cap for name, cap in given.items() if cap is not None}
    if not caps:
        raise SetupError("budget() needs at least one of turns=, tokens=, usd= and seconds=.")
    for name, cap in caps.items():
        if not isinstance(cap, int | float) or not cap >= 0:
            raise SetupError(f"budget({name}=) is a number that is 0 or more, not {cap!r}.")

    def gate(s: State) -> Patch | None:
        spent = {
            "turns": s.run_usage.turns,
            "tokens": s.run_usage.tokens,
            "usd": s.run_usage.usd,
            "seconds": (s.now - (s.run_started or s.now)).total_seconds(),
        }
        if "usd" in caps and s.run_usage.unpriced_tokens:
            return Patch(stop=True, reason="the budget is in usd, and a model's price is unknown")
        for name, cap in caps.items():
            if spent[name] >= cap:
                return Patch(stop=True, reason=f"the budget of {cap:.12g} {name} is spent")
        return None

    def check(agent: Agent) -> None:
        for model in (agent.model, *agent.models) if "usd" in caps else ():
            if model and not model.priced:
                raise SetupError(
                    f"budget(usd=) cannot hold, since the price of {model.name} is not known. "
                    "Give the model price=Price(input=..., output=...), or cap tokens= instead."
                )

    return Hook(gate, name="budget", before="model", check=check)
