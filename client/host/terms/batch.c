/* Loops over the portable functions, so that Python never handles single rows. */
#include <string.h>

#include "bulla/host/terms.h"

void bulla_tokens_make(uint8_t *tokens, int64_t *token_offsets, const bulla_token_key *key,
                       const uint8_t *values, const int64_t *offsets, const uint8_t *present,
                       size_t count)
{
    token_offsets[0] = 0;
    for (size_t i = 0; i < count; i++) {
        const bulla_sortable value = {present[i] ? values + offsets[i] : NULL,
                                      (size_t)(offsets[i + 1] - offsets[i])};
        const size_t size = bulla_token_make(tokens + token_offsets[i], key, value);

        token_offsets[i + 1] = token_offsets[i] + (int64_t)size;
    }
}

bulla_status bulla_tokens_open(uint8_t *values, int64_t *offsets, uint8_t *present,
                               const bulla_token_key *key, uint8_t *tokens,
                               const int64_t *token_offsets, size_t count)
{
    offsets[0] = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t size = (size_t)(token_offsets[i + 1] - token_offsets[i]);
        bulla_sortable value;
        const bulla_status status = bulla_token_open(&value, key, tokens + token_offsets[i], size);

        if (status)
            return status;
        present[i] = value.bytes != NULL;
        if (value.bytes)
            memcpy(values + offsets[i], value.bytes, value.size);
        offsets[i + 1] = offsets[i] + (int64_t)value.size;
    }
    return BULLA_OK;
}

void bulla_padded_encrypt_many(uint8_t *terms, bulla_padder *padder, uint64_t first_seq,
                               bulla_numbers numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        bulla_padded_encrypt(terms + i * BULLA_PADDED_SIZE, padder, first_seq + i,
                             numbers.present[i] ? &numbers.values[i] : NULL);
}
