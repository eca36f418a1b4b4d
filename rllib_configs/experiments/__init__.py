"""Experiments that train many runs: the comparison of transfer methods behind `cavok compare-transfer`."""
