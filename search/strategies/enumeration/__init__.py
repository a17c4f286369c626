"""Every short sequence of likely instructions, for results that give a walk no gradient."""
