"""Following a run: a bar or a log's lines on stderr, and curves in TensorBoard."""

import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from dglib.errors import DglibError

FIRST_LINE, LONGEST_SILENCE = 10, 300  # seconds; between the two, lines get rarer as time passes
Callback = Callable[[str, Mapping[str, Any]], object]  # a run's name, and a new row of its history


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _NotebookLine:
    """A file for tqdm that shows its last line. A saved widget would reopen as an error."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._output = display({}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        if text != "\r":
            self._output.update({"text/plain": text.strip()} if text.strip() else {}, raw=True)

    def flush(self) -> None:
        pass


class Progress:
    """`bar=False` gives lines even on a terminal, for work that runs beneath another's bar.

    `stages` names any first parts that have a pace of their own, by the count at which each ends.
    Their pace says nothing of the rest, so the time left is then the stage's.
    """

    def __init__(
        self,
        label: str,
        unit: str,
        total: int,
        done: int = 0,
        *,
        shown: bool = True,
        bar: bool = True,
        delay: float = 0,
        stages: Mapping[int, str] | None = None,
    ) -> None:
        self.label, self.unit, self.total, self.done, self.remark = label, unit, total, done, ""
        self._stages = stages or {}
        self._started, self._next_line = time.monotonic(), FIRST_LINE
        drawn = shown and bar and (sys.stderr.isatty() or _in_notebook())
        self._lines = shown and not drawn and not _in_notebook()  # which would show them in red
        how: dict[str, Any] = {"unit": unit, "smoothing": 0.02, "leave": False, "delay": delay}
        if drawn and _in_notebook():
            how |= {"file": _NotebookLine(), "ncols": 100, "mininterval": 0.3}
        self._make_bar = partial(tqdm, **how) if drawn else None
        self._bar: tqdm | None = None
        self._begin_stage()

    def _begin_stage(self) -> None:
        self._end = min([self.total, *(end for end in self._stages if end > self.done)])
        self._stage = self._stages[self._end] if self._end < self.total else ""
        self._done_before, self._stage_started = self.done, time.monotonic()
        if self._bar is not None:
            self._bar.close()
        if self._make_bar:
            title = f"{self.label}, {self._stage}" if self._stage else self.label
            self._bar = self._make_bar(
                desc=title, total=self._end, initial=self.done, postfix=self.remark
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def describe(self, remark: str) -> None:
        self.remark = remark
        if self._bar is not None:
            self._bar.set_postfix_str(remark)

    def advance(self, count: int = 1) -> None:
        self.done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._lines and (seconds := time.monotonic() - self._started) >= self._next_line:
            self._next_line += min(max(FIRST_LINE, int(seconds / 4)), LONGEST_SILENCE)
            self._next_line = max(self._next_line, int(seconds) + FIRST_LINE)
            self._write_line(self._started + seconds - self._stage_started)
        if self._end <= self.done < self.total:
            self._begin_stage()

    def _write_line(self, stage_seconds: float) -> None:
        pace = stage_seconds / (self.done - self._done_before)
        left = f"{tqdm.format_interval(pace * (self._end - self.done))} left"
        parts = [f"{self.unit} {self.done:,} of {self.total:,}", self.remark]
        parts.append(f"{left} of {self._stage}" if self._stage else left)
        erase_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        line = f"{erase_bar}{self.label}: {', '.join(filter(None, parts))}\n"
        print(line, end="", file=sys.stderr, flush=True)  # one write, since workers share stderr


class TensorBoard:
    """A `callback` that writes each run's curves into a folder of its own, below `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not find_spec("tensorboard"):
            raise DglibError(
                "TensorBoard is not installed. In the checkout: pip install '.[tensorboard]'"
            )
        self.folder = Path(folder).expanduser().absolute()

    def __call__(self, run: str, row: Mapping[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(self.folder / re.sub(r"[^\w=+%.-]+", "_", run)) as writer:
            for name, value in row.items():
                if name != "step" and value is not None:
                    writer.add_scalar(name, value, row["step"])
