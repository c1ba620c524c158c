#include <errno.h>
#include <zephyr/drivers/flash.h>
#include <zephyr/storage/flash_map.h>

#include "bulla/zephyr.h"

static bool read_area(void *area, uint32_t offset, uint8_t *bytes, size_t size)
{
    return flash_area_read(area, offset, bytes, size) == 0;
}

static bool write_area(void *area, uint32_t offset, const uint8_t *bytes, size_t size)
{
    return flash_area_write(area, offset, bytes, size) == 0;
}

/* Memory with no erase operation, such as MRAM, gets filled with the erased value instead. */
static bool erase_area(void *area, uint32_t offset, size_t size)
{
    return flash_area_flatten(area, offset, size) == 0;
}

int bulla_zephyr_flash(bulla_storage *storage, uint8_t partition_id, uint32_t block_size)
{
    const struct flash_area *area;
    struct flash_pages_info page;
    const int error = flash_area_open(partition_id, &area);

    if (error)
        return error;
    if (flash_area_align(area) > 32)
        return -ENOTSUP;
    if (!block_size)
        return -EINVAL;
    const uint32_t blocks = area->fa_size / block_size;

    /* Pages may differ in size, so look at every block's first and last byte. */
    for (uint32_t block = 0; block < blocks; block++) {
        const off_t start = area->fa_off + block * block_size, end = start + block_size;

        if (flash_get_page_info_by_offs(area->fa_dev, start, &page) || page.start_offset != start ||
            flash_get_page_info_by_offs(area->fa_dev, end - 1, &page) ||
            page.start_offset + (off_t)page.size != end)
            return -EINVAL;
    }
    *storage = (bulla_storage){.context = (void *)area,
                               .read = read_area,
                               .write = write_area,
                               .erase = erase_area,
                               .block_size = block_size,
                               .blocks = blocks,
                               .write_size = flash_area_align(area),
                               .erased = flash_area_erased_val(area)};
    return 0;
}
