/* Little-endian integers and a bounded cursor, for the core's codecs. */
#ifndef BULLA_BYTES_H
#define BULLA_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Bulla's codecs need a little-endian processor"
#endif

/* Even when optimising for size: with a constant size, each is a load or a store and no call. */
#define CODEC_INLINE static inline __attribute__((always_inline))

CODEC_INLINE uint64_t load_le(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, bytes, size);
    return value;
}

/* Of 2, 4 or 8 bytes. */
CODEC_INLINE int64_t load_signed(const uint8_t *bytes, size_t size)
{
    if (size == 2)
        return (int16_t)load_le(bytes, 2);
    return size == 4 ? (int32_t)load_le(bytes, 4) : (int64_t)load_le(bytes, 8);
}

/* A board's memcmp and memcpy take a byte at a time, which tells on what each record needs. */
static inline bool same_16_bytes(const uint8_t a[16], const uint8_t b[16])
{
    return load_le(a, 8) == load_le(b, 8) && load_le(a + 8, 8) == load_le(b + 8, 8);
}

/* For public hashes only: it is not constant-time. */
static inline bool same_hash(const uint8_t a[32], const uint8_t b[32])
{
    return memcmp(a, b, 32) == 0;
}

/* The put functions return the position after what they wrote. */
CODEC_INLINE uint8_t *put_bytes(uint8_t *out, const void *bytes, size_t size)
{
    memcpy(out, bytes, size);
    return out + size;
}

CODEC_INLINE uint8_t *put_le(uint8_t *out, uint64_t value, size_t size)
{
    return put_bytes(out, &value, size);
}

static inline void copy_hash(uint8_t out[32], const uint8_t hash[32])
{
    put_le(out, load_le(hash, 8), 8);
    put_le(out + 8, load_le(hash + 8, 8), 8);
    put_le(out + 16, load_le(hash + 16, 8), 8);
    put_le(out + 24, load_le(hash + 24, 8), 8);
}

/* Reading past the end sets `failed` and yields zeros, so a parser checks once, at its end. */
typedef struct {
    const uint8_t *at;
    size_t left;
    bool failed;
} cursor;

static inline const uint8_t *take(cursor *in, size_t size)
{
    if (in->failed || size > in->left) {
        in->failed = true;
        return NULL;
    }
    in->at += size;
    in->left -= size;
    return in->at - size;
}

static inline void take_bytes(void *out, cursor *in, size_t size)
{
    const uint8_t *bytes = take(in, size);

    if (bytes)
        memcpy(out, bytes, size);
    else
        memset(out, 0, size);
}

static inline uint64_t take_le(cursor *in, size_t size)
{
    const uint8_t *bytes = take(in, size);

    return bytes ? load_le(bytes, size) : 0;
}

#endif
