"""The commands `cavok train`, `cavok compare-transfer` and `rllib`. They import Ray only when they run."""
