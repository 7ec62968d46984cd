"""Tell systemd how the daemon is, as sd_notify(3) describes. Without NOTIFY_SOCKET, do nothing."""

import logging
import os
import socket
import time

import anyio

from .._ingest.rationed_log import RationedLog


class Systemd:
    def __init__(self) -> None:
        # Taken out of the environment, so that no tool's process speaks for the daemon.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        period = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", "") in ("", str(os.getpid()))
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._watchdog_seconds = int(period) / 1e6 if watched and period.isdecimal() else 0
        self._failures = RationedLog(1, 600)

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    async def feed_watchdog(self) -> None:
        """This runs on the event loop, so a loop that is blocked gets the daemon restarted."""
        while self._address and self._watchdog_seconds:
            self._send("WATCHDOG=1")
            await anyio.sleep(self._watchdog_seconds / 3)

    def _send(self, message: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.setblocking(False)
                sender.sendto(message.encode(), self._address)
        except OSError as error:
            complaint = "Cannot notify systemd (%s). Check NOTIFY_SOCKET."
            self._failures.log(logging.WARNING, complaint, error)
