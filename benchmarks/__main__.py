"""`make bench` runs every measure, `make bench ARGS=batch` one. Studies run only by name."""

import compileall
import sys

import shardcheck
from benchmarks import faults, jobs, measures, need

# As in an installed wheel. Where Python may not write bytecode, each process would compile it anew.
compileall.compile_dir(shardcheck.__path__[0], quiet=1)

MEASURES = measures.MEASURES | {"need": need.need, "live": jobs.live, "real": jobs.real}
names = sys.argv[1:] or list(MEASURES)
if names == ["faults"]:
    faults.study()
elif unknown := set(names) - MEASURES.keys():
    sys.exit(f"There is no measure {min(unknown)}. Choose from {', '.join(MEASURES)}, faults.")
else:
    print("| measure | ours | baseline | ratio | target |\n|---|--:|--:|--:|--:|")
    for name in names:
        for what, ours, baseline, unit, target in MEASURES[name]():
            digits = 2 if unit == "s" else 0
            figures = f"{ours:.{digits}f} {unit} | {baseline:.{digits}f} {unit}"
            missed = ", **missed**" if ours / baseline > target else ""
            print(f"| {what} | {figures} | {ours / baseline:.2f} | {target}{missed} |", flush=True)
