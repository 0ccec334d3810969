"""Statistics of the samples table: intervals, paired tests, verdict figures and forgetting."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
