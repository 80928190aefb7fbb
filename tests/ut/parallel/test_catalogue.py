"""Tests that the operator catalogue drives. tests/catalogue records what the last sweep found."""

from dataclasses import replace

import pytest

from shardcheck import assert_equivalent, catalogue, check
from shardcheck.catalogue import WITH_RULES
from shardcheck.search import sweeping
from tests.catalogue import page, record, together
from tests.ut.helpers import KnownDifferenceError, refusal, slow

RECORD = record.load(4)
SAMPLES = {sample.name: sample for sample in catalogue.SAMPLES}
IN_FULL = ("FillV2",)
# What fits 4 devices fits 8, with the calculation repeated. The rules refuse that for these.
NOT_REPEATED = {
    **{
        name: {"2x1,2", "2x2,1"}
        for name in ("Gather", "Gather-negative", "SparseGatherV2", "EmbeddingLookup")
    },
    "Gather-axis1": {"1x4,1", "2x2,1"},
    "Embedding": {"1x1,1x4"},
    "SparseSoftmaxCrossEntropyWithLogits": {"1x4,1", "4x1,4"},
    **{name: {"4x1,4x1", "1x4,1x4"} for name in ("MatMul", "MatMulExt")},
    **{name: {"4x1x1,4x1x1"} for name in ("SolveTriangular", "LstsqV2")},
}
# Accepted on 8 devices, though a rank is left with half a head.
UNFIT = {
    "ApplyRotaryPosEmb": {f"1x1x8,1x1x8,1x1,{sines},1": "unverified" for sines in ("1x1", "1x2")}
}


def first_with(outcomes, every=1):
    """For each operator, its first sample and a strategy that `outcomes` picks.

    Every commit has one in `every` of them, and the nightly run the rest.
    """
    chosen = {}
    for name, sample in SAMPLES.items():
        if strategy := outcomes(RECORD.get(name, {})):
            chosen.setdefault(sample.op, (sample, strategy))
    return [
        (slow if number % every else pytest.param)(sample, strategy, id=f"{sample.name}-{strategy}")
        for number, (sample, strategy) in enumerate(chosen.values())
    ]


def last_that_is(how):
    return lambda found: next((text for text in reversed(found) if found[text] == how), None)


def case_of(sample, strategy):
    return sweeping.of_sample(sample, 4).with_strategy(record.parse(strategy))


def test_every_operator_with_a_rule_is_verified_or_has_a_reason():
    verified = set(page.verified(RECORD))
    assert len(verified) >= 305
    assert WITH_RULES - verified == {*catalogue.REASONS, *catalogue.NO_RIGHT_SPLIT}
    assert RECORD.keys() == SAMPLES.keys()


def test_every_accepted_strategy_is_accounted_for():
    assert [op for op in WITH_RULES if page.accounts(op, RECORD)[None]] == []
    assert record.account("Add", "fail") is None


def test_the_coverage_page_is_that_of_the_recorded_sweep():
    assert page.PATH.read_text() == page.text()


@pytest.mark.parametrize(("sample", "strategy"), first_with(record.best, 4)[::5])
def test_a_split_equals_one_device(sample, strategy):
    trial = sweeping.Trial(record.parse(strategy), assert_equivalent(case_of(sample, strategy)))
    assert record.outcome(trial) == RECORD[sample.name][strategy]


@pytest.mark.parametrize(("sample", "strategy"), first_with(last_that_is("unverified"), 4))
def test_an_operator_that_cannot_run_here_still_compiles_to_valid_graphs(sample, strategy):
    result = check(case_of(sample, strategy), static=True)
    assert (result.verdict, len(result.plan.ranks)) == ("pass", 4), result


def expect_a_pass(case, section=""):
    result = check(case)
    if result.verdict != "pass":
        assert f"known-differences.md#{section}" in result.finding("value-mismatch").message
        raise KnownDifferenceError(result)


@pytest.mark.xfail(raises=KnownDifferenceError, strict=True, reason="a known difference")
@pytest.mark.parametrize(("sample", "strategy"), first_with(last_that_is("fail"), 5))
def test_a_known_difference_is_fixed(sample, strategy):
    expect_a_pass(case_of(sample, strategy))


@pytest.mark.xfail(raises=KnownDifferenceError, strict=True, reason="a known difference")
@pytest.mark.parametrize(
    ("name", "devices", "strategy", "section"),
    [
        ("GroupedMatmul-bias", 4, "1x2,1x2x1,1x1,1", "biases-of-experts"),
        ("Gather-axis1", 8, "2x2,2", "gather-along-columns"),
    ],
)
def test_a_further_difference_of_an_operator_is_fixed(name, devices, strategy, section):
    sweep = sweeping.of_sample(SAMPLES[name], devices)
    expect_a_pass(sweep.with_strategy(record.parse(strategy)), section)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in IN_FULL else pytest.mark.nightly) for n in SAMPLES]
)
def test_every_strategy_on_4_devices_comes_out_as_recorded(name):
    trials = sweeping.of_sample(SAMPLES[name], 4).trials()
    assert record.outcomes(trials) == RECORD[name]


@pytest.mark.nightly
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", SAMPLES)
def test_every_strategy_on_8_devices_is_refused_right_or_a_known_difference(name):
    sample, on_4 = SAMPLES[name], RECORD[name]
    sweep = sweeping.of_sample(sample, 8)
    refused = sweep.refusals()
    alone = accepted = [strategy for strategy in sweep.strategies if strategy not in refused]
    if not {"fail", "error"} & set(on_4.values()):
        alone = together.not_shown_right(sample, sweep, accepted)
    trials = list(replace(sweep, strategies=alone, probe=None).trials())
    allowed = {"rejected", "unverified" if sample.op in catalogue.REASONS else "pass"}
    allowed |= set(on_4.values()) - {"fail"}
    odd = [t for t in trials if t.result.verdict not in allowed]
    unexplained = [t for t in odd if "known-differences.md#" not in str(t.result)]
    assert {record.spell(t.strategy): t.result.verdict for t in unexplained} == UNFIT.get(name, {})
    rejected = {trial.strategy for trial in trials if trial.result.verdict == "rejected"}
    lost = on_4.keys() - set(map(record.spell, set(accepted) - rejected))
    assert lost == NOT_REPEATED.get(name, set())


def test_a_refusal_names_an_operator_with_several_outputs_and_not_their_user():
    case = sweeping.of_sample(SAMPLES["LstsqV2"], 8).with_strategy(record.parse("4x1x1,4x1x1"))
    assert "of LstsqV2 `op`" in refusal(case).message


def test_evenly_spaced_points_are_exact_unless_the_compiler_splits_them():
    sweep = sweeping.of_sample(SAMPLES["LinSpaceExt"], 4)
    whole, split = (check(sweep.with_strategy(((parts,),))) for parts in (1, 4))
    assert (whole.verdict, whole.exact, split.verdict, split.exact) == ("pass", True, "pass", False)
    assert "rounded the ends" in split.finding("exactness").message


def test_a_cut_inside_a_head_is_named():
    sweep = sweeping.of_sample(SAMPLES["ApplyRotaryPosEmb"], 8)
    result = check(sweep.with_strategy(record.parse(min(UNFIT["ApplyRotaryPosEmb"]))))
    assert result.verdict == "unverified"
    assert "cut inside a head of 2" in result.finding("no-kernel").message


def test_one_wrong_strategy_among_several_in_a_net_is_caught():
    sample = SAMPLES["Argmax"]
    sweep, found = sweeping.of_sample(sample, 4), RECORD["Argmax"]
    right, wrong = (record.parse(last_that_is(how)(found)) for how in ("pass", "fail"))
    assert together.not_shown_right(sample, sweep, [right, right]) == []
    assert together.not_shown_right(sample, sweep, [right, wrong]) == [right, wrong]
