/* Moving values between PostgreSQL and the core. */
#ifndef BULLA_EXTENSION_GLUE_H
#define BULLA_EXTENSION_GLUE_H

#include "postgres.h"

#include "datatype/timestamp.h"
#include "fmgr.h"
#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#include "bulla/pack.h"

/* From the core's origin of time, 1970, to PostgreSQL's. */
#define UNIX_OFFSET ((int64)(POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)

bulla_pack DatumGetPack(Datum datum);
Datum BytesGetDatum(const void *bytes, size_t size);

/* Raises unless the bytea has exactly this size. */
const uint8_t *CheckSize(Datum datum, size_t size, const char *what);

/* Raises unless the status is BULLA_OK: "<what> is <the status in words>". */
void CheckStatus(bulla_status status, const char *what);

/* Raises unless the time is one that a record may have. */
Datum CheckTime(int64 time);

/* Makes a function return the rows that it then adds with AddRow(). */
void StartRows(FunctionCallInfo fcinfo);
void AddRow(FunctionCallInfo fcinfo, Datum *values);

#endif
