"""Builds the C core into the package, with the extension's sources. pyproject.toml has the rest."""

import os
import runpy
import shutil
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

toolchain = runpy.run_path("proxyless-driver/pgbulla/toolchain.py")


class BuildCore(build_ext):
    def run(self) -> None:
        missing = toolchain["missing_for_compiling"]()
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            missing["Python.h"] = f"python{sysconfig.get_python_version()}-dev"
        if missing:
            raise SystemExit(f"error: {toolchain['advice'](missing)}")
        super().run()


class BuildWithSources(build_py):
    def run(self) -> None:
        super().run()
        target = Path(self.build_lib, "pgbulla", "source")
        # A file left by an earlier build would be compiled into the extension.
        shutil.rmtree(target, ignore_errors=True)
        for file in (*toolchain["extension_sources"](Path()), *Path("mosquitto").iterdir()):
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target / file)
        programs = target.with_name("postgresql")
        shutil.rmtree(programs, ignore_errors=True)
        if staged := os.environ.get("BULLA_BUNDLE"):  # see scripts/make-wheel
            shutil.copytree(staged, programs)


setup(
    cffi_modules=["proxyless-driver/build_core.py:builder"],
    cmdclass={"build_ext": BuildCore, "build_py": BuildWithSources},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
