"""Installs `configs/` as `sakiko_jax.configs`. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["sakiko_jax*"]), "sakiko_jax.configs"],
    package_dir={"sakiko_jax": "sakiko_jax", "sakiko_jax.configs": "configs"},
    package_data={"sakiko_jax.report": ["templates/*"]},
)
