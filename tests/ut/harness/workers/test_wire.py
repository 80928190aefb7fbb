"""Values arrive as they were sent, however large."""

import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardcheck.workers import wire

LARGE = np.arange(1 << 18, dtype=np.float32).reshape(512, -1)


def test_large_arrays_keep_their_order_and_the_next_message_follows():
    arrays = [LARGE, LARGE[:2], -LARGE.T, LARGE[::2, ::2]]
    ours, theirs = socket.socketpair()
    with ThreadPoolExecutor(1) as pool, ours, theirs:
        pool.map(wire.Channel(theirs).send, [arrays, "next"])
        received = [wire.Channel(ours).receive() for _ in range(2)]
    np.testing.assert_equal(received, [arrays, "next"])


def test_a_sender_that_dies_within_an_array_leaves_its_status():
    ours, theirs = socket.socketpair()
    with theirs:
        wire.send(theirs, pickle.dumps(LARGE, 5, buffer_callback=lambda _: False))
        theirs.sendall(wire.LENGTH.pack(LARGE.nbytes) + b"half" + wire.STATUS.pack(-9))
    with ours, pytest.raises(wire.ClosedError) as closed:
        wire.Channel(ours).receive()
    assert closed.value.data.endswith(wire.STATUS.pack(-9))
