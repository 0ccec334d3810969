"""For tools that look for a setup script. The package is described in pyproject.toml."""

from setuptools import setup

setup()
