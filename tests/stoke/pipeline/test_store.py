"""The store of rewrites: shared, never trusted, and harmless when damaged."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from stoke.isa.code.job import SearchBudget
from stoke.isa.code.syntax import listing
from stoke.options import Options
from stoke.pipeline import recall as recalling
from stoke.pipeline import store
from stoke.pipeline.cegis import superoptimize
from stoke.pipeline.plan import whole_for
from stoke.pipeline.store import Remembered, recall, record
from stoke.read.source import read_text

WASTEFUL = "mov ecx, {0}\nadd ecx, 1\nadd ecx, 2\nmov eax, ecx\n"


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKE_STORE", "on")
    monkeypatch.setattr(store, "cache_folder", lambda: tmp_path)
    return tmp_path / store.FILE_NAME


def searched(register="edi", steps=20_000, **options):
    """The job that the search was given, and the finalists' origins and code. It counts steps."""
    options = Options(**{"live_out": "eax", "goal": "instructions", "measure": False} | options)
    source = read_text(WASTEFUL.format(register), "f.s", options.reading)
    jobs = []

    def search(job):
        jobs.append(job)
        return superoptimize(replace(job, budget=SearchBudget(iterations=steps)))

    findings = recalling.with_store(whole_for(source, None, options).part.job, search)
    return jobs[0], {each.origin: listing(each.program) for each in findings.finalists}


def test_a_second_search_starts_where_the_first_ended_in_its_own_registers():
    first, _ = searched()
    second, found = searched("r9d", steps=1)
    assert found == {"store": ["lea eax, [r9+3]"]}
    assert second.seed != first.seed


@pytest.mark.parametrize(
    "other", [{"live_out": "eax,edi"}, {"goal": "bytes"}, {"march": "x86-64-v3"}, {"iterations": 9}]
)
def test_another_contract_or_goal_or_a_repeatable_run_gets_nothing(other):
    searched()
    assert not searched(steps=1, **other)[0].inherited


def test_a_wrong_rewrite_in_it_is_not_used(file):
    searched()
    with sqlite3.connect(file) as database:
        (key,) = database.execute("SELECT key FROM searches").fetchone()
    effort, (order, _) = recall([key])[key]
    record({key: Remembered(effort, [order, [[["mov", "eax", "edi"]], [["hlt"]], 7]])})
    job, found = searched()
    assert len(job.inherited) == 1
    assert list(found.values()) == [["lea eax, [rdi+3]"]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"junk" * 999,
        lambda data: data[:5000],
        lambda data: data.replace(b"123", b"923"),
    ],
)
def test_a_damaged_one_forgets_and_then_works_again(file, damage):
    record({b"key": Remembered(123, None)})
    file.write_bytes(damage(file.read_bytes()))
    assert recall([b"key"]) == {}
    record({b"key": Remembered(5, "found")})
    assert recall([b"key"]) == {b"key": (5, "found")}


def test_one_that_cannot_be_opened_is_passed_over(file):
    file.mkdir()
    record({b"key": Remembered(1, None)})
    assert recall([b"key"]) == {}


def test_writers_at_the_same_time_lose_nothing():
    keys = [bytes([n]) for n in range(60)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: record({key: Remembered(key[0], None)}), keys))
    assert recall(keys) == {key: (key[0], None) for key in keys}
