"""An example of a custom cavok environment: carts that must stop at a dock."""

from pathlib import Path

RECIPES = Path(__file__).parent / "recipes"
