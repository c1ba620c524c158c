/*
 * What the C targets share. An input is a byte that picks a parser, a byte that picks a variant,
 * and fields between separators. Each field gets an allocation of its size, so ASan sees its ends.
 */
#ifndef BULLA_TEST_FUZZ_H
#define BULLA_TEST_FUZZ_H

#include <sodium.h>
#include <string.h>

#include "../../client/bytes.h"
#include "bulla/pack.h"
#include "support/check.h"

#define FIELDS 4
#define SEPARATOR "\xde\xad\xfa\xce"
#define SEPARATOR_SIZE 4
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
    uint8_t *bytes;
    size_t size;
} field;

/* Returns whether the input was accepted. */
typedef bool parser(uint8_t variant, field fields[FIELDS]);

/* Each target defines these two. `prepare` makes valid objects, and passes them to seed(). */
static parser *pick(uint8_t number);
static void prepare(void);

static inline field copy_of(const void *bytes, size_t size)
{
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): under ASan it has no readable byte
    const field made = {malloc(size), size};

    CHECK(made.bytes);
    if (size)
        memcpy(made.bytes, bytes, size);
    return made;
}

static inline bulla_pack pack_of(field given)
{
    return (bulla_pack){given.bytes, given.size};
}

static inline bool same(field a, field b)
{
    return a.size == b.size && (!a.size || !memcmp(a.bytes, b.bytes, a.size));
}

static inline bool run(const uint8_t *input, size_t size)
{
    cursor in = {input, size, false};
    parser *const parse = pick((uint8_t)take_le(&in, 1));
    const uint8_t variant = (uint8_t)take_le(&in, 1);
    field fields[FIELDS];

    for (size_t i = 0; i < FIELDS; i++) {
        const uint8_t *end = memmem(in.at, in.left, SEPARATOR, SEPARATOR_SIZE);

        fields[i] = copy_of(in.at, end ? (size_t)(end - in.at) : in.left);
        take(&in, fields[i].size + (end ? SEPARATOR_SIZE : 0));
    }
    const bool accepted = parse(variant, fields);

    for (size_t i = 0; i < FIELDS; i++)
        free(fields[i].bytes);
    return accepted;
}

/* A seed that its parser refuses would leave the code behind the first check unreached. */
static inline void seed(parser *parse, uint8_t variant, const field fields[FIELDS])
{
    static uint8_t input[1 << 16];
    static unsigned written;
    const char *directory = getenv("BULLA_SEEDS");
    uint8_t *out = input + 2;
    char path[4096];

    for (input[0] = 0; pick(input[0]) != parse;)
        input[0]++;
    input[1] = variant;
    for (size_t i = 0; i < FIELDS && fields[i].bytes; i++)
        out = put_bytes(put_bytes(out, fields[i].bytes, fields[i].size), SEPARATOR, SEPARATOR_SIZE);
    const size_t size = (size_t)(out - input);

    if (!run(input, size)) {
        (void)fprintf(stderr, "parser %d refuses a seed of variant %d\n", input[0], variant);
        exit(1);
    }
    if (!directory)
        return;
    CHECK(snprintf(path, sizeof path, "%s/seed-%u", directory, written++) < (int)sizeof path);
    FILE *file = fopen(path, "wb");

    CHECK(file && fwrite(input, 1, size, file) == size && !fclose(file));
}

#define SEED(parse, variant, ...) seed(parse, (uint8_t)(variant), (field[FIELDS]){__VA_ARGS__})

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    CHECK(sodium_init() >= 0);
    prepare();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    run(input, size);
    return 0;
}

#endif
