/* Written by `bulla device`. It holds no key, and serves every device provisioned alike. */
#ifndef AIR_BULLA_H
#define AIR_BULLA_H

#include "bulla/device.h"

/* In bytes: the device's memory, the least block of storage, and a record's text and bytea. */
#define AIR_MEMORY_SIZE 1128
#define AIR_MIN_BLOCK_SIZE 576
#define AIR_TEXT_SIZE 128

typedef struct {
    int32_t pm25;   /* numeric(6,1), in units of 1e-1 */
    int32_t temp;   /* numeric(4,1), in units of 1e-1 */
    bulla_value wd; /* text, NULL if its bytes are */
    struct {
        bool pm25;
        bool temp;
    } is_null;
} air_row;

/* As bulla_device_init(). It also returns BULLA_FOREIGN for a blob with other columns. */
static inline bulla_status air_init(bulla_device *device, const bulla_device_config *config)
{
    bulla_provision blob;
    const bulla_status status = bulla_provision_parse(&blob, config->blob, config->blob_size);

    if (status)
        return status;
    if (bulla_crc32(0, blob.names.bytes, blob.names.size) != 0xfca08085)
        return BULLA_FOREIGN;
    return bulla_device_init(device, config);
}

/* As bulla_device_append(). `time` is in microseconds since 1970. */
static inline bulla_status air_append(bulla_device *device, int64_t time, const air_row *row)
{
    const bulla_value values[] = {
        {row->is_null.pm25 ? NULL : (const uint8_t *)&row->pm25, 4},
        {row->is_null.temp ? NULL : (const uint8_t *)&row->temp, 4},
        row->wd,
    };

    return bulla_device_append(device, time, values);
}

#endif
