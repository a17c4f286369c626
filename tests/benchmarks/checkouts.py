"""Runs a benchmark's tasks on this tree and on other checkouts in turn, so that load hits both.

A script that uses it imports `stoke` only inside its tasks.
"""

import multiprocessing
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parents[2]


def add_option(parser):
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="run that one too")


def checkouts(other):
    """For each name, a function that runs a task in a process of that checkout."""
    roots = {"this tree": HERE} | ({other.name: other.resolve()} if other else {})
    return {name: _runner(root) for name, root in roots.items()}


def _runner(root):
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _enter, (root,))
    return lambda task, *arguments: process.submit(task, *arguments).result()


def _enter(root):
    sys.path.insert(0, str(root))
    runpy.run_path(str(root / "tests/conftest.py"))
    assert Path(sys.modules["stoke"].__file__).is_relative_to(root), f"{root} is no checkout"
