"""Starting Ray or avoiding it, and the only access to its private API."""
