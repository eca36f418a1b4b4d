"""Trees with sparse linear splits, grown greedily and then optimized one node at a time."""
