/* The extension's entry point. */
#include "postgres.h"

#include <sodium/core.h>

#include "fmgr.h"

#include "terms.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void); /* NOLINT: PostgreSQL chooses the name */

void _PG_init(void) /* NOLINT */
{
    if (sodium_init() < 0)
        elog(ERROR, "could not initialize libsodium");
    bulla_terms_init();
}
