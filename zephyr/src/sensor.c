#include <errno.h>

#include "bulla/zephyr.h"

int bulla_zephyr_reading(int32_t *number, const struct device *sensor, enum sensor_channel channel,
                         unsigned scale)
{
    static const int32_t millionths[] = {1000000, 100000, 10000, 1000, 100, 10, 1};
    struct sensor_value value;

    if (scale >= ARRAY_SIZE(millionths))
        return -EINVAL;
    const int error = sensor_channel_get(sensor, channel, &value);

    if (error)
        return error;
    const int64_t exact = (int64_t)value.val1 * 1000000 + value.val2, half = millionths[scale] / 2;
    const int64_t rounded = (exact + (exact < 0 ? -half : half)) / millionths[scale];

    if (rounded < INT32_MIN || rounded > INT32_MAX)
        return -ERANGE;
    *number = (int32_t)rounded;
    return 0;
}
