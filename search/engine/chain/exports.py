"""The functions of the chain that Python calls."""

from stoke.search.engine.chain.enumeration import explore
from stoke.search.engine.chain.error import first_failure
from stoke.search.engine.chain.execute import run_on
from stoke.search.engine.chain.metropolis import judge, propose, restart, walk
from stoke.search.engine.chain.operands import seal_all
from stoke.search.engine.chain.performance import cost_of

EXPORTS = (cost_of, explore, first_failure, judge, propose, restart, run_on, seal_all, walk)
