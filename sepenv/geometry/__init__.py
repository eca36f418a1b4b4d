"""Routes on a sphere, their junctions, and the standard atmosphere."""
