"""Makes tests/support importable, and shares a run of the whole suite among the cores."""

import os
import signal
import sys
import types
from pathlib import Path

import pytest

from stoke.options import Options

_TESTS = Path(__file__).resolve().parent
_MOST_WORKERS = 4

# With tests/ itself on the path, tests/stoke would hide stoke.
support = sys.modules["support"] = types.ModuleType("support")
support.__path__ = [str(_TESTS / "support")]

# No test or benchmark may gain from an earlier one. The store's own tests turn it on.
os.environ["STOKE_STORE"] = "off"

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_crash_in_the_search(caplog):
    """The search outlives one, so no test would notice. One that wants it clears the log."""
    yield
    logged = (each for each in caplog.get_records("call") if each.name == "stoke.search.state")
    assert not [each.exc_info[1] for each in logged if each.exc_info]


def pytest_xdist_auto_num_workers(config):
    """For a part of the suite, workers take longer to start than they save."""
    is_whole = any(_TESTS.is_relative_to(Path(each).resolve()) for each in config.args)
    return min(Options().cores, _MOST_WORKERS) if is_whole else 0


def pytest_xdist_setupnodes():
    """Else each worker would compile the engine."""
    from stoke.isa.cost.simulator import load_simulation
    from stoke.search.engine.build import load_engine

    load_engine(vectors=True)
    load_simulation()
