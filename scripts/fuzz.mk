# `make -j2 fuzz` runs each target of test/fuzz under libFuzzer. See docs/guides/development.md.
FUZZ_DIR ?= build/fuzz
FUZZ_OPTIONS ?= -max_total_time=600
FUZZ_CC ?= clang
FUZZ_RUN = BULLA_SPECIMENS=$(FUZZ_DIR)/specimens PYTHONPATH=test .venv/bin/python
FUZZ_C = $(basename $(notdir $(wildcard test/fuzz/*.c)))
FUZZ_PYTHON = $(patsubst test/fuzz/fuzz_%.py,%,$(wildcard test/fuzz/fuzz_*.py))
FUZZ_TARGETS = $(or $(ONLY),$(FUZZ_C) $(FUZZ_PYTHON))
FUZZ_CFLAGS = -std=gnu11 -O1 -gline-tables-only -Wall -Wextra -Werror -D_GNU_SOURCE \
	-DBULLA_OPENSSL -Iclient/include -Itest -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_HEADERS = $(shell find client test -name '*.h')
FUZZ_CORE = $(patsubst %.c,$(FUZZ_DIR)/%.o,$(shell find client -name '*.c'))

.PHONY: fuzz
fuzz: setup
	@scripts/install-packages scripts/packages/test-fuzz.txt
	@$(MAKE) --no-print-directory -f scripts/fuzz.mk $(FUZZ_TARGETS:%=fuzz-%)

$(FUZZ_CORE): $(FUZZ_DIR)/%.o: %.c $(FUZZ_HEADERS)
	@mkdir -p $(@D)
	@$(FUZZ_CC) $(FUZZ_CFLAGS) -fsanitize=fuzzer-no-link -c $< -o $@

# A target's own code is left without counters, so that coverage is the core's alone.
$(FUZZ_C:%=$(FUZZ_DIR)/%): $(FUZZ_DIR)/%: test/fuzz/%.c $(FUZZ_CORE) $(FUZZ_HEADERS)
	@$(FUZZ_CC) $(FUZZ_CFLAGS) -c $< -o $@.o
	@$(FUZZ_CC) $(FUZZ_CFLAGS) -fsanitize=fuzzer $@.o $(FUZZ_CORE) -lsodium -lcrypto -lgmp -lzstd -o $@

$(FUZZ_C:%=fuzz-%): fuzz-%: $(FUZZ_DIR)/%
$(FUZZ_C:%=fuzz-%): PROGRAM = $(FUZZ_DIR)/$*
$(FUZZ_PYTHON:%=fuzz-%): PROGRAM = $(FUZZ_RUN) test/fuzz/fuzz_$*.py

# They are kept with the corpora, whose proof files only this keyring opens.
fuzz-manifests fuzz-evidence: $(FUZZ_DIR)/specimens
$(FUZZ_DIR)/specimens:
	@rm -rf $@.draft && mkdir -p $@.draft
	@$(FUZZ_RUN) test/fuzz/specimens.py $@.draft && mv $@.draft $@

$(addprefix fuzz-,$(FUZZ_C) $(FUZZ_PYTHON)): fuzz-%:
	@mkdir -p $(FUZZ_DIR)/$*.corpus
	@BULLA_SEEDS=$(FUZZ_DIR)/$*.corpus $(PROGRAM) -timeout=60 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ_DIR)/$*- $(FUZZ_OPTIONS) $(FUZZ_DIR)/$*.corpus \
		>$(FUZZ_DIR)/$*.log 2>&1 || { tail -n 60 $(FUZZ_DIR)/$*.log; exit 1; }
	@echo "$*: $$(grep -w DONE $(FUZZ_DIR)/$*.log)"
