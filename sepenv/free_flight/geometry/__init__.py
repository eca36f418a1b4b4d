"""The polygons of a scenario, their random generation, and the shortest routes around them."""
