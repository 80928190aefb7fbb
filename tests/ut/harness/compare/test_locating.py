from dataclasses import replace

from shardcheck import Case
from shardcheck.jobs.requests import Simulate
from shardcheck.jobs.shipping import pack
from shardcheck.model.options import Options
from shardcheck.workers import Batch
from tests.nets.pipelines import pipeline
from tests.ut.harness.compiled import programs_of, with_nodes


def misnamed_and_broken(node):
    if node.name.startswith("loss.") and node.op == "Square":
        return replace(node, op="Abs")
    return replace(node, name=node.name.replace("layers.1.", "layers.0."))


def test_an_operator_is_not_blamed_for_its_namesake_on_another_stage():
    case = Case(pipeline([0, 1], ((1, 1), (1, 1)), 2), 2, context={"pipeline_stages": 2})
    first, last, single = programs_of(case, values=True, ranks=[0, 1, None])
    last = with_nodes(last, lambda nodes: map(misnamed_and_broken, nodes))
    with Batch(120) as batch:
        (finding,) = batch.run(Simulate([first, last], single, pack({}), Options())).findings
    assert finding.operator == "loss.square"
