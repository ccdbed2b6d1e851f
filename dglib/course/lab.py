"""A notebook's experiments: read from the shipped records, or run here."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from dglib.course import shipped
from dglib.course.files import RESULTS
from dglib.errors import DglibError, unknown
from dglib.hparams import Settings, hparam
from dglib.reproduction import ledger, views
from dglib.reproduction.claims import CLAIMS
from dglib.reproduction.experiments import experiments
from dglib.study import records
from dglib.study.request import Entry
from dglib.study.sweep import Study


class _Parameters(Settings):
    live: bool = hparam(False)  # papermill passes `false` as text, which is truthy
    workers: int = hparam(1, least=1)


class Lab:
    """It is live if asked to be, and always at the presets that fine-tune.

    `workers` and `ray` are those of `dglib.sweep`. `live_only` names those of `preset` and `seed`
    that the notebook has no other use for. Each is refused if it is set and nothing will run.
    """

    def __init__(
        self,
        notebook: str,
        preset: str,
        live: object,
        seed: int,
        out_dir: str,
        workers: object = 1,
        ray: str | None = None,
        live_only: Collection[str] = (),
    ) -> None:
        parsed = _Parameters.parse({"live": live, "workers": workers})
        self.live = parsed.live or preset in ("desktop", "paper")
        self.workers, self.ray = parsed.workers, str(ray) if ray else None
        if self.ray and self.workers > 1:
            raise DglibError("Set workers or ray, not both. A cluster runs as many as it can hold.")
        is_set = {"workers": self.workers > 1, "ray": bool(self.ray)}
        is_set |= {"preset": preset != "laptop", "seed": seed != 0}
        unused = [name for name in ("workers", "ray", *live_only) if is_set[name]]
        if unused and not self.live:
            raise DglibError(
                f"{unused[0]} is set, but this would only read recorded runs. To train, set "
                "live=True, or the preset desktop or paper."
            )
        self.notebook, self.seed = notebook, seed
        self.preset = preset if self.live else "laptop"
        self.out = Path(str(out_dir)).expanduser() if self.live else RESULTS
        self.recorded: set[str] = set()  # the folders whose records have been read

    def mark(self, figure: go.Figure) -> go.Figure:
        """Say in a figure of this lab's results, wherever it is copied to, if they are recorded."""
        return figure if self.live else shipped.mark(figure)

    def _announce_recorded(self, source: str, part: str = "") -> None:
        """Say so here, and on the page that the notebook saves."""
        self.recorded.add(source)
        print(f"RECORDED, not run now: {part}{source}.")

    def _say_how_to_run(self, dataset: str) -> None:
        download = "mnist" if dataset.endswith("-mnist") else dataset
        print(
            f"To run it here: dglib download {download} && "
            f"papermill {self.notebook}.ipynb out.ipynb -p live true"
        )

    def study(
        self, name: str, algorithms: Any = "all", target: Any = "all", optional: bool = False
    ) -> Study | None:
        """An experiment, narrowed to some of its algorithms. None if it has never been run.

        Either kind is narrowed to `target`. A live one takes any algorithms, and resumes if it
        was cut short. An `optional` one is passed over if its data is absent.
        """
        if name not in experiments(self.preset):
            raise DglibError(
                f"The {self.preset} preset has no experiment {name}. Choose laptop or paper."
            )
        experiment, folder = experiments(self.preset)[name], self.out / self.preset / name
        if algorithms != "all":
            specs = algorithms.split(",") if isinstance(algorithms, str) else algorithms
            experiment = replace(experiment, algorithms=[Entry.parse(s).label for s in specs])
        if self.live:
            try:
                data = experiment.load()
            except DglibError as error:
                if not optional:
                    raise
                print(f"NOT RUN: {error}")
                return None
            how: dict[str, Any] = {"workers": self.workers, "ray": self.ray}
            how |= {} if target == "all" else {"targets": [target]}
            experiment.run(data, folder, self.preset, first_seed=self.seed, **how)
            print(f"LIVE: {name} was run here, into {folder}.")
            return _with_target(Study.open(folder), target)
        if not (folder / records.SWEEP).exists():
            if algorithms != "all":
                raise DglibError(
                    f"There are no records of {name} to choose algorithms from. "
                    "To train them, set live=True."
                )
            print(f"NOT RUN: there are no records of {name}.")
            self._say_how_to_run(experiment.dataset)
            return None
        study = _with_target(shipped.RecordedStudy.open(folder), target)
        if algorithms != "all":
            study = _with_algorithms(study, experiment.algorithms)
        self._announce_recorded(f"results/laptop/{name}", f"{len(study.records):,} runs of ")
        self._say_how_to_run(experiment.dataset)
        return study

    def past_study(self, name: str) -> Study:
        """Shipped runs that no experiment repeats, so that even a live lab only reads them."""
        study = shipped.RecordedStudy.open(RESULTS / "laptop" / name)
        self._announce_recorded(f"results/laptop/{name}", f"{len(study.records):,} runs of ")
        return study

    def view(self, name: str) -> dict[str, Any]:
        """One of `dglib.reproduction.views`, all of which are of PACS."""
        folder = self.out / self.preset / name
        if self.live:
            views.record(name, experiments(self.preset)["pacs"].load(), folder, self.preset)
        else:
            self._announce_recorded(f"results/laptop/{name}")
        return views.recorded(folder)

    def findings(self) -> dict[int, ledger.Finding]:
        """A verdict on each claim."""
        if self.live:
            strict = [str(n) for n in CLAIMS] if self.preset == "paper" else None
            ledger.reproduce(self.out, self.preset, strict, workers=self.workers, ray=self.ray)
        else:
            self._announce_recorded("results", "the verdicts are from ")
            self._say_how_to_run("pacs")
        return ledger.findings(self.out, preset=self.preset)


def _with_target(study: Study, target: object) -> Study:
    if target == "all":
        return study
    known = [name for group in study.targets for name in group]
    name = next((name for name in known if name.casefold() == str(target).casefold()), None)
    if name is None:
        raise unknown("target", target, ["all", *known])
    grids = [
        grid | {"targets": groups}
        for grid in study.about["grids"]
        if (groups := [group for group in grid["targets"] if name in group])
    ]
    kept = {key: run for key, run in study.records.items() if name in key.held_out}
    return type(study)(study.about | {"grids": grids}, kept, study.folder)


def _with_algorithms(study: Study, labels: list[str]) -> Study:
    known = study.about["algorithms"]
    if strange := [label for label in labels if label not in known]:
        raise DglibError(f"{unknown('recorded algorithm', strange[0], known)} Or set live=True.")
    return study.with_rows(labels)
