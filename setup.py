"""pyproject.toml can find packages or map the two data folders into gpumon, but not both."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["gpumon*"]), "gpumon.parsers", "gpumon.recordings"])
