# Targets for working in a checkout. The top Makefile includes this file.
.PHONY: $(DEVELOP) packages
BIN = .venv/bin
PYTHON ?= python3
CORE = $(shell find client -name '*.[ch]')
C_FILES = $(shell git ls-files -co --exclude-standard '*.[ch]')

setup: .venv/core

packages:
	@scripts/install-packages scripts/packages/build.txt

.venv/tools: pyproject.toml | packages
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/core

.venv/core: .venv/tools $(CORE)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	touch $@

demo: setup
	$(BIN)/python scripts/demo.py

test: setup
	@scripts/install-packages scripts/packages/test*.txt
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(if $(ONLY),-m '$(ONLY)')

lint: setup
	@scripts/install-packages scripts/packages/lint.txt scripts/packages/test*.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	clang-format --dry-run --Werror $(C_FILES)
	scripts/tidy $(filter-out zephyr/%,$(filter %.c,$(C_FILES)))

bench: setup
	@scripts/install-packages scripts/packages/test*.txt
	$(BIN)/python test/bench/run.py $(ONLY)
