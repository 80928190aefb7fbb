"""Ranks share a result only where they do the very same thing."""

import weakref
from dataclasses import replace

import numpy as np
import pytest

from shardcheck.model.program import Node, TensorType
from shardcheck.model.records import Step
from shardcheck.simulate.machine import Machine
from shardcheck.simulate.replicas import Replicas

WHOLE = np.arange(600 * 300, dtype=np.float32).reshape(600, 300)
TOP, RATE = WHOLE[:300], np.float32([0.5])
NODE = Node(1, "Mul", (2, 3), TensorType("float32", (300, 300)))
OTHERS = {
    "another slice": (NODE, (WHOLE[300:], RATE, 1)),
    "the same memory, transposed": (NODE, (TOP.T, RATE, 1)),
    "the same memory, as integers": (NODE, (TOP.view(np.int32), RATE, 1)),
    "more of the same memory": (NODE, (WHOLE[:301], RATE, 1)),
    "another small tensor": (NODE, (TOP, -RATE, 1)),
    "another number": (NODE, (TOP, RATE, 2)),
    "another operator": (replace(NODE, op="Add"), (TOP, RATE, 1)),
    "another attribute": (replace(NODE, attrs={"axis": 1}), (TOP, RATE, 1)),
    "another type": (replace(NODE, type=TensorType("float16", (300, 300))), (TOP, RATE, 1)),
}


def fresh():
    return (np.zeros(3),)


def test_a_replica_is_given_the_result_of_the_first():
    replicas = Replicas()
    (first,) = replicas.once(NODE, (TOP, RATE), fresh)
    assert replicas.once(replace(NODE, id=9), (WHOLE[:300], RATE.copy()), fresh)[0] is first


@pytest.mark.parametrize("difference", OTHERS)
def test_any_difference_is_computed_anew(difference):
    replicas = Replicas()
    (first,) = replicas.once(NODE, (TOP, RATE, 1), fresh)
    assert replicas.once(*OTHERS[difference], fresh)[0] is not first


def test_memory_that_was_freed_and_used_again_is_another_operand():
    replicas, memory = Replicas(), TOP.copy()
    (first,) = replicas.once(NODE, (memory.view(),), fresh)
    memory += 1
    assert replicas.once(NODE, (memory.view(),), fresh)[0] is not first


def test_no_result_is_kept_alive():
    replicas = Replicas()
    result = weakref.ref(replicas.once(NODE, (TOP,), fresh)[0])
    assert result() is None


def test_a_kernel_of_the_users_and_a_disturbed_run_are_never_shared():
    machine = Machine(None, {})
    assert machine.is_pure(NODE, None)
    assert not machine.is_pure(NODE, np.multiply)
    assert not machine.is_pure(replace(NODE, op="Dropout"), None)
    assert not replace(machine, perturb=lambda *given: given[2]).is_pure(NODE, None)


def test_results_are_kept_once_only_if_every_bit_is_the_same():
    replicas, wrong = Replicas(), TOP.copy()
    wrong[7, 7] = np.nextafter(wrong[7, 7], np.float32(0))
    steps = [replicas.share(Step((), {}, {"w": x})) for x in (TOP, TOP.copy(), wrong)]
    assert [step.state["w"] is TOP for step in steps] == [True, True, False]
