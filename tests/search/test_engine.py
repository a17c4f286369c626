"""The cached engine."""

import pytest

from stoke.isa.cache import cache_folder
from stoke.search.engine import build as engine


@pytest.fixture
def rebuilds(monkeypatch, tmp_path):
    """A list that grows with each build, which hands over the real engine's archive."""
    engine.load_engine()
    archive = engine.cached("scalar-engine", engine._cache_key("scalar"), engine._build_scalar)
    builds = []
    monkeypatch.setenv("STOKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(engine, "_engine", engine.Engine)
    monkeypatch.setattr(engine, "_build_scalar", lambda: builds.append("built") or archive)
    return builds


def test_it_says_that_it_compiles_and_then_never_does_again(rebuilds):
    for _ in range(2):
        assert engine.load_engine(lambda: rebuilds.append("said")).forms["kernel"].any()
    assert rebuilds == ["said", "built"]


def test_a_damaged_cache_is_built_again(rebuilds):
    engine.load_engine()
    (stored,) = cache_folder().iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert engine.load_engine().forms["kernel"].any()
    assert len(rebuilds) == 2


def test_it_works_where_nothing_can_be_cached(rebuilds):
    cache_folder().write_text("a file in the way")
    assert engine.load_engine().forms["kernel"].any()
