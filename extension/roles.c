/* What a role may do to a table. */
#include "postgres.h"

#include "catalog/namespace.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

/* A gateway asks twice for each record, and to_regclass() would parse a name every time. */
PG_FUNCTION_INFO_V1(bulla_may_write);
Datum bulla_may_write(PG_FUNCTION_ARGS)
{
    char name[NAMEDATALEN];
    bool missing = false;

    snprintf(name, sizeof name, "seals_%d", PG_GETARG_INT32(0));
    const Oid seals = get_relname_relid(name, LookupExplicitNamespace("bulla_data", true));
    const AclResult right = pg_class_aclcheck_ext(seals, GetUserId(), ACL_INSERT, &missing);

    if (missing)
        PG_RETURN_NULL();
    PG_RETURN_BOOL(right == ACLCHECK_OK);
}
