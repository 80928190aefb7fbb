"""Length-prefixed messages between the caller, the server and its forks."""

import pickle
import socket
import struct
from typing import Any

import numpy as np

LENGTH = struct.Struct("q")
STATUS = struct.Struct("i")
_LARGE = 1 << 16


class ClosedError(EOFError):
    """The other end has gone. `data` is what came of an unfinished message."""

    def __init__(self, data: bytes) -> None:
        self.data = data


def send(channel: socket.socket, payload: bytes | memoryview) -> None:
    channel.sendall(LENGTH.pack(len(payload)))
    channel.sendall(payload)


def receive(channel: socket.socket) -> memoryview:
    return _read(channel, LENGTH.unpack(_read(channel, LENGTH.size))[0])


def _read(channel: socket.socket, size: int) -> memoryview:
    data, done = np.empty(size, np.uint8).data, 0
    while done < size:
        try:
            count = channel.recv_into(data[done:])
        except ConnectionResetError:
            count = 0
        if not count:
            raise ClosedError(bytes(data[:done]))
        done += count
    return data


class Channel:
    """Python values, both ways. Large arrays follow their pickle, and so are not copied into it."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, value: object) -> None:
        large: list[memoryview] = []

        def is_inside(buffer: pickle.PickleBuffer) -> bool:
            if is_large := buffer.raw().nbytes >= _LARGE:
                large.append(buffer.raw())
            return not is_large

        send(self.socket, pickle.dumps(value, 5, buffer_callback=is_inside))
        for part in large:
            send(self.socket, part)

    def receive(self) -> Any:
        return pickle.loads(receive(self.socket), buffers=iter(lambda: receive(self.socket), None))
