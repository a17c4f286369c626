"""MCMC over the dataflow graph, for long code: every state is right by construction.

`selection/` turns terms into nodes that each have one or more equal instructions. `chain/` searches
their order, their instructions and their registers against the cost model. `strategy` lets the
clock choose among the results. The method follows CryptOpt (Kuepper et al., PLDI 2023).
"""
