"""Length-prefixed messages between the caller, the server and its forks."""

from __future__ import annotations

import socket
import struct

LENGTH = struct.Struct("q")
STATUS = struct.Struct("i")


def send(channel: socket.socket, payload: bytes) -> None:
    channel.sendall(LENGTH.pack(len(payload)))
    channel.sendall(payload)


def receive(channel: socket.socket) -> tuple[bytearray, bool]:
    """A message and True, or all that came before the other end closed and False."""
    data = bytearray()
    while len(data) < LENGTH.size or len(data) < LENGTH.size + LENGTH.unpack_from(data)[0]:
        try:
            chunk = channel.recv(1 << 20)
        except ConnectionResetError:
            chunk = b""
        if not chunk:
            return data, False
        data += chunk
    size = LENGTH.unpack_from(data)[0]
    return data[LENGTH.size : LENGTH.size + size], True
