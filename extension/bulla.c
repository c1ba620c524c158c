/* The extension's entry point. */
#include "postgres.h"

#include <sodium/core.h>

#include "fmgr.h"
#include "utils/builtins.h"

#include "terms.h"

#define BULLA_VERSION "0.2.0"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void); /* NOLINT: PostgreSQL chooses the name */

void _PG_init(void) /* NOLINT */
{
    if (sodium_init() < 0)
        elog(ERROR, "could not initialize libsodium");
    bulla_terms_init();
}

PG_FUNCTION_INFO_V1(bulla_library_version);
Datum bulla_library_version(PG_FUNCTION_ARGS)
{
    (void)fcinfo;
    PG_RETURN_TEXT_P(cstring_to_text(BULLA_VERSION));
}
