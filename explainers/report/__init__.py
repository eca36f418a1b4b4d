"""HTML pages: the offline report of a run or a trace, and the live view."""
