from .extraction import extract_answer as extract_answer
from .graders import Grade as Grade
from .graders import grade as grade
from .graders import grade_all as grade_all
