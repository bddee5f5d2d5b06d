"""Writes a run's tables, figures and report.html from its stored statistics. No model is needed."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from repro.data.languages import iso_language
from repro.files import remove_unfinished
from repro.progress import clock, log, published_as
from repro.recipe import describe_value, flatten
from repro.records import Record, read_record, validated
from repro.report.formats import markdown_text, render
from repro.report.latex import FIRST_LINE, claims_to_input, table_to_input
from repro.report.layout import MARKS, detail_sections, in_table_order, row_label, summary_sections
from repro.report.wording import comparison_table, paper_data
from repro.settings import without_paths
from repro.store.folder import JobFolder, RunFolder
from repro.store.pages import RUN_FIGURES, RUN_PAGES, remove_page, was_written, write_page
from repro.store.records import (
    FORMAT,
    Conditions,
    Figures,
    ImageId,
    Sample,
    SampleCaption,
    WrittenCaption,
    jpeg_image,
    jpeg_text,
)
from repro.store.results import Results
from repro.verdict.table import Table

SAMPLES = 4  # images of each test set
FIGURES = ("scores", "claims", "curves", "captions", "attention")  # all that `write_figures` may draw
KINDS = ("svg", "pdf")


class Departure(Record):
    """An entry of original_configs/departures/."""

    number: str
    topic: str
    paper: str  # what it says
    code: str = ""  # what the authors' code does
    ours: str
    setting: str = ""


def departures(paper: str) -> list[Departure]:
    entries = paper_data("departures", paper).get("departure", [])
    return validated(list[Departure], entries, f"the departures of {paper}")


@cache
def _template(name: str) -> jinja2.Template:
    """Load a template of this package. One for HTML escapes every value."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("repro.report", "."),
        autoescape=".html" in name,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "iso": iso_language,
        "setting": describe_value,
        "text": markdown_text,
        "clock": clock,
    }
    return templates.get_template(name)


def fill_template(name: str, results: Results, table: Table, **values: Any) -> str:
    return _template(name).render(
        results=results,
        record=results.record,
        table=table,
        settings=flatten(without_paths(results.recipe.settings())),
        departures=departures(results.recipe.paper),
        **values,
    )


def caption_samples(finished: Iterable[JobFolder]) -> list[Sample]:
    """Pick some images of each distinct test set, with the captions of every job that was tested on it."""
    test_sets: dict[frozenset[ImageId], dict[ImageId, list[SampleCaption]]] = {}
    for folder in finished:
        summary = folder.summary()
        assert summary
        for language in summary.test:
            written = read_record(list[WrittenCaption], folder.captions_file(language))
            images = test_sets.setdefault(frozenset(entry.image_id for entry in written), {})
            for entry in written:
                caption = SampleCaption(row=folder.name, language=language, text=entry.caption)
                images.setdefault(entry.image_id, []).append(caption)
    samples = []
    for images in test_sets.values():
        ids = sorted(images, key=str)
        for index in np.random.default_rng(0).permutation(len(ids))[:SAMPLES]:
            samples.append(Sample(image_id=ids[index], thumbnail=None, captions=images[ids[index]]))
    return samples


def _hardware(attempt: Conditions) -> str:
    machine = attempt.hardware
    gpu = machine.gpu or "no GPU"
    text = f"{machine.processor}, {machine.cores} cores, {machine.memory_gb} GB, {gpu}, {machine.system}"
    if attempt.blas:
        text += f"; {attempt.blas}"
    if attempt.threads:
        text += f", {attempt.threads} thread(s) for each job"
    return text


def _versions(attempt: Conditions) -> str:
    return ", ".join(f"{name} {version}" for name, version in attempt.versions.items())


def _html(results: Results, table: Table, svgs: Mapping[str, str]) -> str:
    from repro.report.pictures import overlay, sample_captions

    stored = results.run.figures()
    finished = results.finished
    counts = Counter(folder.seed for folder in finished)
    seeds = results.record.seeds
    seed = seeds[0] if stored else max(seeds, key=lambda each: counts[each])  # the first with the most rows
    figures = stored or Figures(
        format=FORMAT, samples=caption_samples(each for each in finished if each.seed == seed), attention=[]
    )
    return fill_template(
        "report.html.jinja",
        results,
        table,
        summary=summary_sections(table),
        details=detail_sections(table),
        plots={name: svg[svg.index("<svg") :] for name, svg in svgs.items()},
        figures=figures,
        sample_seed=seed,
        has_pictures=stored is not None,
        machines=dict.fromkeys((_hardware(attempt), _versions(attempt)) for attempt in results.attempts),
        marks={mark: verdict for verdict, mark in MARKS.items()},
        row_label=row_label,
        in_table_order=in_table_order,
        sample_captions=sample_captions,
        overlaid=lambda thumbnail, weights: jpeg_text(overlay(jpeg_image(thumbnail), weights)),
    )


def svg_plots(results: Results, table: Table) -> dict[str, str]:
    from repro.report.drawing import figure_bytes, our_style  # matplotlib is slow to import
    from repro.report.plots import plots

    with our_style():
        return {name: figure_bytes(figure, "svg").decode() for name, figure in plots(results, table).items()}


def _is_the_users(page: Path) -> bool:
    """Whether it is a claims.tex that repro did not write. That name is a likely one for the user's own."""
    if page.name != "claims.tex" or not page.exists():
        return False
    return not (was_written(page) or page.read_bytes().startswith(FIRST_LINE.encode()))


def remove_report(run: RunFolder) -> None:
    """Take away the run's tables, figures and report, before the numbers in them cease to be the run's."""
    for page in (run.path / name for name in RUN_PAGES):
        if not (_is_the_users(page) or run.leads_outside(page.parent)):
            remove_page(page)
    (run.path / "figures.json").unlink(missing_ok=True)


def write_report(run: RunFolder) -> Table:
    results = Results(run)
    table = comparison_table(results)
    write_page(run.path / "table1.json", render(table, "json").encode())
    write_page(run.path / "table1.md", render(table, "markdown").encode())
    write_page(run.path / "table1.tex", table_to_input(table).encode())
    if not _is_the_users(run.home.path / "claims.tex"):
        write_page(run.path / "claims.tex", claims_to_input(table).encode())
    svgs = svg_plots(results, table)
    folder = run.path / "figures"
    if folder.is_symlink():
        log.warning(
            f"{folder} is a link, so no figure is written there. `repro compare --figures` draws them.",
            extra=published_as("the figures' folder is a link, so no figure is written there"),
        )
    else:
        remove_unfinished(folder)
        for name, svg in svgs.items():
            write_page(folder / f"{name}.svg", svg.encode())
        for path in (run.path / name for name in RUN_FIGURES):
            if path.stem not in svgs:
                remove_page(path)
    write_page(run.path / "report.html", _html(results, table, svgs).encode())
    return table


def write_figures(results: Results, table: Table, folder: Path) -> list[Path]:
    """Write every figure into a folder of the user's, as SVG and PDF. Return the paths."""
    from repro.report.drawing import our_style, save_figures
    from repro.report.pictures import pictures
    from repro.report.plots import plots

    with our_style():
        figures = plots(results, table) | pictures(table, results.run.figures())
        files = {folder / f"{name}.{kind}": figure for name, figure in figures.items() for kind in KINDS}
        save_figures(files)
    for path in (folder / f"{name}.{kind}" for name in FIGURES for kind in KINDS):
        if path not in files and was_written(path):  # it shows an earlier table
            remove_page(path)
    return list(files)
