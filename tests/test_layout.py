"""Imports point one way, and each equation is where docs/architecture.md says."""

import ast
import importlib
import inspect
import re
from functools import reduce
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A part may import only those on later lines, and its own. No module imports itself by way of others.
LAYERS = [
    "__main__",
    "cli",
    "inference",
    "experiment",
    "papers report",
    "training verdict ops",
    "vision",
    "backend",
    "models store",
    "data metrics recipe settings framework",
    "records",
    "files",
    "errors processes progress __init__",
]
LEVEL = {part: -number for number, line in enumerate(LAYERS) for part in line.split()}
MODULES = {
    path.relative_to(ROOT / "repro").with_suffix("").parts: path
    for path in (ROOT / "repro").rglob("*.py")
    if "_vendor" not in path.parts
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def parts_imported_by(part):
    paths = (path for module, path in MODULES.items() if module[0] == part)
    names = (name for path in paths for name in imported_by(path))
    return {name.split(".")[1] for name in names if name.startswith("repro.")} - {part}


def reached_from(part):
    reached = {part}
    while more := set().union(*map(parts_imported_by, reached & LEVEL.keys())) - reached:
        reached |= more
    return reached


def test_imports_point_one_way():
    assert {module[0] for module in MODULES} == LEVEL.keys()
    upwards = [(a, b) for a in LEVEL for b in parts_imported_by(a) & LEVEL.keys() if LEVEL[b] > LEVEL[a]]
    assert upwards == [("__init__", part) for _, part in upwards]  # its lazy exports
    graph = {
        module: {tuple(name.split(".")[1:-1]) for name in imported_by(path) if name.startswith("repro.")}
        for module, path in MODULES.items()
    }
    TopologicalSorter(graph).prepare()  # raises CycleError


def test_only_papers_models_and_ops_know_the_papers_rows():
    rows = re.compile(r"(?i)(soft|dual|cycle)[-_]?attn|en\+jp")
    knowing = {
        "/".join(module)
        for module, path in MODULES.items()
        if module[0] not in ("papers", "models", "ops") and rows.search(path.read_text(encoding="utf-8"))
    }
    assert knowing <= {"cli/options"}  # whose help names the shipped recipes


def test_only_the_self_check_imports_ops_and_only_the_framework_chainer():
    def importers(prefix):
        found = (m for m, path in MODULES.items() if any(n.startswith(prefix) for n in imported_by(path)))
        return {"/".join(module) for module in found if module[0] != "ops"}

    assert importers("repro.ops") == {"experiment/self_check"}
    assert importers("chainer") == {"framework"}


def test_ops_imports_nothing_from_the_store():
    assert "store" not in parts_imported_by("ops")


def test_both_devices_have_the_same_kernels_and_nothing_else_in_ops_knows_a_device():
    def kernels(device):
        found = vars(importlib.import_module(f"repro.ops.{device}"))
        return {
            name: list(inspect.signature(value).parameters) if callable(value) else None
            for name, value in found.items()
            if not (name.startswith("_") or inspect.ismodule(value) or name == "xp")
        }

    on_cpu, on_gpu = kernels("cpu"), kernels("gpu")
    assert on_cpu.keys() == on_gpu.keys() >= {"lstm_cell", "product"}
    assert {name for name in on_cpu if on_cpu[name] != on_gpu[name]} == {"one_blas_thread"}  # a nullcontext
    device = re.compile(r"xp is (not )?np|isinstance\(\w+, np\.ndarray\)|\bcuda\b|repro\.ops\.[cg]pu")
    shared = (module for module in MODULES if module[0] == "ops" and len(module) == 2)
    assert [module[1] for module in shared if device.search(MODULES[module].read_text("utf-8"))] == [
        "kernels"
    ]


@pytest.mark.parametrize("part", ["store", "verdict", "report", "metrics", "data"])
def test_what_never_reaches_chainer(part):
    assert "framework" not in reached_from(part)


def test_each_equation_is_named_in_the_function_that_the_page_gives():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| \d \| ([\d, ]+) \| \[`([\w.]+)`\]\(\.\./([\w/]+)\.py\) \|$", page)
    assert rows
    for numbers, name, file in rows:
        function = reduce(getattr, name.split("."), importlib.import_module(file.replace("/", ".")))
        for number in numbers.split(", "):
            assert re.search(rf"# .*Eq\. (\d+ and )?{number}\b", inspect.getsource(function)), name
