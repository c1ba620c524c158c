/* Arithmetic modulo the prime 2^127 - 1, on 32-bit limbs and without branches. */
#ifndef BULLA_P127_H
#define BULLA_P127_H

#include <stdint.h>
#include <string.h>

/* Below 2^127. Zero has two forms, until p127_store. */
typedef struct {
    uint32_t limb[4];
} p127;

#define P127_TOP 0x7fffffffU

/* Drops the top bit of 16 bytes. */
static inline p127 p127_load(const void *bytes)
{
    p127 a;

    memcpy(a.limb, bytes, sizeof a.limb);
    a.limb[3] &= P127_TOP;
    return a;
}

static inline p127 p127_add(p127 a, p127 b)
{
    uint64_t carry = 0;

    for (int i = 0; i < 4; i++, carry >>= 32) {
        carry += (uint64_t)a.limb[i] + b.limb[i];
        a.limb[i] = (uint32_t)carry;
    }
    carry = a.limb[3] >> 31;
    a.limb[3] &= P127_TOP;
    for (int i = 0; i < 4; i++, carry >>= 32) {
        carry += a.limb[i];
        a.limb[i] = (uint32_t)carry;
    }
    return a;
}

static inline p127 p127_negate(p127 a)
{
    return (p127){{~a.limb[0], ~a.limb[1], ~a.limb[2], a.limb[3] ^ P127_TOP}};
}

static inline p127 p127_multiply(p127 a, p127 b)
{
    uint32_t wide[8] = {0};
    p127 high;

    for (int i = 0; i < 4; i++) {
        uint64_t carry = 0;

        for (int j = 0; j < 4; j++, carry >>= 32) {
            carry += (uint64_t)a.limb[i] * b.limb[j] + wide[i + j];
            wide[i + j] = (uint32_t)carry;
        }
        wide[i + 4] = (uint32_t)carry;
    }
    for (int i = 0; i < 4; i++)
        high.limb[i] = wide[i + 4] << 1 | wide[i + 3] >> 31;
    return p127_add(p127_load(wide), high);
}

static inline void p127_store(uint8_t bytes[16], p127 a)
{
    const uint32_t ones = a.limb[0] & a.limb[1] & a.limb[2] & (a.limb[3] | ~P127_TOP);
    const uint32_t keep = (uint32_t)(((uint64_t)ones + 1) >> 32) - 1;

    for (int i = 0; i < 4; i++)
        a.limb[i] &= keep;
    memcpy(bytes, a.limb, sizeof a.limb);
}

#endif
