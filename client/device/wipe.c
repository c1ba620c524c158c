#include "wipe.h"

#include <stdint.h>

typedef volatile uint32_t __attribute__((may_alias)) word;

void bulla_wipe(void *bytes, size_t size)
{
    volatile uint8_t *at = bytes;

    for (; size && (uintptr_t)at % sizeof(word); size--)
        *at++ = 0;
    for (; size >= 8 * sizeof(word); size -= 8 * sizeof(word), at += 8 * sizeof(word)) {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            ((word *)at)[i] = 0;
    }
    for (; size >= sizeof(word); size -= sizeof(word), at += sizeof(word))
        *(word *)at = 0;
    while (size--)
        *at++ = 0;
}
