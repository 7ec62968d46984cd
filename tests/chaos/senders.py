"""Webhook senders. Each has one delivery open at a time, and repeats it until it is accepted."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from random import Random

import aiohttp

from support.daemons import SECRET

SENDERS = 24
EVENTS_PER_KEY = 200
_KEYS_IN_TURN, _EVENTS_IN_A_TURN = 3, 8  # so that each key rests, and is archived, between turns
_JOBS = (["pay"], ["look"], ["pay", "look"], ["pay", "look"], ["auditor"], ["auditor", "pay"])
_MIX = {"note": 85, "job": 5, "remind": 5, "forward": 5}
_WITH_ATTACHMENT = 0.05
_REDELIVERED = 0.02
_MOVES_ON = 0.05  # to another daemon, as behind a load balancer


@dataclass
class Delivery:
    id: str
    type: str
    data: dict
    tried: set = field(default_factory=set)  # every daemon that it was sent to
    status: str | None = None  # of the first 200: "stored", "duplicate" or "spooled"
    accepted_by: str | None = None


def _invent(id, random):
    (kind,) = random.choices(list(_MIX), list(_MIX.values()))
    data = {}
    if kind == "job":
        data = {"tools": random.choice(_JOBS)}
    elif kind == "remind":  # few names, so that timers are also replaced and cleared
        data = {"timer": random.choice("ab"), "seconds": random.choice([0.1, 0.5, 2, None])}
    elif random.random() < _WITH_ATTACHMENT:  # few kinds, so that some are stored already
        data = {"attachment": random.choice("abcdefgh") * 600}
    return Delivery(id, kind, data)


def _key_of(sender, number):
    turn = number // _EVENTS_IN_A_TURN % _KEYS_IN_TURN
    return f"{sender}-{number // (EVENTS_PER_KEY * _KEYS_IN_TURN)}-{turn}"


class Senders:
    def __init__(self, daemons, seed, rate):
        self.sent = defaultdict(list)  # by key, in order
        self.accepted = Counter()  # by status
        self.repeats = 0
        self.stopping = False
        self._daemons, self._seed, self._interval = daemons, seed, SENDERS / rate

    async def run(self):
        """Send until `stopping` is set and the open deliveries are accepted."""
        async with aiohttp.ClientSession() as self._session, asyncio.TaskGroup() as tasks:
            for number in range(SENDERS):
                tasks.create_task(self._send(f"s{number}"))

    async def store(self, events, unless=()):
        """Wait until that many more have gone straight to Redis, or `unless` has an item."""
        target = self.accepted["stored"] + events
        while self.accepted["stored"] < target and not unless:
            await asyncio.sleep(0.05)

    async def _send(self, name):
        # Apart, so that the events depend on the seed alone and not on how often one is retried.
        content, routing = (Random(f"{self._seed} {name} {use}") for use in ("content", "routing"))
        daemon, clock = routing.choice(self._daemons), asyncio.get_running_loop().time
        spooled = 0  # answers in a row
        for number in count():
            if self.stopping:
                return
            key, next_at = _key_of(name, number), clock() + self._interval
            delivery = _invent(f"{name}.{number}", content)
            self.sent[key].append(delivery)
            daemon, delivery.status = await self._deliver(key, delivery, daemon, routing)
            delivery.accepted_by = daemon.name
            self.accepted[delivery.status] += 1
            if content.random() < _REDELIVERED:
                self.repeats += 1
                old = _key_of(name, routing.randint(0, number))
                await self._deliver(old, routing.choice(self.sent[old]), daemon, routing)
            if routing.random() < _MOVES_ON:
                daemon = routing.choice(self._daemons)
            # Easing off keeps the spools short, however slow the machine is.
            spooled = spooled + 1 if delivery.status == "spooled" else 0
            await asyncio.sleep(max(next_at - clock(), spooled * 0.05))

    async def _deliver(self, key, delivery, daemon, random):
        for attempt in count(1):
            if daemon.url and (status := await self._post(key, delivery, daemon, 1 + attempt / 2)):
                return daemon, status
            self.repeats += 1
            daemon = random.choice([other for other in self._daemons if other is not daemon])
            await asyncio.sleep(min(0.05 * attempt, 0.5))

    async def _post(self, key, delivery, daemon, patience):
        """The status of a 200, or None if the sender should try again."""
        delivery.tried.add(daemon.name)
        try:
            async with self._session.post(
                f"{daemon.url}/webhooks/webhook",
                params={"key": key, "type": delivery.type},
                headers={"Authorization": f"Bearer {SECRET}", "Idempotency-Key": delivery.id},
                json=delivery.data,
                timeout=aiohttp.ClientTimeout(total=patience),
            ) as reply:
                if reply.status in (429, 503):
                    return None
                if reply.status != 200:
                    raise RuntimeError(f"{daemon.name} gave {reply.status}: {await reply.text()}")
                return (await reply.json())["status"]
        except (aiohttp.ClientError, TimeoutError):
            return None
