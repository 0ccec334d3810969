"""Engines that sample from a model, temporal sampling, and the records that every layer shares."""
