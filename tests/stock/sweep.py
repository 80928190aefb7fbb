"""Sweeps MindSpore's stock Cells, records the verdicts, and writes docs/stock-coverage.md."""

import argparse
import re
import sys

from shardcheck import check
from shardcheck.model.text import first_line
from shardcheck.workers import Batch
from tests.stock import known, nets, page, record
from tests.stock.table import SWEPT, row_of
from tests.ut.harness.jobs import Call


def groups_of(names, way, size):
    """A Cell that a CPU cannot run would deprive its group of MindSpore's own reference. One that
    is meant to fail goes alone."""
    size = size if record.WAYS[way].reduced else 1
    shared = [
        name
        for name in names
        if size > 1 and row_of(name).role in ("layer", "loss") and not known.reason(name, way)
    ]
    with Batch(600) as batch:
        native = batch.run(Call(nets.on_cpu, shared, record.WAYS[way].dtype)) if shared else []
    kinds = native, [name for name in shared if name not in native]
    groups = [kind[n : n + size] for kind in kinds for n in range(0, len(kind), size)]
    return groups + [[name] for name in names if name not in shared]


def results(names, way):
    """A group that does not pass is taken apart, so any other verdict is that of one Cell alone."""
    result = check(record.WAYS[way].case(names))
    if result.verdict == "pass" or len(names) == 1:
        yield from ((name, result) for name in names)
        return
    said = " ".join(f"{f.operator} {first_line(f.message)}" for f in _complaints(result)[:1])
    blamed = [names[int(n)] for n in re.findall(r"members\.(\d+)\.", said)[:1]]
    first = blamed or names[: len(names) // 2]
    yield from results(first, way)
    yield from results([name for name in names if name not in first], way)


def _complaints(result):
    return [finding for finding in result.findings if finding.severity not in ("note", "warning")]


def sweep(names, way, size):
    """Returns whether each verdict is the right one, or has a known reason."""
    explained = True
    for group in groups_of(names, way, size):
        for name, result in results(group, way):
            record.save(name, way, result.verdict)
            if result.verdict != known.verdict(name, way):
                explained = False
                print(way, name, result.verdict, *_complaints(result)[:2], sep="\n    ", flush=True)
    return explained


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="sweep only these, such as mint.nn.GELU")
    parser.add_argument("--way", action="append", choices=record.WAYS, help="by default, all")
    parser.add_argument("--together", type=int, default=1, help="layers that share one net")
    parser.add_argument("--every", type=int, default=1, help="take only each n-th Cell")
    parser.add_argument("--resume", action="store_true", help="skip what is recorded as right")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(SWEPT):
        parser.error(f"the sweep has no {', '.join(sorted(unknown))}")
    explained = True
    for way in arguments.way or record.WAYS:
        done = record.load() if arguments.resume else {}
        names = arguments.names or SWEPT[:: arguments.every]
        names = [n for n in names if done.get(n, {}).get(way) != known.verdict(n, way)]
        explained &= sweep(names, way, arguments.together)
    page.write()
    return 0 if explained else 1


if __name__ == "__main__":
    sys.exit(main())
