#include <sodium/crypto_scalarmult_ristretto255.h>
#include <string.h>

#include "bulla/comb.h"
#include "bulla/host/points.h"

_Static_assert(BULLA_COMB_SIZE == 32 + BULLA_COMB_POINTS * BULLA_AFFINE_SIZE, "no padding");

bulla_status bulla_comb_make(uint8_t comb[BULLA_COMB_SIZE], const uint8_t point[32])
{
    memcpy(comb, point, 32);
    for (size_t j = 0; j < BULLA_COMB_POINTS; j++) {
        const uint8_t scalar[32] = {
            [0] = j & 1, [8] = j >> 1 & 1, [16] = j >> 2 & 1, [24] = j >> 3};
        uint8_t multiple[32] = {0};

        if ((j && crypto_scalarmult_ristretto255(multiple, scalar, point)) ||
            bulla_point_expand(comb + 32 + j * BULLA_AFFINE_SIZE, multiple))
            return BULLA_MALFORMED;
    }
    return BULLA_OK;
}
