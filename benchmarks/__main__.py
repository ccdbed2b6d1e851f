"""python -m benchmarks [NAME]... measures on the CPU. Run it on an idle machine."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dglib
from benchmarks import features, processes, scaling, steps
from benchmarks.harness import record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--domainbed", type=Path, help="a checkout of DomainBed to time as well")
    parser.add_argument("--backbone", default="resnet50.a1_in1k")
    parser.add_argument("--out", type=Path, default=Path("results/cpu-speed.json"))

    def step(precision: str) -> dict[str, Any]:
        config = {"backbone": args.backbone, "precision": precision}
        return steps.step(dglib.load("pacs"), args.domainbed, steps.CPU, **config)

    benchmarks: dict[str, Callable[[], dict[str, Any]]] = {
        "loader": lambda: steps.loader(args.domainbed),
        "features": lambda: features.frozen(args.backbone),
        "start-up": lambda: processes.start_up(args.domainbed),
        "step": lambda: step("fp32"),  # as the peer's is
        "step-auto": lambda: step("auto"),  # bf16, on a processor that has it
        "images": scaling.images,
        "rows": scaling.rows,
        "columns": scaling.columns,
        "fits": scaling.fits,
        "sweep": processes.sweep,
    }
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(benchmarks))
    args = parser.parse_args()
    if strange := set(args.names) - set(benchmarks):
        parser.error(f"unknown benchmark {min(strange)!r}")
    for name in args.names or benchmarks:
        record(args.out, name, benchmarks[name](), steps.CPU)


if __name__ == "__main__":
    main()
