from .loading import load_recipe as load_recipe
from .schema import Recipe as Recipe
