# `make && make install` builds the extension with PGXS. scripts/develop.mk has the targets that
# DEVELOP lists.
ROOT := $(dir $(firstword $(MAKEFILE_LIST)))
PG_CONFIG ?= pg_config

EXTENSION = bulla
EXTVERSION = 0.2.0
OLDER_RELEASES = 0.1.0
MODULE_big = bulla
INSTALL_SQL = bulla--$(EXTVERSION).sql
UPGRADE_SQL = $(OLDER_RELEASES:%=bulla--%--$(EXTVERSION).sql)
DATA_built = $(INSTALL_SQL) $(UPGRADE_SQL)

# A view, or a function in LANGUAGE sql, must come after what it calls. So the folders that sql/order
# lists go first, and the others by name, as do the files of a folder. The stand-ins are the SQL
# edition's.
SQL_FIRST = $(foreach d,$(shell cat $(ROOT)sql/order),$(sort $(wildcard $(ROOT)sql/$d/*.sql)))
SQL = $(SQL_FIRST) $(filter-out $(SQL_FIRST) $(ROOT)sql/standins/%,$(sort $(wildcard $(ROOT)sql/*/*.sql)))

REGRESS = bulla
REGRESS_OPTS = --inputdir=$(ROOT)test/regress

# Only the parts of the core that take no secret key are linked into the server.
KEYLESS = status sha256 merkle seal history pack blocks chain
include $(wildcard $(ROOT)extension/*.mk)
OBJS = $(patsubst $(ROOT)%.c,%.o,$(wildcard $(ROOT)extension/*.c)) $(KEYLESS:%=client/%.o)

PG_CPPFLAGS = -I$(ROOT)client/include -DBULLA_OPENSSL -isystem $(includedir_server)
PG_CFLAGS = -std=gnu11 -Wno-declaration-after-statement $(BULLA_CFLAGS)
SHLIB_LINK += -lsodium -lcrypto $(BULLA_CFLAGS)
override with_llvm = no

DEVELOP = setup demo test test-versions lint bench fuzz dist wheel test-wheel
ifneq ($(filter $(DEVELOP),$(MAKECMDGOALS)),)
include $(ROOT)scripts/develop.mk
else
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard $(ROOT)client/include/bulla/*.h $(ROOT)client/*.h $(ROOT)extension/*.h)

$(INSTALL_SQL): $(ROOT)sql/preamble.sql $(SQL)
	cat $^ > $@

$(UPGRADE_SQL): $(ROOT)sql/preamble.sql $(ROOT)sql/upgrade.sql $(SQL)
	sed -E 's/^CREATE (FUNCTION|PROCEDURE|AGGREGATE|VIEW|TRIGGER) /CREATE OR REPLACE \1 /' $^ > $@
endif
