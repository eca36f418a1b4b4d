description: The pen, the obstacles and the groups of sheep are sampled again for every episode.
