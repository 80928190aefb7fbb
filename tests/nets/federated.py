"""Federated training: clients exchange whole tensors through a store, between their steps."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from mindspore import Tensor

from shardcheck import Case, assert_equivalent


class Store(Protocol):
    def pull(self, name: str) -> np.ndarray | None: ...
    def push(self, name: str, value: np.ndarray) -> None: ...


class AveragingStore:
    def __init__(self):
        self.values, self._pushed = {}, {}

    def pull(self, name):
        return self.values.get(name)

    def push(self, name, value):
        self._pushed.setdefault(name, []).append(value)

    def end_round(self):
        self.values.update((name, np.mean(values, 0)) for name, values in self._pushed.items())
        self._pushed.clear()


@dataclass
class Client:
    """Parameters whose names start with one of `pulls` or `pushes` are exchanged."""

    build: object
    devices: int
    pulls: tuple[str, ...]
    pushes: tuple[str, ...]
    state: dict | None = None

    def step(self, store: Store):
        start = dict(self.state or {})
        for name in start:
            if name.startswith(self.pulls) and store.pull(name) is not None:
                start[name] = store.pull(name)
        build = self.build

        def resumed():
            cell, inputs = build()
            for name, parameter in cell.parameters_dict().items():
                if name in start:
                    parameter.set_data(Tensor(start[name]))
            return cell, inputs

        mode = {"parallel_mode": "stand_alone"} if self.devices == 1 else {}
        case = Case(resumed, self.devices, context=mode)
        self.state = assert_equivalent(case, keep_state=True).state
        for name, value in self.state.items():
            if name.startswith(self.pushes):
                store.push(name, value)
