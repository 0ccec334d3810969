from .boxed import extract_answer as extract_answer
from .grading import Grade as Grade
from .grading import grade as grade
from .grading import grade_all as grade_all
