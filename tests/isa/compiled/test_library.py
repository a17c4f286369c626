"""Building, caching and loading compiled modules."""

import pytest

from stoke.isa.cache import cache_folder
from stoke.isa.compiled import library

CHAIN = "stoke.search.engine.chain.exports"


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """A list that grows with each build."""
    builds = []
    monkeypatch.setenv("STOKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(library, "_build_in_child", lambda _: builds.append("built") or b"code")
    return builds


def test_it_says_that_it_compiles_and_then_never_does_again(builds):
    for _ in range(2):
        assert library.object_code(CHAIN, lambda: builds.append("said")) == b"code"
    assert builds == ["said", "built"]


def test_a_damaged_cache_is_built_again(builds):
    library.object_code(CHAIN)
    (stored,) = cache_folder().iterdir()
    stored.write_bytes(stored.read_bytes()[:-1])
    assert library.object_code(CHAIN) == b"code"
    assert len(builds) == 2


def test_it_works_where_nothing_can_be_cached(builds):
    cache_folder().write_text("a file in the way")
    assert library.object_code(CHAIN) == b"code"


@pytest.mark.parametrize(
    ("edited", "matters"),
    [
        ("stoke.search.engine.chain.moves", True),
        ("stoke.isa.compiled.struct", True),
        ("stoke.isa.forms.registers", True),
        ("stoke.search.worker", False),
    ],
)
def test_the_key_follows_the_sources_that_a_module_imports(monkeypatch, edited, matters):
    before, source = library.build_key(CHAIN), library._source
    monkeypatch.setattr(library, "_source", lambda name: source(name) + b"#" * (name == edited))
    assert (library.build_key(CHAIN) != before) == matters
