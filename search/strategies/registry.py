"""The strategies that every search has. The language model's is passed in from `stoke.llm`."""

from stoke.search.strategies.algorithm import NewAlgorithm
from stoke.search.strategies.cones.strategy import ConeSynthesis
from stoke.search.strategies.enumeration.strategy import ConeEnumeration
from stoke.search.strategies.graph.strategy import GraphSearch
from stoke.search.strategies.mcmc import Optimization, Repair, Synthesis
from stoke.search.strategies.merging import Merging
from stoke.search.strategies.packs.slp.strategy import SlpVectorization
from stoke.search.strategies.packs.strategy import Vectorization
from stoke.search.strategies.simplification import Simplification
from stoke.search.strategies.solving.strategy import Solving
from stoke.search.strategies.start import Start
from stoke.search.strategies.strategy import Strategy
from stoke.search.strategies.subgraphs.strategy import Subgraphs
from stoke.search.strategies.windows.strategy import Windows

STRATEGIES: list[type[Strategy]] = [
    Simplification,
    Start,
    Solving,
    GraphSearch,
    Optimization,
    Synthesis,
    Repair,
    Windows,
    ConeSynthesis,
    ConeEnumeration,
    Subgraphs,
    Merging,
    NewAlgorithm,
    Vectorization,
    SlpVectorization,
]
