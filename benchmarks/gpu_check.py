"""What `make gpu-check` runs: checks and speed, which need no data, and then the PACS studies.

A part that fails is reported, and the next goes on. The command stops when its minutes are up, and
goes on from there when it is started again. `--device cpu` rehearses all of it at a small size.
"""

import argparse
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import dglib
from benchmarks import device_checks as checks
from benchmarks import steps
from benchmarks.harness import record, recorded
from dglib.algorithms import ALGORITHMS
from dglib.reproduction.plans import plans
from dglib.training.devices import hardware, pick_device

SHORT_STEPS = 1000
REHEARSED = {"backbone": "test_resnet", "pretrained": False, "image_size": 16, "batch_size": 2}


class Skipped(Exception):
    """A part lacks its data or its weights."""


@dataclass
class Check:
    args: argparse.Namespace
    device: torch.device
    images: dglib.Domains  # generated
    studies: Path  # a rehearsal's are thrown away, since generated images give no accuracy
    failed: list[str] = field(default_factory=list)

    @property
    def rehearses(self) -> bool:
        return self.device.type == "cpu"

    def attempt(self, name: str, work: Callable[[], object]) -> None:
        try:
            work()
        except Skipped as reason:
            print(f"SKIPPED {name}: {reason}", flush=True)
        except Exception as error:
            self.failed.append(name)
            traceback.print_exc()
            print(f"FAILED {name}: {error!r}", flush=True)

    def once(
        self, file: str, name: str, measure: Callable[..., Any], *given: Any, **more: Any
    ) -> None:
        """Only what has passed is recorded, and that is not repeated."""
        passed = recorded(path := self.args.out / file)
        if passed and passed["hardware"] != hardware(self.device):
            sys.exit(f"Error: {path} is from {passed['hardware']}. Choose another --out.")
        if name not in passed:
            self.attempt(name, lambda: record(path, name, measure(*given, **more), self.device))

    def checks(self) -> None:
        once, data, device = partial(self.once, "checks.json"), self.images, self.device
        once("augmentation", checks.check_augmentation, device, 16 if self.rehearses else 224)
        once("slope", checks.check_slope, data, device)
        once("half precision", checks.check_half_precision, data, device)
        once("resume", checks.check_resume, data, device)
        size = {"backbone": self.args.backbone, "pretrained": False, "batch_size": 32}
        for name in self.args.algorithms:
            once(name, checks.check_algorithm, data, name, device)
            resnet = REHEARSED if self.rehearses else size
            once(f"{name} on a ResNet", checks.check_resnet, data, name, device, **resnet)

    def speed(self, compiled: bool = False) -> None:
        size = {"backbone": self.args.backbone, "pretrained": False}
        size = REHEARSED | {"backbone": "resnet18"} if self.rehearses else size
        name, peer = "compiled" if compiled else "eager", self.args.domainbed
        self.once(
            "speed.json", name, steps.step, self.images, peer, self.device, compile=compiled, **size
        )

    def compiled(self) -> None:
        if not self.args.compile:
            raise Skipped("compiling is off, as it always is for a GPU that has no bf16")
        self.speed(compiled=True)

    def sweep(self, folder: str, algorithms: list[str], **options: Any) -> None:
        """With the weights of `--weights` if it is given, and otherwise with the hub's."""
        if self.rehearses:
            data = self.images
            options |= REHEARSED | {"steps": 2, "eval_every": 2, "seeds": 1, "max_per_domain": 20}
            options |= {"targets": data.domains[-1:], "compile": False}
        else:
            data = self.pacs_data()
            options |= self.weights(options["backbone"])
        where: dict[str, Any] = {"device": str(self.device), "workers": self.args.workers}
        out = self.studies / folder
        study = dglib.sweep(data, algorithms, out=out, keep_weights=False, **where, **options)
        for run in study.records.values():
            if (
                run.algorithm in algorithms
                and run.status != "ok"
                and run.key.name not in self.failed
            ):
                self.failed.append(run.key.name)
                print(f"FAILED {run.key.name}: {run.error}", flush=True)
        print(f"Finished {', '.join(algorithms)} in {folder}", flush=True)

    def pacs_data(self) -> dglib.Domains:
        try:
            return dglib.load("pacs")
        except dglib.DglibError as error:
            raise Skipped(error) from None

    def weights(self, backbone: str) -> dict[str, Path]:
        if not self.args.weights:
            return {}
        if not (file := self.args.weights / f"{backbone}.safetensors").is_file():
            raise Skipped(f"there is no {file}")
        return {"weights": file}

    def resnet18(self) -> None:
        """The plan that decides the paper's first claim. `dglib claims --no-run` reads it."""
        plan = plans()["doml-resnet18"]
        labels = [row.label(each) for row in plan.rows.values() for each in row.grid or [None]]
        folder = str(plan.path(Path()))
        self.sweep(folder, labels, preset=plan.preset, seeds=plan.seeds, **plan.recipe)

    def short(self) -> None:
        """A whole table soon: nothing is compiled, and DOML has its authors' one inner step."""
        size = {"preset": "paper", "backbone": self.args.backbone, "steps": SHORT_STEPS}
        self.sweep("pacs-short", ["erm", "doml:inner_steps=1"], seeds=1, **size)

    def pacs(self) -> None:
        size = {"preset": "paper", "backbone": self.args.backbone, "compile": self.args.compile}
        for seeds, algorithm in product((1, 2, 3), ("erm", "doml")):
            self.sweep("pacs", [algorithm], seeds=seeds, **size)


PARTS = "checks", "speed", "resnet18", "short", "compiled", "pacs"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu for a rehearsal")
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--backbone", default="resnet50.tv_in1k")
    parser.add_argument("--weights", type=Path, help="a folder of BACKBONE.safetensors files")
    parser.add_argument("--domainbed", type=Path, help="a checkout of DomainBed to time as well")
    parser.add_argument("--workers", type=int, default=1, help="runs at a time in the studies")
    parser.add_argument("--out", type=Path, help="default: runs/gpu-check; none for a rehearsal")
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--algorithms", choices=ALGORITHMS, nargs="+", default=list(ALGORITHMS))
    parser.add_argument("--no-compile", dest="compile", action="store_false")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    try:
        device = pick_device(args.device)
    except dglib.DglibError as error:
        sys.exit(f"Error: {error}")
    rehearses = device.type == "cpu"
    if device.type == "cuda":
        args.compile &= torch.cuda.get_device_capability(device) >= (8, 0)  # fp16 is not compiled
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        args.out = args.out or (scratch if rehearses else Path("runs/gpu-check"))
        if not find_spec("platformdirs"):
            os.environ.setdefault("DGLIB_CACHE", "runs/cache")
        size = (32, 160) if rehearses else (227, 640)
        images = stack.enter_context(checks.coloured_images(*size))
        if rehearses:  # traces the step, and generates no kernels
            stack.enter_context(
                mock.patch("torch.compile", partial(torch.compile, backend="eager"))
            )
        check = Check(args, device, images, scratch if rehearses else args.out)

        def stop(*_: object) -> None:
            print("Time is up. The same command goes on from here.")
            sys.exit(_failures(check))

        signal.signal(signal.SIGTERM, stop)  # a run in progress writes its checkpoint first
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGTERM))
        signal.alarm(max(1, round(60 * args.minutes)))
        for part in args.part or PARTS:
            is_generated = rehearses or part in ("checks", "speed", "compiled")
            with mock.patch.dict(
                "os.environ", {"DGLIB_CACHE": str(scratch)} if is_generated else {}
            ):
                check.attempt(part, getattr(check, part))
        signal.alarm(0)
    sys.exit(_failures(check))


def _failures(check: Check) -> str | None:
    return f"Failed: {', '.join(check.failed)}" if check.failed else None


if __name__ == "__main__":
    main()
