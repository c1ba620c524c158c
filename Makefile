# `make && make install` builds the extension with PGXS. scripts/develop.mk has the targets that
# DEVELOP lists.
ROOT := $(dir $(firstword $(MAKEFILE_LIST)))
PG_CONFIG ?= pg_config

EXTENSION = bulla
EXTVERSION = 0.1.0
MODULE_big = bulla
DATA_built = bulla--$(EXTVERSION).sql
DATA = $(wildcard $(ROOT)sql/bulla--*--*.sql)

# Only the parts of the core that take no secret key are linked into the server.
KEYLESS = status sha256 merkle seal history pack chain
include $(wildcard $(ROOT)extension/*.mk)
OBJS = $(patsubst $(ROOT)%.c,%.o,$(wildcard $(ROOT)extension/*.c)) $(KEYLESS:%=client/%.o)

PG_CPPFLAGS = -I$(ROOT)client/include -DBULLA_OPENSSL -isystem $(includedir_server)
PG_CFLAGS = -std=gnu11 -Wno-declaration-after-statement $(BULLA_CFLAGS)
SHLIB_LINK += -lsodium -lcrypto $(BULLA_CFLAGS)
override with_llvm = no

DEVELOP = setup demo test test-versions lint bench fuzz dist wheel
ifneq ($(filter $(DEVELOP),$(MAKECMDGOALS)),)
include $(ROOT)scripts/develop.mk
else
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard $(ROOT)client/include/bulla/*.h $(ROOT)client/*.h $(ROOT)extension/*.h)

$(DATA_built): $(sort $(wildcard $(ROOT)sql/[0-9]*.sql))
	cat $^ > $@
endif
