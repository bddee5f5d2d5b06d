"""`repro archive`: a copy of a run that can be published."""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from repro.cli.options import user_path
from repro.errors import InputError
from repro.files import printable, write_text
from repro.progress import log
from repro.report.archive_pages import archive_log, archive_readme, archive_requirements, own_networks
from repro.report.writing import write_report
from repro.store import source
from repro.store.bag import is_our_bag, write_bag
from repro.store.folder import RunFolder
from repro.store.job_checks import refuse_jobs, stored_run_problems
from repro.store.publishing import RAW_LOGS, copy_public_files, copy_raw_logs
from repro.store.results import Results
from repro.verdict.table import Table


def _diff(results: Results) -> str:
    """Return the checkout's changes to tracked files, if the checkout is still as it made the run."""
    latest = results.attempts[-1]
    if not (latest.commit or "").endswith("-dirty"):
        return ""
    now = source.source()
    if (now.code, now.commit) != (latest.code, latest.commit):
        raise InputError(
            "--with-diff takes the diff from this checkout, which is no longer as it was for the run. "
            "Restore that code, or leave the flag out."
        )
    return source.diff()


def write_archive(
    folder: Path, target: Path, with_models: bool, with_diff: bool = False, with_raw_logs: bool = False
) -> Table:
    """Write the archive, with its tables and pages rendered afresh. Return its table."""
    run = RunFolder(folder)
    results = Results(run)  # so that an altered file is named where it lies, and not in our copy
    results.histories()
    refuse_jobs(run, stored_run_problems(run, with_models))
    if (target.exists() or target.is_symlink()) and not is_our_bag(target):
        raise InputError(
            f"{target} is not an archive as repro made it, so it is left alone. Choose another name."
        )
    diff = _diff(results) if with_diff else ""

    with tempfile.TemporaryDirectory(prefix="repro-") as name:
        copy = RunFolder(Path(name))
        copy_public_files(results, copy.path)
        public = Results(copy)
        write_text(copy.path / "requirements.txt", archive_requirements(public))
        if diff:
            write_text(copy.path / "changes.diff", diff)
        table = write_report(copy)
        write_text(copy.log, archive_log(public, table))
        if with_raw_logs:
            copy_raw_logs(run, copy.path)
        payload = {
            path.relative_to(copy.path).as_posix(): path for path in copy.path.rglob("*") if path.is_file()
        }
        for job in results.jobs:
            if with_models and job.summary_file.exists() and job.model.exists():
                payload[f"{job.label}/{job.model.name}"] = job.model
        readme = archive_readme(public, table, has_diff=bool(diff), has_raw_logs=with_raw_logs)
        write_bag(target, results.record.name, payload, readme)

    if with_raw_logs:
        log.warning(
            f"data/{RAW_LOGS}/ has log.txt and workers/ as they are. They hold paths, and may name users and "
            "hosts, so read them before you publish"
        )
    for row, network in own_networks(results).items():
        log.warning(printable(f"{row} has your own network {network}, whose module is not included"))
    if results.changed_files:
        held = (
            "changes.diff holds the changes to those that git tracks, so read it before you publish"
            if diff
            else "It holds none of their contents; --with-diff adds the changes to those that git tracks"
        )
        log.warning(
            printable(f"the archive names the changed files {', '.join(results.changed_files)}. {held}")
        )
    return table


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, metavar="RUN")
    parser.add_argument("-o", "--output", type=user_path, required=True, metavar="FILE.zip")
    parser.add_argument("--with-models", action="store_true", help="include each model.npz")
    parser.add_argument(
        "--with-diff", action="store_true", help="include your changes to repro's tracked files"
    )
    parser.add_argument(
        "--with-raw-logs",
        action="store_true",
        help="include log.txt and workers/ as they are: they hold paths",
    )


def main(arguments: Namespace) -> int:
    table = write_archive(
        arguments.run, arguments.output, arguments.with_models, arguments.with_diff, arguments.with_raw_logs
    )
    if not table.complete:
        log.warning("the run is not complete, and the archive's table says so")
    print(arguments.output)
    return 0
