from .checks.report import Check as Check
from .checks.report import check_data as check_data
from .problems import read_problems as read_problems
from .split import split_problems as split_problems
