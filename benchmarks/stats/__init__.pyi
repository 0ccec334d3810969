from .arrays import detectable_difference as detectable_difference
from .arrays import forgetting_scores as forgetting_scores
from .arrays import mean_interval as mean_interval
from .arrays import paired_difference as paired_difference
from .arrays import temporal_pass as temporal_pass
from .intervals import Difference as Difference
from .intervals import Estimate as Estimate
from .significance import holm as holm
