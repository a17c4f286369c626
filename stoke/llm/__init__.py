"""A language model as a proposer. Only `client` needs the extra `model`, or uses the network."""
