"""Engines that sample from a model, temporal sampling, and the records that every layer shares."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
