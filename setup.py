"""Builds the C core into the package; pyproject.toml has the rest."""

from setuptools import setup

setup(cffi_modules=["proxyless-driver/build_core.py:builder"])
