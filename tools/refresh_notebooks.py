"""Run notebooks in place, and store what a reader on GitHub needs: static figures, no widgets."""

import base64
import sys
import tempfile
from pathlib import Path

import nbformat
import plotly.io
from nbclient import NotebookClient

PLOTLY, WIDGET = "application/vnd.plotly.v1+json", "application/vnd.jupyter.widget-view+json"
MOST_BYTES = 500_000


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
        client.execute(cwd=folder)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        shown = (o for o in cell.outputs if o.get("name") != "stderr")
        cell.outputs = [o for o in shown if WIDGET not in o.get("data", {})]
        for data in (o.data for o in cell.outputs if PLOTLY in o.get("data", {})):
            figure = {key: data[PLOTLY][key] for key in ("data", "layout")}
            data["image/png"] = base64.b64encode(plotly.io.to_image(figure, width=820)).decode()
    text = nbformat.writes(notebook) + "\n"
    if len(text.encode()) > MOST_BYTES:
        sys.exit(f"{path} would take {len(text.encode()):,} bytes, over {MOST_BYTES:,}.")
    path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name))
