/* What a client of `bulla serve` demands of its answers. */
#include "serve.h"

#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

static const struct config_enum_entry levels[] = {
    {"complete", 0, false}, {"authentic", 1, false}, {"none", 2, false}, {NULL, 0, false}};
static int level;
static char *max_staleness;
static bool as_sealed;
static bool own_part;

static double Seconds(const char *interval)
{
    const Datum span = DirectFunctionCall3(interval_in, CStringGetDatum(interval),
                                           ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));

    return DatumGetFloat8(DirectFunctionCall2(interval_part, CStringGetTextDatum("epoch"), span));
}

static bool CheckStaleness(char **value, void **extra, GucSource source)
{
    const double seconds = **value ? Seconds(*value) : 0;

    (void)extra, (void)source;
    GUC_check_errdetail("It must be from 0 to 10000 years, or '' for no limit.");
    return seconds >= 0 && seconds <= 10000.0 * SECS_PER_YEAR;
}

void DefineSettings(void)
{
    DefineCustomEnumVariable("bulla.verify", "The least that an answer must prove.", NULL, &level,
                             0, levels, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomStringVariable("bulla.max_staleness", "The greatest age of a device's newest seal.",
                               NULL, &max_staleness, "", PGC_USERSET, 0, CheckStaleness, NULL,
                               NULL);
    DefineCustomBoolVariable("bulla.as_sealed", "Shows the data without its corrections.", NULL,
                             &as_sealed, false, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomBoolVariable("bulla.own_part", "Takes a table to mean what the grant has of it.",
                             NULL, &own_part, false, PGC_USERSET, 0, NULL, NULL, NULL);
#if PG_VERSION_NUM >= 150000
    /* A misspelt name must not pass for a demand. */
    MarkGUCPrefixReserved("bulla");
#endif
}

/* The members of a JSON object, followed by a comma. */
void DescribeSettings(StringInfo out)
{
    appendStringInfo(out, "\"verify\":\"%s\",", levels[level].name);
    appendStringInfo(out, "\"as_sealed\":%d,\"own_part\":%d,", as_sealed, own_part);
    if (*max_staleness)
        appendStringInfo(out, "\"max_staleness\":%.6f,", Seconds(max_staleness));
}
