from .job import train as train
from .recipe import Recipe as Recipe
from .recipe_files import load_recipe as load_recipe
