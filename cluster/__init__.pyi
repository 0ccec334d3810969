from .jobs.teach.job import teach as teach
from .jobs.train.job import train as train
from .recipes.files import load_recipe as load_recipe
from .recipes.schema import Recipe as Recipe
