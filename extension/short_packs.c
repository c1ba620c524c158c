/* Between a pack and the shorter form that is stored. Each gives back what it cannot change. */
#include "glue.h"

#include "bulla/host/short_packs.h"

PG_FUNCTION_INFO_V1(bulla_shorten_pack);
Datum bulla_shorten_pack(PG_FUNCTION_ARGS)
{
    const bulla_pack pack = DatumGetPack(PG_GETARG_DATUM(0));
    bytea *stored = palloc(VARHDRSZ + pack.size);
    const size_t size = bulla_pack_shorten((uint8_t *)VARDATA(stored), pack);

    SET_VARSIZE(stored, VARHDRSZ + size);
    return size ? PointerGetDatum(stored) : PG_GETARG_DATUM(0);
}

PG_FUNCTION_INFO_V1(bulla_lengthen_pack);
Datum bulla_lengthen_pack(PG_FUNCTION_ARGS)
{
    const bulla_pack stored = DatumGetPack(PG_GETARG_DATUM(0));
    const size_t size = bulla_pack_long_size(stored);
    bytea *pack = palloc(VARHDRSZ + size);

    SET_VARSIZE(pack, VARHDRSZ + size);
    bulla_pack_lengthen((uint8_t *)VARDATA(pack), stored);
    return size ? PointerGetDatum(pack) : PG_GETARG_DATUM(0);
}
