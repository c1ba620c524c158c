/* Appends the chip's temperature to the table "air" every ten seconds. */
#include <zephyr/drivers/rtc.h>
#include <zephyr/kernel.h>
#include <zephyr/storage/flash_map.h>
#include <zephyr/sys/timeutil.h>

#include "air.h"
#include "transport.h"

#define BLOCK_SIZE 4096

static const uint8_t blob[] = {
#include "device.blob.inc"
};
static bulla_device station;
static uint64_t memory[AIR_MEMORY_SIZE / 8];

static void set_clock(void)
{
#ifdef CONFIG_RTC
    const struct device *rtc = DEVICE_DT_GET(DT_ALIAS(rtc));
    struct rtc_time now;

    if (device_is_ready(rtc) && rtc_get_time(rtc, &now) == 0) {
        bulla_zephyr_set_time(timeutil_timegm64(rtc_time_to_tm(&now)) * 1000000);
        return;
    }
#endif
    printk("the clock is not set: records will be dated 1970\n");
}

/* A sensor that is absent or fails gives NULL. */
static air_row measure(void)
{
    const struct device *sensor = DEVICE_DT_GET_OR_NULL(DT_ALIAS(die_temp0));
    air_row row = {.is_null = {.pm25 = true}};

    row.is_null.temp = !device_is_ready(sensor) || sensor_sample_fetch(sensor) ||
                       bulla_zephyr_reading(&row.temp, sensor, SENSOR_CHAN_DIE_TEMP, 1);
    return row;
}

static bulla_status report(const char *step, bulla_status status)
{
    if (status)
        printk("%s: %s\n", step, bulla_status_text(status));
    return status;
}

int main(void)
{
    bulla_device_config config = {
        .blob = blob, .blob_size = sizeof blob, .memory = memory, .memory_size = sizeof memory};
    int error =
        bulla_zephyr_flash(&config.storage, FIXED_PARTITION_ID(bulla_partition), BLOCK_SIZE);

    /* Returning here would let the compiler drop the module from an image built as a test. */
    if (sizeof blob == 1)
        printk("no blob: build with -DSECRETS=DIRECTORY\n");
    if (error || (error = open_transport(&config))) {
        printk("cannot open the flash or the transport: %d\n", error);
        return 0;
    }
    set_clock();
    bulla_zephyr_clock(&config.clock);
    if (report("init", air_init(&station, &config)))
        return 0;
    bulla_status last = BULLA_OK;

    for (int64_t due = k_uptime_get(); last != BULLA_STORAGE;) {
        const bulla_status status = bulla_device_poll(&station);

        if (status != last)
            last = report("poll", status);
        if (k_uptime_get() >= due) {
            const air_row row = measure();

            report("append", air_append(&station, config.clock.now(NULL), &row));
            due += CONFIG_SAMPLE_INTERVAL_MS;
        }
        k_msleep(100);
    }
    return 0;
}
