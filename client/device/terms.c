#include "terms.h"

#include <sodium/utils.h>

#include "../bytes.h"
#include "bulla/comb.h"
#include "bulla/elgamal.h"
#include "bulla/padded.h"
#include "bulla/tokens.h"

typedef struct {
    uint32_t id;
    uint8_t scheme, column, form;
    union {
        bulla_token_key token;
        bulla_padder padder;
        struct {
            uint8_t stream[BULLA_KEY_SIZE];
            const uint8_t *combs;
        } elgamal;
    };
} term;

_Static_assert(sizeof(term) == 128, "generated headers count on this size");

static size_t count_of(const bulla_provision *provision)
{
    return provision->terms.size / sizeof(bulla_term_spec);
}

static void read_spec(bulla_term_spec *spec, const bulla_provision *provision, size_t i)
{
    memcpy(spec, provision->terms.bytes + i * sizeof *spec, sizeof *spec);
}

size_t bulla_terms_memory_size(const bulla_provision *provision)
{
    return count_of(provision) * sizeof(term);
}

size_t bulla_terms_frame_size(const bulla_provision *provision)
{
    const size_t text = provision->text_size;
    bulla_term_spec spec;
    size_t size = 0;

    for (size_t i = 0; i < count_of(provision); i++) {
        read_spec(&spec, provision, i);
        size += BULLA_FRAME_TERM_HEADER;
        if (spec.scheme == BULLA_SCHEME_PADDED)
            size += BULLA_PADDED_SIZE;
        else if (spec.scheme == BULLA_SCHEME_ELGAMAL)
            size += BULLA_ELGAMAL_NULLABLE_SIZE;
        else
            size += bulla_token_size(&(bulla_token_key){.width = spec.width},
                                     text < BULLA_TOKEN_MAX_VALUE ? text : BULLA_TOKEN_MAX_VALUE);
    }
    sodium_memzero(&spec, sizeof spec);
    return size;
}

void bulla_terms_open(bulla_device *device)
{
    const uint8_t *incarnation = device->writer.incarnation;
    const uint8_t *combs = device->provision.combs.bytes;
    term *terms = device->terms;
    bulla_term_spec spec;

    for (size_t i = 0; i < count_of(&device->provision); i++) {
        read_spec(&spec, &device->provision, i);
        terms[i] =
            (term){.id = spec.id, .scheme = spec.scheme, .column = spec.column, .form = spec.form};
        if (spec.scheme == BULLA_SCHEME_PADDED) {
            bulla_padder_init(&terms[i].padder, spec.key, incarnation);
        } else if (spec.scheme == BULLA_SCHEME_ELGAMAL) {
            bulla_sum_stream(terms[i].elgamal.stream, spec.key, incarnation);
            terms[i].elgamal.combs = combs;
            combs += (size_t)2 * BULLA_COMB_SIZE;
        } else {
            bulla_token_key_init(&terms[i].token, spec.key, spec.width);
        }
    }
    sodium_memzero(&spec, sizeof spec);
}

/* Returns false for a number that needs more than 64 bits. */
static bool to_integer(int64_t *number, bulla_value value)
{
    const uint8_t sign = value.bytes[value.size - 1] >> 7 ? 0xff : 0;

    *number = sign ? -1 : 0;
    memcpy(number, value.bytes, value.size < 8 ? value.size : 8);
    for (size_t i = 8; i < value.size; i++)
        if (value.bytes[i] != sign)
            return false;
    return (*number < 0) == (sign != 0);
}

static size_t put_sum(uint8_t *out, term *sum, bool nullable, uint64_t seq, bulla_value value)
{
    int64_t number = 0;
    const int64_t *present = value.bytes ? &number : NULL;

    if (present && !to_integer(&number, value))
        return 0;
    if (sum->scheme == BULLA_SCHEME_PADDED) {
        bulla_padded_encrypt(out, &sum->padder, seq, present);
        return BULLA_PADDED_SIZE;
    }
    const bulla_elgamal_points key = {bulla_comb_multiply, sum->elgamal.combs,
                                      sum->elgamal.combs + BULLA_COMB_SIZE};

    if (bulla_elgamal_encrypt_with(out, key, nullable, sum->elgamal.stream, seq, present))
        return 0;
    return nullable ? BULLA_ELGAMAL_NULLABLE_SIZE : BULLA_ELGAMAL_SIZE;
}

static size_t put_token(uint8_t *out, const term *token, bulla_value value)
{
    const size_t width = token->token.width;
    uint8_t bytes[16];

    if (!value.bytes || token->form == BULLA_FORM_BYTES)
        return bulla_token_make(out, &token->token, (bulla_sortable){value.bytes, value.size});
    if (token->form == BULLA_FORM_FLOAT) {
        union {
            float narrow;
            double wide;
        } number;

        memcpy(&number, value.bytes, value.size);
        bulla_sortable_float(bytes, value.size == 4 ? (double)number.narrow : number.wide);
    } else {
        const uint8_t sign = value.bytes[value.size - 1] >> 7 ? 0xff : 0;

        /* As bulla_sortable_integer(), for numbers of up to 128 bits. */
        for (size_t i = 0; i < width; i++)
            bytes[width - 1 - i] = (i < value.size ? value.bytes[i] : sign) ^ (i + 1 == width) << 7;
    }
    return bulla_token_make(out, &token->token, (bulla_sortable){bytes, width});
}

uint8_t *bulla_terms_put(uint8_t *out, bulla_device *device, uint64_t seq,
                         const bulla_value *values)
{
    term *terms = device->terms;

    for (size_t i = 0; i < count_of(&device->provision); i++) {
        const bool nullable =
            !(device->provision.rules[terms[i].column].flags & BULLA_RULE_NOT_NULL);
        const bulla_value value = values[terms[i].column];
        uint8_t *bytes = out + BULLA_FRAME_TERM_HEADER;
        const size_t size = terms[i].scheme >= BULLA_SCHEME_PADDED
                                ? put_sum(bytes, &terms[i], nullable, seq, value)
                                : put_token(bytes, &terms[i], value);

        if (size)
            out = put_le(put_le(put_le(out, terms[i].id, 4), terms[i].scheme, 1), size, 2) + size;
    }
    return out;
}

bool bulla_terms_answer(bulla_answer *answer, const bulla_device *device, uint8_t *question,
                        size_t size)
{
    const term *terms = device->terms;
    cursor in = {question, size, false};
    bulla_sortable value;
    size_t below;
    bool equal;

    take_bytes(answer->cookie, &in, sizeof answer->cookie);
    answer->term = (uint32_t)take_le(&in, 4);
    const size_t token_size = (size_t)take_le(&in, 2);
    uint8_t *token = question + (size - in.left);

    if (!take(&in, token_size))
        return false;
    for (size_t i = 0; i < count_of(&device->provision); i++) {
        /* Comparing an equality term's tokens would show their order. */
        if (terms[i].id != answer->term || terms[i].scheme != BULLA_SCHEME_ORDERED)
            continue;
        if (bulla_token_open(&value, &terms[i].token, token, token_size) ||
            bulla_order_choose(&below, &equal, &terms[i].token, value, token + token_size, in.left))
            return false;
        answer->below = (uint16_t)below;
        answer->equal = equal;
        return true;
    }
    return false;
}
