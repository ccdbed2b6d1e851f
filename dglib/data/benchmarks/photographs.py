"""VLCS, Office-Home and Terra Incognita, from the folders that DomainBed's download leaves."""

from pathlib import Path

from dglib.data.benchmarks.entry import Benchmark, Files, need_root
from dglib.data.domains import Domains
from dglib.data.images.folders import read_folder


def _benchmark(name: str, domains: list[str], *folders: str) -> Benchmark:
    files = Files(name, [], "", other_folders=folders)

    def read(folder: Path) -> Domains:
        return read_folder(need_root(folder, domains, files), name, domains)

    return Benchmark(name, read, files)


VLCS = _benchmark("vlcs", ["Caltech101", "LabelMe", "SUN09", "VOC2007"])
OFFICE_HOME = _benchmark(
    "office-home",
    ["Art", "Clipart", "Product", "Real World"],
    *("office_home", "officehome", "officehomedataset_10072016"),
)
TERRA_INCOGNITA = _benchmark(
    "terra-incognita",
    ["location_100", "location_38", "location_43", "location_46"],
    *("terra_incognita", "terraincognita"),
)
