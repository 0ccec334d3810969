from .problems import read_problems as read_problems
