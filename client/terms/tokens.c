#include "bulla/tokens.h"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_core_hchacha20.h>
#include <sodium/crypto_stream_chacha20.h>
#include <sodium/utils.h>

#include "../bytes.h"

#define IV_SIZE 16
#define HEAD_SIZE (1 + IV_SIZE)
/* The plaintext starts with the number of zeros at its end, or with this. */
#define NULL_MARK 0x80

void bulla_sortable_integer(uint8_t *bytes, int64_t value, size_t width)
{
    for (size_t i = width; i-- > 0; value >>= 8)
        bytes[i] = (uint8_t)value;
    bytes[0] ^= 0x80;
}

void bulla_sortable_float(uint8_t bytes[8], double value)
{
    const int64_t infinity = INT64_C(0x7ff) << 52;
    int64_t bits;

    memcpy(&bits, &value, sizeof bits);
    const int64_t magnitude = bits & INT64_MAX;

    if (magnitude > infinity)
        bulla_sortable_integer(bytes, INT64_MAX, 8);
    else
        bulla_sortable_integer(bytes, bits < 0 ? -magnitude : magnitude, 8);
}

void bulla_token_key_init(bulla_token_key *key, const uint8_t column_key[BULLA_KEY_SIZE],
                          size_t width)
{
    bulla_derive(key->mac, column_key, "token mac", NULL, 0);
    bulla_derive(key->cipher, column_key, "token cipher", NULL, 0);
    key->width = width;
}

size_t bulla_token_size(const bulla_token_key *key, size_t size)
{
    if (key->width)
        return HEAD_SIZE + 1 + key->width;
    if (size > BULLA_TOKEN_MAX_VALUE)
        return 0;
    return HEAD_SIZE + (size < 8 ? 8 : (size / 16 + 1) * 16);
}

static void apply_stream(uint8_t *token, size_t size, const bulla_token_key *key)
{
    static const uint8_t nonce[crypto_stream_chacha20_NONCEBYTES];
    uint8_t subkey[BULLA_KEY_SIZE];

    crypto_core_hchacha20(subkey, token + 1, key->cipher, NULL);
    crypto_stream_chacha20_xor(token + HEAD_SIZE, token + HEAD_SIZE, size - HEAD_SIZE, nonce,
                               subkey);
    sodium_memzero(subkey, sizeof subkey);
}

size_t bulla_token_make(uint8_t *token, const bulla_token_key *key, bulla_sortable value)
{
    const size_t size = bulla_token_size(key, value.bytes ? value.size : 0);
    uint8_t mac[crypto_auth_hmacsha256_BYTES];

    if (!size)
        return 0;
    memset(token, 0, size);
    token[0] = BULLA_TOKEN_VERSION;
    token[HEAD_SIZE] = NULL_MARK;
    if (value.bytes) {
        token[HEAD_SIZE] = (uint8_t)(size - HEAD_SIZE - 1 - value.size);
        memcpy(token + HEAD_SIZE + 1, value.bytes, value.size);
    }
    crypto_auth_hmacsha256(mac, token + HEAD_SIZE, size - HEAD_SIZE, key->mac);
    memcpy(token + 1, mac, IV_SIZE);
    apply_stream(token, size, key);
    return size;
}

bulla_status bulla_token_open(bulla_sortable *value, const bulla_token_key *key, uint8_t *token,
                              size_t size)
{
    uint8_t mac[crypto_auth_hmacsha256_BYTES];

    if (size <= HEAD_SIZE || size > BULLA_TOKEN_MAX_SIZE)
        return BULLA_MALFORMED;
    if (token[0] != BULLA_TOKEN_VERSION)
        return BULLA_UNSUPPORTED;
    apply_stream(token, size, key);
    crypto_auth_hmacsha256(mac, token + HEAD_SIZE, size - HEAD_SIZE, key->mac);
    if (sodium_memcmp(mac, token + 1, IV_SIZE)) {
        sodium_memzero(token, size);
        return BULLA_ALTERED;
    }
    const size_t room = size - HEAD_SIZE - 1;
    const uint8_t zeros = token[HEAD_SIZE];

    if (zeros == NULL_MARK)
        *value = (bulla_sortable){0};
    else if (zeros > room || (key->width && room - zeros != key->width))
        return BULLA_MALFORMED;
    else
        *value = (bulla_sortable){token + HEAD_SIZE + 1, room - zeros};
    return BULLA_OK;
}

static int compare(bulla_sortable a, bulla_sortable b)
{
    if (!a.bytes || !b.bytes)
        return !a.bytes - !b.bytes;
    const int order = memcmp(a.bytes, b.bytes, a.size < b.size ? a.size : b.size);

    return order ? order : (a.size > b.size) - (a.size < b.size);
}

bulla_status bulla_order_choose(size_t *below, bool *equal, const bulla_token_key *key,
                                bulla_sortable value, uint8_t *node, size_t node_size)
{
    size_t low = 0, high = 0;
    cursor in = {node, node_size, false};

    for (; in.left && !in.failed; high++)
        take(&in, (size_t)take_le(&in, 2));
    if (in.failed)
        return BULLA_MALFORMED;
    *equal = false;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        uint8_t *entry = node;
        bulla_sortable other;

        for (size_t i = 0; i < middle; i++)
            entry += 2 + load_le(entry, 2);
        const bulla_status status =
            bulla_token_open(&other, key, entry + 2, (size_t)load_le(entry, 2));

        if (status)
            return status;
        const int order = compare(other, value);

        *equal |= order == 0;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *below = low;
    return BULLA_OK;
}
