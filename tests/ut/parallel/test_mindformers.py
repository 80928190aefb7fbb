import json
import re
from dataclasses import replace

import pytest

from shardcheck import assert_equivalent, assert_reshards, check, load_case
from shardcheck.adapters.mindformers import twin
from shardcheck.model.work import Hardware
from shardcheck.search.trials import Trials
from tests.nets.configurations import (
    DEEPSEEK,
    EXAMPLE,
    QWEN3_MOE,
    WIDE,
    degrees,
    needs_mindformers,
    written,
)
from tests.ut.helpers import KnownDifferenceError, command, refusal

pytestmark = needs_mindformers
SHARDED_OPTIMIZER = {"enable_parallel_optimizer": True}
TIED = {"tie_word_embeddings": True}
# For a pipeline whose last stage borrows the embedding, as DeepSeek's does to predict more tokens.
UNCLIPPED = {"runner_wrapper": {"use_clip_grad": False}}
RECOMPUTED = {"recompute_config": {"recompute": True}}


@pytest.fixture
def wide(tmp_path):
    model, layout = WIDE | {"num_hidden_layers": 1}, degrees(data=2)
    return load_case(written(tmp_path, model, parallel_config=layout, parallel=SHARDED_OPTIMIZER))


@pytest.mark.nightly
def test_a_small_model_in_two_stages_equals_one_device_and_leaves_no_files(tmp_path):
    path = written(tmp_path, parallel_config=degrees(stages=2))
    finished = command("check", path.name, "--devices", 2, "--json", cwd=tmp_path)
    result = json.loads(finished.stdout)
    assert (result["verdict"], result["ranks"], finished.stderr) == ("pass", [0, 1], "")
    assert result["compared"] > 20
    assert [f["code"] for f in result["findings"] if f["severity"] != "note"] == []
    assert list(tmp_path.iterdir()) == [path]


def test_a_wide_model_is_compiled_as_it_is_and_takes_its_numbers_from_a_twin(wide):
    result = assert_equivalent(wide)
    assert "the same strategies, slices, collectives and groups" in result.finding("twin").message
    assert result.plan.parameter("output_layer.weight").local_shape == (16000, 1024)
    assert result.plan.parameter("decoder.final_layernorm.weight").local_shape == (1024,)


@pytest.mark.nightly
def test_a_twin_that_splits_other_weights_vouches_for_nothing(wide, monkeypatch):
    made = twin.of
    monkeypatch.setattr(twin, "of", lambda *facts: replace(made(*facts), unsplit=frozenset()))
    result = check(wide)
    assert result.verdict == "unverified"
    assert "layernorm.weight" in result.finding("twin-differs").message


@pytest.mark.nightly
def test_the_example_sums_each_row_parallel_product_over_its_tensor_group():
    plan = assert_equivalent(load_case(EXAMPLE)).plan
    (total,) = plan.collectives(cause="layers.1.mlp.linear_fc2.matmul", rank=2)
    assert (total.kind, total.role, total.members) == ("AllReduce", "reduction", (2, 3))


ULYSSES = {"context_parallel_algo": "ulysses_cp", "ulysses_degree_in_cp": 2}
DEREDUNDANT = {"moe_token_dispatcher_type": "alltoall_deredundency", "npu_nums_per_device": 2}
SEQUENCE = {"use_seq_parallel": True}
ALL_SHARDED = SHARDED_OPTIMIZER | {"parallel_optimizer_config": {"parallel_optimizer_threshold": 0}}
ACCUMULATED = {"runner_config": {"gradient_accumulation_steps": 2}, "parallel": ALL_SHARDED}
# The model, its degrees, other sections, and a collective of the forward pass that shows it is on.
FEATURES = {
    "sequence": ({}, degrees(tensor=2, **SEQUENCE), RECOMPUTED, ("ReduceScatter", "linear_fc2")),
    "context": ({}, degrees(context_parallel=2), {}, ("AllGather", "core_attention")),
    "accumulation": ({}, degrees(data=2), ACCUMULATED, ("AllGather", "linear_fc2.weight")),
    "experts": (QWEN3_MOE, degrees(data=2, expert_parallel=2), {}, ("AlltoAllV", "")),
    "experts-tensor": (
        QWEN3_MOE, degrees(tensor=2, expert_parallel=2, **SEQUENCE), RECOMPUTED, ("AlltoAllV", ""),
    ),
    "deepseek": (DEEPSEEK, degrees(data=2, expert_parallel=2), {}, ("AlltoAllV", "")),
    "deepseek-pipeline": (
        DEEPSEEK, degrees(tensor=2, stages=2, **SEQUENCE), RECOMPUTED | UNCLIPPED, ("Send", ""),
    ),
}  # fmt: skip


@pytest.mark.nightly
@pytest.mark.parametrize("feature", FEATURES)
def test_a_stock_model_equals_one_device(tmp_path, feature):
    model, layout, more, (kind, cause) = FEATURES[feature]
    plan = assert_equivalent(
        load_case(written(tmp_path, model, parallel_config=layout, **more))
    ).plan
    assert [c for c in plan.collectives(backward=False) if c.kind == kind and cause in c.cause]
    assert len(plan.warnings) <= 3


@pytest.mark.nightly
def test_mindformers_ulysses_takes_the_heads_for_the_batch_and_is_refused(tmp_path):
    case = load_case(written(tmp_path, parallel_config=degrees(context_parallel=2, **ULYSSES)))
    assert "[16, 2, 32] and other.shape = [16, 4, 32]" in refusal(case).message


@pytest.mark.nightly
def test_a_tied_embedding_is_sent_to_the_last_stage_and_its_gradient_back(tmp_path):
    case = load_case(written(tmp_path, TIED, parallel_config=degrees(stages=2), **UNCLIPPED))
    transfers = assert_equivalent(case).plan.collectives(role="pipeline", rank=0)
    tables = [(c.kind, c.backward) for c in transfers if c.shape == (96, 32)]
    assert tables == [("Send", False), ("Receive", True)]


@pytest.mark.nightly
@pytest.mark.xfail(raises=KnownDifferenceError, strict=True, reason="a known difference")
def test_a_tied_embedding_counts_once_in_the_norm_of_a_pipeline(tmp_path):
    result = check(load_case(written(tmp_path, TIED, parallel_config=degrees(stages=2))))
    if result.verdict != "pass":
        message = result.finding("value-mismatch").message
        assert re.findall(r"differences.md#([\w-]+)", message) == ["tied-weights-in-a-global-norm"]
        raise KnownDifferenceError(result)


@pytest.mark.nightly
def test_a_trial_extrapolates_to_what_the_full_depth_and_all_micro_batches_give(tmp_path):
    model = WIDE | {"num_hidden_layers": 12}
    case = load_case(written(tmp_path, model, parallel_config=degrees(stages=2, micro_batch_num=6)))
    trials = Trials(case, case.build, None, Hardware())
    few, whole = (trials.of(case.build.choice, whole=flag) for flag in (False, True))
    assert (few.extrapolated, whole.extrapolated) == (True, False)
    assert few.memory == pytest.approx(whole.memory, rel=0.05)
    assert few.bytes == pytest.approx(whole.bytes, rel=0.001)
    assert few.step_seconds == pytest.approx(whole.step_seconds, rel=0.02)


@pytest.mark.nightly
def test_the_lines_that_a_sweep_ends_with_give_its_fastest_split(tmp_path):
    import yaml

    path = written(tmp_path, WIDE | {"num_hidden_layers": 1}, parallel_config=degrees(tensor=2))
    said = command("sweep", path, "--hardware", "link=1000").stdout
    keys = yaml.safe_load(said.partition("set these keys in the file:")[2])
    before, settings = load_case(path), yaml.safe_load(path.read_bytes())
    for name, part in keys.items():
        settings[name] = settings.get(name, {}) | part
    path.write_text(yaml.safe_dump(settings))
    pasted = load_case(path)
    assert said.startswith("tried data")
    assert (pasted.devices, pasted.build.samples) == (2, 2)
    assert pasted.build.choice != before.build.choice


@pytest.mark.nightly
def test_a_pipeline_resumes_without_one_from_files_in_mindformers_format(tmp_path):
    a = load_case(written(tmp_path, parallel_config=degrees(1, 2, 2), use_legacy_format=False))
    b = load_case(written(tmp_path, parallel_config=degrees(2, 1)))
    assert "mindformers' files" in assert_reshards(a, b).finding("not-compared").message
