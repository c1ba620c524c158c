/*
 * A provisioning blob: all that one device knows. See docs/guides/devices.md.
 *
 * It is a bulla_identity, then sections, then a CRC-32. A section is its type (2 bytes), its size
 * (4) and its bytes. The structs here are wire formats.
 */
#ifndef BULLA_PROVISION_H
#define BULLA_PROVISION_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/frame.h"
#include "bulla/record.h"

#define BULLA_PROVISION_VERSION 1

typedef struct {
    uint8_t magic[4]; /* "BDEV" */
    uint8_t version;
    uint8_t signing;
    uint16_t key_column;
    uint32_t generation;
    uint32_t device;
    int64_t epoch_length;
    uint32_t epoch_rows; /* an epoch is sealed when it has so many records */
    uint32_t text_size;  /* the most bytes of text and bytea in one record */
    uint32_t filter_size;
    uint32_t filter_height;
    uint8_t id[16]; /* random; it names the journal and seeds incarnations */
    uint8_t owner[BULLA_PUBLIC_KEY_SIZE];
    uint8_t table[BULLA_UUID_SIZE];
    uint8_t manifest[BULLA_HASH_SIZE];
    uint8_t range_key[BULLA_KEY_SIZE]; /* the root of the device's ranges */
    uint8_t public_key[BULLA_PUBLIC_KEY_SIZE];
} bulla_identity;

/* A device skips a type from 128 up that it does not know, and refuses a lower one. */
typedef enum {
    BULLA_SECTION_COLUMNS = 1,     /* a bulla_column for each */
    BULLA_SECTION_RULES = 2,       /* a bulla_rule for each */
    BULLA_SECTION_TERMS = 3,       /* any number of bulla_term_spec */
    BULLA_SECTION_SEED = 4,        /* of the signing key, unless the board made its own */
    BULLA_SECTION_HISTORY = 5,     /* the seal to continue from, and its peaks' entries */
    BULLA_SECTION_COMBS = 6,       /* for each ElGamal term in turn, the combs of H and of K */
    BULLA_SECTION_SEAL_WITHIN = 7, /* microseconds from an append to its seal, in 8 bytes */
    BULLA_SECTION_NAMES = 128,     /* JSON, for hosts */
    BULLA_SECTION_FLOATS = 129     /* the columns again, with BULLA_FLOAT for each float */
} bulla_section;

typedef enum { BULLA_RULE_NOT_NULL = 1, BULLA_RULE_TEXT = 2, BULLA_RULE_RANGE = 4 } bulla_rule_flag;

/* What a column accepts. The bounds are signed integers of the column's size. */
typedef struct {
    uint8_t flags;
    uint8_t least[16];
    uint8_t greatest[16];
} bulla_rule;

/* How a value becomes the sortable bytes of its token. */
typedef enum { BULLA_FORM_INTEGER, BULLA_FORM_FLOAT, BULLA_FORM_BYTES } bulla_form;

typedef struct {
    uint32_t id;
    uint8_t scheme;
    uint8_t column;
    uint8_t form;
    uint8_t width;
    uint8_t key[BULLA_KEY_SIZE]; /* a token's column key, or this device's sum key */
} bulla_term_spec;

/* A view of a blob, which must outlive it. */
typedef struct {
    const uint8_t *identity; /* not aligned */
    bulla_address address;
    bulla_layout layout;
    const bulla_column *plain_columns; /* the layout's, with no BULLA_FLOAT */
    const bulla_rule *rules;
    bulla_pack terms, seed, history, combs, names;
    uint32_t text_size;
    int64_t seal_within; /* 0 for no bound */
} bulla_provision;

/*
 * Returns BULLA_OK, BULLA_MALFORMED, BULLA_UNSUPPORTED, or BULLA_ALTERED for a wrong CRC. A section
 * that is absent has size 0.
 */
BULLA_CHECKED bulla_status bulla_provision_parse(bulla_provision *provision, const uint8_t *blob,
                                                 size_t size);

/*
 * Checks one value for each column, so that nothing is signed which a reader would refuse. Returns
 * BULLA_OK, BULLA_OUT_OF_RANGE, BULLA_MALFORMED for a wrong size or bad UTF-8, or BULLA_TOO_LARGE.
 */
BULLA_CHECKED bulla_status bulla_values_check(const bulla_provision *provision,
                                              const bulla_value *values);

#endif
