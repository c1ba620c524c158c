#include "bulla/record.h"

#include <sodium/crypto_aead_chacha20poly1305.h>
#include <sodium/crypto_stream_chacha20.h>

#include "bytes.h"

#define PADDING 16
#define NONCE_SIZE 12

static size_t bitmap_size(const bulla_layout *layout)
{
    return (layout->count + 7U) / 8;
}

/* Never empty, so that NULL and short values look alike. */
static uint64_t padded(uint64_t size)
{
    return size ? (size + PADDING - 1) / PADDING * PADDING : PADDING;
}

uint64_t bulla_payload_size(const bulla_layout *layout, const bulla_value *values)
{
    uint64_t fixed = bitmap_size(layout), variable = 0;
    bool pad = false;

    for (size_t i = 0; i < layout->count; i++) {
        fixed += layout->columns[i].size;
        if (layout->columns[i].kind == BULLA_VARIABLE) {
            pad = true;
            variable += values[i].bytes ? values[i].size : 0;
        }
    }
    return fixed + (pad ? padded(variable) : 0) + BULLA_TAG_SIZE;
}

void bulla_record_encode(uint8_t *payload, size_t size, const bulla_layout *layout,
                         const bulla_value *values)
{
    uint8_t *out = payload + bitmap_size(layout);

    memset(payload, 0, size);
    for (size_t i = 0; i < layout->count; out += layout->columns[i++].size) {
        if (!values[i].bytes)
            payload[i / 8] |= 1U << i % 8;
        else if (layout->columns[i].kind == BULLA_VARIABLE)
            put_le(out, values[i].size, 4);
        else
            put_bytes(out, values[i].bytes, layout->columns[i].size);
    }
    for (size_t i = 0; i < layout->count; i++)
        if (layout->columns[i].kind == BULLA_VARIABLE && values[i].bytes)
            out = put_bytes(out, values[i].bytes, values[i].size);
}

void bulla_record_encrypt(uint8_t *payload, size_t size, const uint8_t key[BULLA_KEY_SIZE],
                          uint64_t seq, int64_t time)
{
    uint8_t nonce[NONCE_SIZE] = {0};

    put_le(nonce, seq, 8);
    crypto_aead_chacha20poly1305_ietf_encrypt(payload, NULL, payload, size - BULLA_TAG_SIZE,
                                              (const uint8_t *)&time, 8, NULL, nonce, key);
}

bulla_status bulla_record_decrypt(uint8_t *plain, const uint8_t *payload, size_t size,
                                  const uint8_t key[BULLA_KEY_SIZE], uint64_t seq, int64_t time)
{
    uint8_t nonce[NONCE_SIZE] = {0};

    if (size < BULLA_TAG_SIZE)
        return BULLA_MALFORMED;
    put_le(nonce, seq, 8);
    if (crypto_aead_chacha20poly1305_ietf_decrypt(plain, NULL, NULL, payload, size,
                                                  (const uint8_t *)&time, 8, nonce, key))
        return BULLA_ALTERED;
    return BULLA_OK;
}

void bulla_record_decrypt_sealed(uint8_t *plain, const uint8_t *payload, size_t size,
                                 const uint8_t key[BULLA_KEY_SIZE], uint64_t seq)
{
    uint8_t nonce[NONCE_SIZE] = {0};

    put_le(nonce, seq, 8);
    /* Block 0 of the stream keys the tag (RFC 8439). */
    crypto_stream_chacha20_ietf_xor_ic(plain, payload, size - BULLA_TAG_SIZE, nonce, 1, key);
}

bulla_status bulla_fields_open(bulla_fields *fields, const bulla_layout *layout,
                               const uint8_t *plain, size_t size)
{
    cursor in = {plain, size, false};
    uint64_t variable = 0;
    bool pad = false;

    *fields = (bulla_fields){.columns = layout->columns, .nulls = take(&in, bitmap_size(layout))};
    fields->slot = in.at;
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->columns[i].kind == BULLA_VARIABLE) {
            pad = true;
            variable += take_le(&in, 4);
        } else {
            take(&in, layout->columns[i].size);
        }
    }
    fields->variable = in.at;
    if (in.failed || in.left != (pad ? padded(variable) : 0) + BULLA_TAG_SIZE)
        return BULLA_MALFORMED;
    return BULLA_OK;
}

bulla_value bulla_fields_next(bulla_fields *fields)
{
    const size_t i = fields->next++;
    bulla_value value = {fields->slot, fields->columns[i].size};

    fields->slot += value.size;
    if (fields->columns[i].kind == BULLA_VARIABLE) {
        value = (bulla_value){fields->variable, (uint32_t)load_le(value.bytes, 4)};
        fields->variable += value.size;
    }
    return fields->nulls[i / 8] >> i % 8 & 1 ? (bulla_value){NULL, 0} : value;
}
