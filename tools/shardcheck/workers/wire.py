"""Length-prefixed messages between the caller, the server and its forks."""

import pickle
import socket
import struct
from typing import Any

LENGTH = struct.Struct("q")
STATUS = struct.Struct("i")


class ClosedError(EOFError):
    """The other end has gone. `data` is what came of an unfinished message."""

    def __init__(self, data: bytes) -> None:
        self.data = data


def send(channel: socket.socket, payload: bytes) -> None:
    channel.sendall(LENGTH.pack(len(payload)))
    channel.sendall(payload)


def receive(channel: socket.socket) -> bytearray:
    return _read(channel, LENGTH.unpack(_read(channel, LENGTH.size))[0])


def _read(channel: socket.socket, size: int) -> bytearray:
    data, done = bytearray(size), 0
    while done < size:
        try:
            count = channel.recv_into(memoryview(data)[done:])
        except ConnectionResetError:
            count = 0
        if not count:
            raise ClosedError(bytes(data[:done]))
        done += count
    return data


class Channel:
    """Python values, both ways."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, value: object) -> None:
        send(self.socket, pickle.dumps(value, 5))

    def receive(self) -> Any:
        return pickle.loads(receive(self.socket))
