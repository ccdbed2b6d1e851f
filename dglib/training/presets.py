"""The presets. Their values may improve, because a folder keeps those that it began with."""

from collections.abc import Mapping
from typing import Any

from dglib.algorithms import ALGORITHMS, Algorithm
from dglib.data.domains import Domains
from dglib.data.inputs import PREPROCESSORS
from dglib.errors import unknown
from dglib.storage.upgrades import stored_preset_values

# By preset, then for "all" or for one kind of input. Under a method's name are values for it alone.
Table = dict[str, dict[str, dict[str, Any]]]

PRESETS: Table = {
    "smoke": {
        "all": {"steps": 6, "eval_every": 3, "batch_size": 4, "max_per_domain": 40},
        "images": {"backbone": "convnet", "image_size": 32},
    },
    "laptop": {
        "all": {"steps": 400},
        "images": {
            "steps": 200,
            "backbone": "resnet50.a1_in1k",
            "freeze": True,
            "frozen_layers": "middle",
        },
    },
    "desktop": {
        "all": {
            "steps": 2000,
            "lr": 3e-3,
            "lr_schedule": "one-cycle",
            "label_smoothing": 0.1,
            "doml": {"inner_steps": 1},
        },
        "images": {
            "backbone": "resnet50.tv_in1k",
            "image_size": 176,
            "steps": 900,
            "eval_every": 900,
            "batch_size": 8,
            "lr": 5e-5,
            "head_lr_factor": 10,
        },
    },
    "paper": {
        "all": {"steps": 5000, "eval_every": 250},
        "images": {"backbone": "resnet50.tv_in1k"},
    },
}


def find_preset(name: object) -> str:
    if (preset := str(name).lower()) not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return preset


def preset_values(preset: str, data: Domains) -> dict[str, Any]:
    """The values for all data give way to those of its kind, and those to the data set's own."""
    kind, table = data.examples.kind, PRESETS[preset]
    values = (
        {"leak_guards": True}
        | table["all"]
        | table.get(kind, {})
        | PREPROCESSORS[kind].preset_values
    )
    return values | data.preset_values.get("all", {}) | data.preset_values.get(preset, {})


def values_for(method: type[Algorithm], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a preset's general values, with those that it has for this method."""
    found = {key: value for key, value in values.items() if key not in ALGORITHMS}
    for name, built_in in ALGORITHMS.items():
        if name in values and issubclass(method, built_in):
            found |= values[name]
    return found


def values_in_folder(
    stored: Mapping[str, Any] | None, preset: str, data: Domains
) -> dict[str, Any]:
    """The preset's values for a folder, whose description is `stored` if it has been begun."""
    if stored is None or stored["preset"] != preset:
        return preset_values(preset, data)
    named_data_set = data.name if data.preset_values else None
    return stored_preset_values(stored, data.examples.kind, named_data_set)
