/* Checking bundles, and taking them apart. */
#include "glue.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/uuid.h"

#include "bulla/blocks.h"
#include "bulla/chain.h"

static bulla_seal CheckSeal(bulla_pack bytes)
{
    bulla_seal seal;

    CheckStatus(bulla_seal_parse(&seal, bytes.bytes, bytes.size), "the seal");
    return seal;
}

PG_FUNCTION_INFO_V1(bulla_read_seal);
Datum bulla_read_seal(PG_FUNCTION_ARGS)
{
    const bulla_seal seal = CheckSeal(DatumGetPack(PG_GETARG_DATUM(0)));
    Datum values[] = {Int32GetDatum((int32)seal.device),
                      Int64GetDatum(seal.epoch),
                      Int64GetDatum((int64)seal.first_seq),
                      Int64GetDatum((int64)seal.rows),
                      CheckTime(seal.sealed_at),
                      BytesGetDatum(&seal, sizeof seal)};

    StartRows(fcinfo);
    AddRow(fcinfo, values);
    PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bulla_read_nodes);
Datum bulla_read_nodes(PG_FUNCTION_ARGS)
{
    const bulla_pack bundle = DatumGetPack(PG_GETARG_DATUM(0));
    bulla_node node;

    CheckSeal(bundle);
    StartRows(fcinfo);
    for (size_t at = BULLA_SEAL_SIZE; at < bundle.size; at += bulla_entry_size(&node)) {
        CheckStatus(bulla_entry_parse(&node, bundle.bytes + at, bundle.size - at), "a node");
        const uint8_t *summary = bundle.bytes + at + sizeof node;
        Datum values[] = {Int64GetDatum(bulla_node_id(&node)),
                          Int64GetDatum((int64)node.first_seq),
                          Int64GetDatum((int64)node.rows),
                          CheckTime(node.min_time),
                          CheckTime(node.max_time),
                          BytesGetDatum(&node, sizeof node),
                          BytesGetDatum(summary, node.summary_size),
                          BytesGetDatum(summary + node.summary_size, node.filter_size)};

        AddRow(fcinfo, values);
    }
    PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bulla_check_chain);
Datum bulla_check_chain(PG_FUNCTION_ARGS)
{
    bulla_chain *chain = palloc0(sizeof *chain);
    const uint8_t *key = CheckSize(PG_GETARG_DATUM(3), BULLA_PUBLIC_KEY_SIZE, "a public key");
    const bulla_pack head = DatumGetPack(PG_GETARG_DATUM(4));
    const bulla_pack peaks = DatumGetPack(PG_GETARG_DATUM(5));
    Datum *bundles;
    int count;

    memcpy(chain->owner, CheckSize(PG_GETARG_DATUM(0), sizeof chain->owner, "a public key"),
           sizeof chain->owner);
    memcpy(chain->table, PG_GETARG_UUID_P(1)->data, sizeof chain->table);
    chain->device = (uint32)PG_GETARG_INT32(2);
    if (head.size) {
        const bulla_seal seal = CheckSeal(head);

        CheckStatus(bulla_chain_resume(chain, &seal, peaks.bytes, peaks.size, NULL),
                    "the stored history");
    }
    deconstruct_array(PG_GETARG_ARRAYTYPE_P(6), BYTEAOID, -1, false, TYPALIGN_INT, &bundles, NULL,
                      &count);
    for (int i = 0; i < count; i++) {
        const bulla_pack bundle = DatumGetPack(bundles[i]);
        const bulla_status status = bulla_chain_extend(chain, bundle.bytes, bundle.size, key);

        if (status)
            CheckStatus(status, psprintf("the seal offered for epoch %u", chain->epochs));
        CHECK_FOR_INTERRUPTS();
    }
    PG_RETURN_INT64(chain->epochs);
}

PG_FUNCTION_INFO_V1(bulla_check_pack);
Datum bulla_check_pack(PG_FUNCTION_ARGS)
{
    const bulla_pack bundle = DatumGetPack(PG_GETARG_DATUM(0));
    const bulla_seal seal = CheckSeal(bundle);
    bulla_node leaf;

    CheckStatus(bulla_entry_parse(&leaf, bundle.bytes + sizeof seal, bundle.size - sizeof seal),
                "a node");
    const bulla_status status = bulla_epoch_check(DatumGetPack(PG_GETARG_DATUM(1)), &seal, &leaf);

    if (status)
        CheckStatus(status, psprintf("the set of records of epoch %u", seal.epoch));
    PG_RETURN_INT64((int64)seal.rows);
}
