"""Takes the numbers of a model that is too large to simulate from a small twin of it."""

from __future__ import annotations

from dataclasses import replace

from shardcheck.adapters.mindformers import Model, twin
from shardcheck.analysis import twins
from shardcheck.checks import budget
from shardcheck.model.findings import Finding
from shardcheck.model.plan import Plan
from shardcheck.model.text import ranks_text
from shardcheck.pipeline.draft import Draft
from shardcheck.pipeline.room import MAX_SIMULATED_DEVICES

_MOST_DIFFERENCES = 8


def draft_for(real: Draft, plan: Plan) -> Draft | None:
    """None if the twin could not be simulated, or the model is known not to fit."""
    model = real.case.build
    assert isinstance(model, Model)
    if model.devices > MAX_SIMULATED_DEVICES or any(budget.check(plan, real.options.memory)):
        return None
    held = [parameter for rank in plan.ranks for parameter in rank.parameters]
    small = twin.of(model, held, 1 + twins.moves_between_layers(plan))
    return Draft(replace(real.case, build=small), replace(real.options, ranks="all", memory=None))


def conclude(real: Draft, plan: Plan, small: Draft | None) -> None:
    """Adds to the real model's findings what its twin has shown."""
    if small is None:
        message = (
            f"The graphs are valid, but numbers are simulated for at most {MAX_SIMULATED_DEVICES} "
            "devices. Check them with a smaller data_parallel, or do without them with --static."
        )
        real.findings.append(Finding("no-reference", message))
        return
    real.compared, real.state = small.compared, small.state
    real.findings += _of_twin(real, small)
    models = real.case.build, small.case.build
    if small.plan and isinstance(models[0], Model) and isinstance(models[1], Model):
        real.findings += _comparison(models[0], plan, models[1], small.plan)


def _of_twin(real: Draft, draft: Draft) -> list[Finding]:
    if draft.plan is None and draft.findings[-1].code in ("rejected", "bad-case"):
        message = "The real model compiles, but its twin does not, so there are no numbers."
        return [Finding("twin-differs", f"{message}\n{draft.findings[-1].message}")]
    said = {(f.code, f.location) for f in real.findings if f.severity in ("warning", "note")}
    return [
        replace(finding, message=f"In the twin: {finding.message}")
        for finding in draft.findings
        if (finding.code, finding.location) not in said
    ]


def _comparison(model: Model, plan: Plan, small: Model, small_plan: Plan) -> list[Finding]:
    ranks = ranks_text(rank.rank for rank in plan.ranks)
    found = twins.differences(plan, small_plan, (model.micro_batches, small.micro_batches))
    note = (
        f"The real model ({twin.describe(model)}) gave the plan and the memory, on {ranks}. The "
        f"numbers, and the checks across all ranks, are those of a twin ({twin.describe(small)})."
    )
    if model.settings["parallel"]["enable_parallel_optimizer"]:
        note += " Its sharded optimizer has no size threshold, and splits the same weights."
    if not found:
        note += f" On {ranks}, the two have the same strategies, slices, collectives and groups."
        return [Finding("twin", note)]
    lines = ["The twin's plan is not the real one, so its numbers do not vouch for the model:"]
    lines += [f"- {difference}" for difference in found[:_MOST_DIFFERENCES]]
    lines += [f"- and {more} more"] if (more := len(found[_MOST_DIFFERENCES:])) else []
    return [Finding("twin-differs", "\n".join(lines)), Finding("twin", note)]
