description: An empty paddock.
obstacles: []
