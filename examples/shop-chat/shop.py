"""One support agent for many shops. A key is SHOP:CUSTOMER:THREAD."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from wakeloop import Agent, App, Patch, State, ToolContext, ToolError, env, tool
from wakeloop_hooks import budget, permissions


@asynccontextmanager
async def database() -> AsyncIterator[sqlite3.Connection]:
    with closing(sqlite3.connect(":memory:")) as db:  # your connection pool goes here
        db.execute("create table orders (shop, customer, number, item, status)")
        db.execute("insert into orders values ('acme', 'ann', 1, 'anvil', 'open')")
        db.execute("insert into orders values ('globex', 'gus', 2, 'globe', 'open')")
        yield db


@tool
async def list_orders(ctx: ToolContext) -> list[tuple[int, str, str]]:
    """The number, item and status of each of the customer's orders."""
    query = "select number, item, status from orders where shop = ? and customer = ?"
    return list(ctx.deps.execute(query, ctx.key.split(":")[:2]))


@tool
async def cancel_order(ctx: ToolContext, number: int) -> str:
    """Cancel one of the customer's orders."""
    query = "update orders set status = 'cancelled' where shop = ? and customer = ? and number = ?"
    if not ctx.deps.execute(query, [*ctx.key.split(":")[:2], number]).rowcount:
        raise ToolError(f"The customer has no order {number}.")
    ctx.patch(Patch(ext={"cancelled": number}))
    return "Cancelled."


def shop(s: State) -> str:
    return s.key.partition(":")[0]


support = Agent(
    "support",
    model=env("MODEL", "claude-opus-5-5"),
    system="You help a shop's customer with their orders. Be brief.",
    tools=[list_orders, cancel_order],
    hooks=[permissions(ask=cancel_order), budget(tokens=1_000_000, per="day", scope=shop)],
    chat_approves=[cancel_order],
    chat_ext=["cancelled"],
    index=["cancelled"],
)
app = App([support], lifespan=database)
