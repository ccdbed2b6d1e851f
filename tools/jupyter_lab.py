"""Serve a copy of the course with JupyterLab, and work one of its notebooks through a browser."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Locator, Page

SETTINGS = {"apputils-extension/notification": {"fetchNews": "false"}}
PANEL = "window.jupyterapp?.shell.currentWidget"
KERNEL = f"{PANEL}?.sessionContext?.session?.kernel"
ASK = f"""async code => {{
    const request = {KERNEL}.requestExecute({{code, silent: true, stop_on_error: false}});
    let printed = "";
    request.onIOPub = ({{content}}) => {{
        if (content.name === "stdout") printed += content.text;
    }};
    const {{content}} = await request.done;
    if (content.status !== "ok") throw Error(`The kernel says ${{content.evalue}}`);
    return printed;
}}"""


@contextmanager
def serve(folder: Path) -> Iterator[str]:
    """Serves `folder/course`, and gives the address of a notebook, with {} for its name."""
    for name, values in SETTINGS.items():
        file = folder / f"settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values))
    places = {"JUPYTER_RUNTIME_DIR": "runtime", "JUPYTERLAB_SETTINGS_DIR": "settings"}
    places |= {"JUPYTERLAB_WORKSPACES_DIR": "workspaces", "JUPYTER_DATA_DIR": "data"}
    environment = os.environ | {key: str(folder / name) for key, name in places.items()}
    environment["JUPYTER_TOKEN"] = token = secrets.token_hex()
    options = "--no-browser --allow-root --ip=127.0.0.1"
    options += " --LabApp.expose_app_in_browser=True --LabApp.extension_manager=readonly"
    options += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    command = [sys.executable, "-m", "jupyterlab", *options.split()]
    log = folder / "server.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=folder / "course", env=environment, stderr=errors) as server,
    ):
        try:
            while not list(folder.glob("runtime/jpserver-*-open.html")):  # written after the JSON
                if server.poll() is not None:
                    sys.exit(f"JupyterLab did not start:\n{log.read_text()}")
                time.sleep(0.2)
            url = json.loads(next(folder.glob("runtime/jpserver-*.json")).read_text())["url"]
            yield f"{url}lab/tree/{{}}?reset&token={token}"
        finally:
            server.terminate()


class Notebook:
    def __init__(self, page: Page, address: str, name: str) -> None:
        self.page, self.address, self.name = page, address, name

    def _await(self, script: str, argument: Any = None, seconds: int = 120) -> Any:
        """As `page.evaluate`, which would wait for a promise without limit."""
        limited = f"""argument => Promise.race([({script})(argument), new Promise((_, fail) =>
            setTimeout(() => fail(Error("No answer in {seconds} s")), {1000 * seconds}))])"""
        return self.page.evaluate(limited, argument)

    def _wait_for_kernel(self) -> None:
        self.page.wait_for_function(f"{KERNEL}?.status === 'idle'", polling=200)

    def open(self) -> None:
        self.page.goto(self.address.format(self.name))
        self._wait_for_kernel()

    def run_all(self) -> None:
        self._await("() => jupyterapp.commands.execute('notebook:run-all-cells')", seconds=1200)

    def run_cell(self, index: int) -> None:
        script = f"""index => {{
            const {{content}} = {PANEL};
            content.deselectAll();
            content.activeCellIndex = index;
            return jupyterapp.commands.execute("notebook:run-cell");
        }}"""
        self._await(script, index, seconds=1200)

    def save(self) -> None:
        self._await(f"() => {PANEL}.context.save()")

    def reload(self) -> None:
        self.page.reload()
        self._wait_for_kernel()

    def shut_down(self) -> None:
        self._await("""async () => {
            await window.jupyterapp?.serviceManager.sessions.shutdownAll();
        }""")

    def reopen(self) -> None:
        """Shut the kernel down, and read the notebook from its file into a new page."""
        self.shut_down()
        self.page.goto("about:blank")
        self.open()

    def ask(self, code: str) -> Any:
        """Run code that prints JSON, leaving no trace in the notebook or its history."""
        return json.loads(self._await(ASK, code))

    def cells(self) -> list[dict[str, Any]]:
        return json.loads(self.page.evaluate(f"{PANEL}.model.toString()"))["cells"]

    def scroll_to(self, index: int) -> Locator:
        """JupyterLab may leave a cell undrawn until it is in view."""
        self._await(f"index => {PANEL}.content.scrollToItem(index, 'end')", index)
        return self.page.locator(f'.jp-Cell[data-windowed-list-index="{index}"]')

    def photograph(self, file: Path) -> None:
        size = self.page.viewport_size
        assert size
        whole = self.page.locator(".jp-Notebook .jp-WindowedPanel-viewport")
        for _ in range(2):  # a cell's height is only an estimate until it has been in view
            height = whole.evaluate("e => e.scrollHeight")
            self.page.set_viewport_size({"width": size["width"], "height": height + 300})
            self.page.wait_for_timeout(500)
            self.page.locator(".jp-WindowedPanel-outer").evaluate("e => e.scrollTo(0, 0)")
            self.page.wait_for_timeout(2000)
        self.page.locator(".jp-Notebook").screenshot(path=file)
        self.page.set_viewport_size(size)

    def photograph_dark_and_narrow(self, file: Path) -> None:
        size = self.page.viewport_size
        assert size
        self._use_theme("Dark")
        self.page.set_viewport_size({"width": 720, "height": size["height"]})
        self.photograph(file)
        self.page.set_viewport_size(size)
        self._use_theme("Light")

    def _use_theme(self, name: str) -> None:
        script = """theme => jupyterapp.commands.execute("apputils:change-theme", {theme})"""
        self._await(script, f"JupyterLab {name}")
        self.page.wait_for_selector(
            f"body[data-jp-theme-name='JupyterLab {name}']", state="attached"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self._await("() => jupyterapp.shell.collapseLeft()")
