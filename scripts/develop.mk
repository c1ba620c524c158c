# Targets for working in a checkout. The top Makefile includes this file.
.PHONY: $(DEVELOP) packages
BIN = .venv/bin
PYTHON ?= python3
VERSIONS ?= 14 15 16 17 18
EDITION ?= extension
SQL_AREAS = spine engine history packed sharing serve operations
SQL_TESTS = $(SQL_AREAS:%=test/%) $(wildcard test/firmware/test_gateway*.py)
RELEASE = $(EXTENSION)-$(EXTVERSION)
CORE = $(shell find client -name '*.[ch]')
C_FILES = $(shell git ls-files -co --exclude-standard '*.[ch]')

# An editable installation has no bytecode, and Python may be told to write none.
setup: .venv/core
	@$(BIN)/python -m compileall -q proxyless-driver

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
	$(BIN)/bulla demo

# Tests often wait for a server, so there is one more worker than cores.
test: setup
	@scripts/install-packages scripts/packages/test*.txt
	BULLA_TEST_EDITION=$(EDITION) $(BIN)/pytest -n $$(($$(nproc) + 1)) --maxprocesses 5 \
		--dist loadfile --no-loadscope-reorder $(if $(ONLY),-m '$(ONLY)') \
		$(if $(filter sql,$(EDITION)),$(SQL_TESTS))

test-versions: setup
	@scripts/install-packages scripts/packages/test.txt
	scripts/test-versions $(VERSIONS)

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

dist:
	mkdir -p dist
	git archive --format zip --prefix $(RELEASE)/ --output dist/$(RELEASE).zip HEAD

wheel: setup
	scripts/make-wheel $(BIN)

test-wheel: wheel
	@scripts/install-packages scripts/packages/wheel.txt
	scripts/test-wheel $(BIN) dist/pgbulla-$(EXTVERSION)-*.whl

include scripts/fuzz.mk
