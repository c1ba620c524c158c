#include <zephyr/kernel.h>

#include "bulla/zephyr.h"

static int64_t started_at;

static int64_t read_clock(void *context)
{
    ARG_UNUSED(context);
    return started_at + k_uptime_get() * 1000;
}

void bulla_zephyr_clock(bulla_clock *clock)
{
    *clock = (bulla_clock){NULL, read_clock};
}

void bulla_zephyr_set_time(int64_t now)
{
    started_at = now - k_uptime_get() * 1000;
}
