"""Speed benchmarks, each compared with a peer in the same run. `python -m benchmarks [NAME ...]` prints the table."""
