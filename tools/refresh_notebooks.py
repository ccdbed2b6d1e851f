"""Run notebooks in place, and store what GitHub can show: text, and figures as pictures."""

import base64
import io
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import kaleido
import nbformat
import plotly.io
from nbclient import NotebookClient
from PIL import Image

from dglib.viz.explorer import PLOTLY, STYLE
from dglib.viz.style import WIDTH

WIDGET = "application/vnd.jupyter.widget-view+json"
MOST_BYTES = 500_000


def picture(figure: dict) -> str:
    drawn = plotly.io.to_image({key: figure[key] for key in ("data", "layout")}, width=WIDTH)
    Image.open(io.BytesIO(drawn)).convert("RGBA").quantize(255).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def is_kept(output: dict) -> bool:
    data = output.get("data", {})
    is_for_widget = WIDGET in data or data.get("text/html") == STYLE
    was_progress = output.get("output_type") == "display_data" and not data
    return not is_for_widget and not was_progress and output.get("name") != "stderr"


def execute(notebook: nbformat.NotebookNode, folder: str) -> None:
    """With no data in reach, so that no picture from a data set can be stored."""
    environment = os.environ | {"DGLIB_DATA": folder, "DGLIB_CACHE": folder, "DGLIB_DEVICE": "cpu"}
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    NotebookClient(notebook, **options).execute(cwd=folder, env=environment)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if is_kept(output)]


def as_text(notebook: nbformat.NotebookNode) -> str:
    scratch = re.escape(tempfile.gettempdir()) + r"/\w+/"  # differs from run to run
    return re.sub(scratch, "", nbformat.writes(notebook)) + "\n"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook, folder)
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if PLOTLY in output.get("data", {}):
            output.data["image/png"] = picture(output.data.pop(PLOTLY))
            output.metadata.pop("dglib", None)  # names a widget of this run
    text = as_text(notebook)
    if len(text.encode()) > MOST_BYTES:
        sys.exit(f"{path} would take {len(text.encode()):,} bytes, over {MOST_BYTES:,}.")
    path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The kopts argument")  # plotly always passes it
    plotly.io.to_image({"data": []})  # says if Chrome is missing, where the server would hang
    kaleido.start_sync_server(silence_warnings=True)
    for name in sys.argv[1:]:
        refresh(Path(name))
