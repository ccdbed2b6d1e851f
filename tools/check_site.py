"""Open the built site as a phone would with no network, in both themes, and work its controls."""

import argparse
import re
import sys
from pathlib import Path

from drive_widgets import launch_chromium
from playwright.sync_api import Page, sync_playwright

SITE = Path(__file__).parents[1] / "runs/site/html"
WIDTH, MOST_BYTES, SMALLEST_TEXT = 390, 3_000_000, 11
TALLEST_FIGURE = 2000  # px
DRAWN = """() => [...document.querySelectorAll(".dglib-figure")].every(
    figure => !figure.clientWidth || figure.querySelector(".js-plotly-plot .main-svg"))"""
PROSE = """() => {
    const copy = document.querySelector("article").cloneNode(true);
    copy.querySelectorAll("pre, code, script, style").forEach(each => each.remove());
    return copy.textContent;
}"""
DRAWINGS = """() => [...document.querySelectorAll("article img[src$='.svg']")].map(
    picture => [picture.src.split("/").pop(), picture.width / picture.naturalWidth])"""
TALLEST = """() => Math.max(
    0, ...[...document.querySelectorAll(".js-plotly-plot")].map(plot => plot.clientHeight))"""
DATA = "plot => JSON.stringify(plot.data)"
# An animation ends on its resting frame, so a check that begins after the click can miss all of it.
WATCH = """plot => {
    const resting = JSON.stringify(plot.data);
    plot.on("plotly_animatingframe", () => plot.moved ||= JSON.stringify(plot.data) !== resting);
}"""


def small_print(page: Page) -> list[str]:
    """The drawings that the page shrinks until they cannot be read."""
    faults = []
    for name, scale in page.evaluate(DRAWINGS):
        drawing = (SITE / "_images" / name).read_text("utf-8")
        sizes = re.findall(r"font(?:-size)?:[^;}]*?([\d.]+)px", drawing)
        if sizes and (size := scale * min(map(float, sizes))) < SMALLEST_TEXT:
            faults.append(f"{name} has text of {size:.1f} px")
    return faults


def open_page(page: Page, file: Path) -> list[str]:
    """Returns what is wrong with it."""
    faults, loaded = [], []
    listeners = {
        "request": lambda request: loaded.append(request.url),
        "pageerror": lambda error: faults.append(f"its script fails: {error}"),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    page.goto(file.as_uri())
    page.wait_for_function(DRAWN, timeout=120_000)
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    faults += [f"it asks for {url}" for url in loaded if url.startswith("http")]
    if (width := page.evaluate("document.documentElement.scrollWidth")) > WIDTH:
        faults.append(f"it scrolls sideways, to {width} px")
    prose = page.evaluate(PROSE)
    if tex := re.search(r"\\[a-zA-Z(\[]+|\$[^$\n]*[_^][^$\n]*\$", prose):
        faults.append(f"it shows raw TeX: {tex[0]}")
    if re.search(r"\| [-–—]+ \|", prose):
        faults.append("it shows a table as raw Markdown")
    if (height := page.evaluate(TALLEST)) > TALLEST_FIGURE:
        faults.append(f"a figure is {height} px high")
    if any("&" in formula for formula in page.locator("math").all_text_contents()):
        faults.append("a formula shows its alignment marks")
    faults += small_print(page)
    pictures = {url.rpartition("/")[2] for url in loaded if "/_images/" in url}
    size = sum(each.stat().st_size for each in [file, *(SITE / "_images" / p for p in pictures)])
    return faults + ([f"it loads {size:,} bytes of its own"] if size > MOST_BYTES else [])


def work_controls(page: Page) -> None:
    """Raises if one does nothing."""
    open_page(page, SITE / "notebooks/00_tour.html")
    figure = page.locator(".dglib-figure:has(input[type=range])").first
    plot = figure.locator(".js-plotly-plot")
    before = plot.evaluate(DATA)
    figure.locator("input").press("ArrowLeft")
    if plot.evaluate(DATA) == before:
        sys.exit("The tour's slider changes no data.")

    open_page(page, SITE / "notebooks/05_doml.html")
    plot = page.locator(".js-plotly-plot:has(.updatemenu-button)").first
    plot.evaluate(WATCH)
    plot.locator(".updatemenu-button").click()
    page.wait_for_function("plot => plot.moved", arg=plot.element_handle(), timeout=60_000)

    page.goto(f"{(SITE / 'search.html').as_uri()}?q=Y-discrepancy")
    if "02_discrepancy" not in str(page.locator("ul.search a").first.get_attribute("href")):
        sys.exit("A search for Y-discrepancy does not find its notebook first.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, help="a folder for a picture of each page")
    pictures, faults = parser.parse_args().pictures, []
    files = [SITE / "index.html", *sorted(SITE.glob("[dn]*/*.html"))]
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        for theme in "light", "dark":
            size = {"width": WIDTH, "height": 800}
            page = browser.new_page(viewport=size, color_scheme=theme, offline=True)
            for file in files:
                faults += [f"{file.name}, {theme}: {fault}" for fault in open_page(page, file)]
                if page.evaluate("document.documentElement.dataset.theme") != theme:
                    faults.append(f"{file.name} is not in the {theme} theme")
                if pictures:
                    page.screenshot(path=pictures / f"{file.stem}-{theme}.png", full_page=True)
            work_controls(page)
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(files)} pages pass, in both themes.")


if __name__ == "__main__":
    main()
