"""One function for each command. Each imports what it needs, so that comparing never loads Chainer."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from repro.errors import InputError
from repro.files import json_text, printable
from repro.progress import console, log

CHECK_FAILED = 1
AFTER_THE_DEMO = """\
That was the demo, on drawn scenes. This reproduces the papers, and says first what it would download:

    scripts/reproduce_table1.sh all --data data      (or: repro run all --data data)"""


def _overrides(arguments: Namespace) -> list[str]:
    return arguments.set + ([f"rows={json_text(arguments.rows, indent=None)}"] if arguments.rows else [])


def _options(arguments: Namespace, **more: Any) -> Any:
    from repro.pipeline.run import Options

    return Options(
        arguments.data, arguments.out, _overrides(arguments), arguments.device, arguments.seeds, **more
    )


def _fail(problems: Sequence[str]) -> int:
    for problem in problems:
        console.print(f"failed: {printable(problem)}")
    return CHECK_FAILED if problems else 0


def run(arguments: Namespace) -> int:
    from repro.pipeline.fetch import Consent
    from repro.pipeline.run import run_recipes
    from repro.report.formats import render

    consent = Consent(arguments.yes, arguments.flickr_mirror, arguments.accept_checksum)
    command = ["repro", *(word.encode(errors="replace").decode() for word in arguments.argv)]
    options = _options(
        arguments, jobs=arguments.jobs, slurm=arguments.slurm, consent=consent, command=command
    )
    failures, only_demos = [], True
    for folder, comparison in run_recipes(arguments.recipes, options):
        print(render(comparison, "text"))
        log.info(f"the report is {folder.path / 'report.html'}\n")
        failures += [f"{folder.path.name}, {job}: {cause}" for job, cause in comparison["failures"].items()]
        only_demos = only_demos and folder.settings()["data"]["scenes"] > 0
    if only_demos:
        print(AFTER_THE_DEMO)
    return _fail(failures)


def compare(arguments: Namespace) -> int:
    from repro.report.comparison import against_paper, against_run, check_failures
    from repro.report.formats import render
    from repro.runs.bag import hash_problems, open_run
    from repro.runs.results import Results, as_written_by_us

    if arguments.check and arguments.other:
        raise InputError("--check judges one run against the paper. Leave out the other run.")
    paths = [path for path in (arguments.run, arguments.other) if path]
    with ExitStack() as stack, as_written_by_us(" or ".join(map(str, paths))):
        opened = [stack.enter_context(open_run(path)) for path in paths]
        for path, (_, bag, problems) in zip(paths, opened, strict=True):
            # Models stay packed here, so they seem to be missing.
            if found := problems + [
                p for p in (hash_problems(bag) if bag else []) if ".npz is missing" not in p
            ]:
                raise InputError(
                    f"{path} is not as it was archived: {printable(found[0])}. See `repro verify`."
                )
        results = [Results(one.run) for one in opened]
        comparison = against_run(*results) if arguments.other else against_paper(results[0])
        print(render(comparison, arguments.format), end="")
    return _fail(check_failures(comparison)) if arguments.check else 0


def archive(arguments: Namespace) -> int:
    from repro.report.archive import write_archive
    from repro.runs.folder import RunFolder
    from repro.runs.results import as_written_by_us

    with as_written_by_us(arguments.run):
        if not write_archive(RunFolder(arguments.run), arguments.output, arguments.with_models):
            log.warning("the run is not complete, and the archive's table says so")
    print(arguments.output)
    return 0


def verify(arguments: Namespace) -> int:
    from repro.report.verify import verify_run

    verdict = verify_run(arguments.run, _rescorer(arguments) if arguments.data else None)
    print("\n".join(verdict.checked))
    return _fail(verdict.problems)


def _rescorer(arguments: Namespace) -> Any:
    from repro.pipeline.rescoring import rescoring_problems

    return lambda run: rescoring_problems(run, arguments.data, arguments.set)


def fetch(arguments: Namespace) -> int:
    from repro.papers import load_recipe
    from repro.pipeline.fetch import Consent, fetch_data
    from repro.pipeline.plan import Plan
    from repro.recipe.loading import expand_groups

    consent = Consent(True, arguments.flickr_mirror, arguments.accept_checksum)
    recipes = [load_recipe(source, _overrides(arguments)) for source in expand_groups(arguments.recipes)]
    for plan in fetch_data([Plan(recipe, arguments.data) for recipe in recipes], consent):
        images, weights = len(plan.image_digests), plan.weights_digest[:12]
        print(f"{plan.recipe.name}: {images:,} images and their captions are there; weights {weights}")
    return 0


def doctor(arguments: Namespace) -> int:
    from repro.pipeline.run import diagnose

    healthy = True
    for topic, text, ok in diagnose(arguments.recipes, _options(arguments)):
        print(f"{'ok' if ok else 'FAILED':6}  {topic}: " + text.replace("\n", "\n" + " " * 8))
        healthy = healthy and ok
    return 0 if healthy else CHECK_FAILED


def caption(arguments: Namespace) -> int:
    from repro.framework import choose_device
    from repro.pipeline.captioning import caption_images

    chosen = arguments.lang, arguments.beam, arguments.vocab, arguments.weights
    results = caption_images(arguments.model, arguments.images, *chosen, choose_device(arguments.device))
    lines = (
        "\t".join(printable(result[key] or "") for key in ("file", "language", "caption"))
        for result in results
    )
    print(json_text(results).rstrip() if arguments.json else "\n".join(lines))
    return 0


def score(arguments: Namespace) -> int:
    from repro.metrics.files import score_files

    chosen = arguments.lang, arguments.protocol, arguments.metrics, arguments.subset
    found = score_files(arguments.references, arguments.results, *chosen)
    lines = (
        f"{key:19} {value:.4f}" if isinstance(value, float) else f"{key:19} {value}"
        for key, value in found.items()
    )
    print(json_text(found).rstrip() if arguments.json else "\n".join(lines))
    return 0
