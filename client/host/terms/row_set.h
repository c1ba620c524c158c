/*
 * The bytes of a row set. Sequence numbers go in words of 64. Each word that has any is a varint,
 * four times its distance from the word before plus its form, and then what that form needs.
 */
#ifndef BULLA_ROW_SET_H
#define BULLA_ROW_SET_H

#include "../../bytes.h"

enum { WORD_MASK = 0, WORD_FULL = 1, WORD_SINGLE = 2 };

#define VARINT_MAX_SIZE 10
#define WORD_MAX_SIZE (VARINT_MAX_SIZE + 8)

/* The records 64 * index + bit, for each bit of the mask. */
typedef struct {
    uint64_t index;
    uint64_t mask;
} row_word;

static inline uint8_t *put_varint(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static inline uint64_t take_varint(cursor *in)
{
    uint64_t value = 0;

    for (int shift = 0; shift < 63; shift += 7) {
        const uint64_t byte = take_le(in, 1);

        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    in->failed = true;
    return 0;
}

/* `next` is the least index that the word may have: 0, or one past that of the word before. */
static inline uint8_t *put_word(uint8_t *out, row_word word, uint64_t next)
{
    const uint64_t distance = (word.index - next) << 2;

    if (word.mask == UINT64_MAX)
        return put_varint(out, distance | WORD_FULL);
    if (word.mask & (word.mask - 1))
        return put_le(put_varint(out, distance | WORD_MASK), word.mask, 8);
    return put_le(put_varint(out, distance | WORD_SINGLE), (uint64_t)__builtin_ctzll(word.mask), 1);
}

static inline row_word take_word(cursor *in, uint64_t next)
{
    const uint64_t head = take_varint(in);
    row_word word = {next + (head >> 2), 0};

    if ((head & 3) == WORD_FULL) {
        word.mask = UINT64_MAX;
    } else if ((head & 3) == WORD_MASK) {
        word.mask = take_le(in, 8);
    } else if ((head & 3) == WORD_SINGLE) {
        const uint64_t bit = take_le(in, 1);

        word.mask = bit < 64 ? UINT64_C(1) << bit : 0;
    }
    in->failed |= !word.mask || word.index >> 57;
    return word;
}

#endif
