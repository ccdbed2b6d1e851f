"""Read a DomainBed output folder as records.

DomainBed splits every domain into "in" and "out". It validates on the mean of the sources'
"out" accuracies, and tests on the target's "in".
"""

import math
from collections import defaultdict
from itertools import count, takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from dglib.errors import DglibError
from dglib.study.records import Key, Record, whole_lines
from dglib.tasks import ACCURACY

DOMAINS = {  # its logs number the domains; other data sets' are shown as env0, env1, ...
    "PACS": ["art_painting", "cartoon", "photo", "sketch"],
    "DomainNet": ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"],
    "RotatedMNIST": ["0", "15", "30", "45", "60", "75"],
    "VLCS": ["Caltech101", "LabelMe", "SUN09", "VOC2007"],
    "OfficeHome": ["Art", "Clipart", "Product", "Real World"],
    "TerraIncognita": ["L100", "L38", "L43", "L46"],
}


def read(folder: Path) -> list[tuple[dict[str, Any], dict[Key, Record]]]:
    """For each data set in the folder, a description like sweep.json, and the records."""
    runs: dict[str, dict[Key, Record]] = defaultdict(dict)
    domains = {}
    for path in sorted(folder.glob("*/results.jsonl")):
        try:
            if lines := list(whole_lines(path)):
                dataset = lines[0]["args"]["dataset"]
                domains[dataset] = _domains(dataset, lines[0])
                record = _record(lines, domains[dataset], (path.parent / "done").exists())
                if runs[dataset].setdefault(record.key, record) is not record:
                    raise DglibError(
                        f"{path.parent} repeats another run's algorithm, test domains and seeds. "
                        "Keep sweeps with different settings in different folders."
                    )
        except (KeyError, TypeError, IndexError) as error:
            raise DglibError(f"{path} is not a log of DomainBed's: it lacks {error}.") from None
    return [(_about(name, domains[name], runs[name]), runs[name]) for name in sorted(runs)]


def _domains(dataset: str, line: dict[str, Any]) -> list[str]:
    numbered = list(takewhile(lambda env: f"{env}_in_acc" in line, map("env{}".format, count())))
    return DOMAINS[dataset] if len(DOMAINS.get(dataset, [])) == len(numbered) else numbered


def _record(lines: list[dict[str, Any]], domains: list[str], done: bool) -> Record:
    args = lines[0]["args"]
    # A restarted run logs its steps again: the later lines are the ones that went on.
    lines = [line for _, line in sorted({line["step"]: line for line in lines}.items())]
    held_out, last = sorted(args["test_envs"]), lines[-1]
    sources = [env for env in range(len(domains)) if env not in held_out]
    nan = any(isinstance(v, float) and math.isnan(v) for line in lines for v in line.values())
    return Record(
        args["algorithm"],
        [domains[env] for env in held_out],
        args["trial_seed"],
        args["hparams_seed"],
        status="diverged" if nan else "ok" if done else "unfinished",
        error="a loss is NaN" if nan else "",
        drawn=last.get("hparams", {}),
        steps=[line["step"] for line in lines],
        val=[fmean(line[f"env{env}_out_acc"] for env in sources) for line in lines],
        test={domains[env]: [line[f"env{env}_in_acc"] for line in lines] for env in held_out},
        oracle={domains[e]: [last[f"env{e}_out_acc"], last[f"env{e}_in_acc"]] for e in held_out},
        seconds=last["step_time"] * (last["step"] + 1) if "step_time" in last else None,
    )


def _about(dataset: str, domains: list[str], runs: dict[Key, Record]) -> dict[str, Any]:
    """The folder does not say what was planned, so a full grid over what it has is assumed."""
    algorithms = sorted({key.algorithm for key in runs}, key=lambda name: (name != "ERM", name))
    grid = {
        "algorithms": algorithms,
        "targets": [[name] for name in domains],
        "trials": 1 + max(key.trial for key in runs),
        "seeds": sorted({key.seed for key in runs}),
        "leave_one_out": any(len(key.held_out) > 1 for key in runs),
    }
    return {
        "source": "DomainBed",
        "dataset": dataset,
        "metric": ACCURACY.stored(),
        "domains": domains,
        "grids": [grid],
        "algorithms": {name: {} for name in algorithms},
    }
