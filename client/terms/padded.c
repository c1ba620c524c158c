#include "bulla/padded.h"

#include <sodium/crypto_stream_chacha20.h>
#include <sodium/utils.h>

#include "p127.h"

void bulla_sum_stream(uint8_t stream[BULLA_KEY_SIZE], const uint8_t sum_key[BULLA_KEY_SIZE],
                      const uint8_t incarnation[BULLA_INCARNATION_SIZE])
{
    bulla_derive(stream, sum_key, "sum stream", incarnation, BULLA_INCARNATION_SIZE);
}

void bulla_padder_init(bulla_padder *padder, const uint8_t sum_key[BULLA_KEY_SIZE],
                       const uint8_t incarnation[BULLA_INCARNATION_SIZE])
{
    uint8_t mac[BULLA_KEY_SIZE];

    *padder = (bulla_padder){.block = UINT64_MAX};
    bulla_sum_stream(padder->stream, sum_key, incarnation);
    bulla_derive(mac, sum_key, "sum mac", NULL, 0);
    memcpy(padder->mac, mac, sizeof padder->mac);
    sodium_memzero(mac, sizeof mac);
}

/* Two pads: the value's, then the tag's. */
static const uint32_t *pads_at(bulla_padder *padder, uint64_t seq)
{
    static const uint8_t zeros[sizeof padder->pads];

    if (padder->block != seq / 2) {
        padder->block = seq / 2;
        crypto_stream_chacha20_xor_ic((uint8_t *)padder->pads, zeros, sizeof zeros, zeros,
                                      padder->block, padder->stream);
    }
    return padder->pads + seq % 2 * 8;
}

/* value * 2^32 + 1, so that a sum's low bits count the values that are not NULL. */
static p127 encode(int64_t value)
{
    const uint32_t sign = (uint32_t)(value >> 63);

    /* Modulo 2^127 - 1, a negative number is one less than its two's complement. */
    return (p127){{1 + sign, (uint32_t)value, (uint32_t)(value >> 32), sign & P127_TOP}};
}

void bulla_padded_encrypt(uint8_t term[BULLA_PADDED_SIZE], bulla_padder *padder, uint64_t seq,
                          const int64_t *value)
{
    const p127 message = value ? encode(*value) : (p127){{0}};
    p127 halves[2] = {message, p127_multiply(message, p127_load(padder->mac))};
    const uint32_t *pads = pads_at(padder, seq);

    /* The next record's pad is subtracted, so all but two pads of a run of records cancel. */
    for (int i = 0; i < 2; i++)
        halves[i] = p127_add(halves[i], p127_load(pads + 4 * i));
    pads = pads_at(padder, seq + 1);
    term[0] = BULLA_PADDED_VERSION;
    for (int i = 0; i < 2; i++)
        p127_store(term + 1 + 16 * i, p127_add(halves[i], p127_negate(p127_load(pads + 4 * i))));
}
