"""Open a listening socket in a sandbox's network, and pass it to the daemon.

This runs as a script, since a process that has threads cannot enter a user namespace.
"""

import ctypes
import fcntl
import os
import socket
import sys

_NS_GET_USERNS = 0xB701


def _main(pid: int, port: int, daemon: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with socket.create_server(("127.0.0.1", port)) as listener, socket.socket(fileno=daemon) as to:
        socket.send_fds(to, [b"."], [listener.fileno()])


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
