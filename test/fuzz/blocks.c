/* Columnar epochs: from a lying server, and from a writer that signs anything. */
#include "bulla/cipher.h"
#include "bulla/host/columnar.h"
#include "bulla/host/encoding.h"
#include "history.h"

#define ROWS 40
#define BLOCKS (COLUMN_COUNT + 1)
#define ROOM 4096
#define MOST_ROWS 512

static const bulla_column KINDS[] = {{BULLA_EXACT, 2},  {BULLA_EXACT, 4},   {BULLA_EXACT, 8},
                                     {BULLA_EXACT, 16}, {BULLA_FIXED, 1},   {BULLA_FIXED, 4},
                                     {BULLA_FIXED, 8},  {BULLA_VARIABLE, 4}};
static const bulla_layout LAYOUT = {COLUMNS, 1000, 16, COLUMN_COUNT, 1, 1, 0};

static bulla_codec *codec;
static bulla_decoded decoded;
static epoch honest;
static bulla_pack honest_blocks[BULLA_MAX_BLOCKS];
static bulla_array honest_arrays[COLUMN_COUNT];
static bulla_table honest_rows;
static uint8_t epoch_key[BULLA_KEY_SIZE];

static bulla_array new_array(bulla_column column, size_t rows, size_t bytes)
{
    const bool variable = column.kind == BULLA_VARIABLE;

    return (bulla_array){calloc((rows + 7) / 8, 1),
                         calloc(variable ? bytes : rows * column.size, 1),
                         variable ? calloc(rows + 1, 4) : NULL, 0, column.size};
}

static void free_array(bulla_array *array)
{
    free(array->validity);
    free(array->data);
    free(array->offsets);
}

static void check_same(const bulla_array *a, const bulla_array *b, bulla_column column, size_t rows)
{
    for (size_t row = 0; row < rows; row++) {
        const bulla_value x = bulla_array_value(a, column, row);
        const bulla_value y = bulla_array_value(b, column, row);

        CHECK(!x.bytes == !y.bytes && x.size == y.size);
        CHECK(!x.bytes || !memcmp(x.bytes, y.bytes, x.size));
    }
}

static field encode(const bulla_array *array, bulla_column column, size_t rows)
{
    static uint8_t out[BULLA_MAX_ENCODED];
    const size_t size = bulla_column_encode(out, &decoded, array, column, rows);

    CHECK(size <= bulla_encoded_limit(column, rows));
    return copy_of(out, size);
}

static void check_round_trip(const bulla_array *array, bulla_column column, size_t rows)
{
    const field encoded = encode(array, column, rows);

    CHECK(!bulla_column_decode(&decoded, pack_of(encoded), column, rows));
    bulla_array again = new_array(column, rows, decoded.bytes.size);

    bulla_column_put(&again, 0, &decoded, column, rows, NULL);
    check_same(array, &again, column, rows);
    free_array(&again);
    free(encoded.bytes);
}

/* Any bits, as the values of a column, come back. The second field says which are NULL. */
static bool any_values(uint8_t variant, field fields[FIELDS])
{
    const bulla_column column = KINDS[variant % (COUNT(KINDS) - 1)];
    const size_t rows = fields[0].size / column.size;
    const bulla_array array = {8 * fields[1].size >= rows ? fields[1].bytes : NULL, fields[0].bytes,
                               NULL, 0, column.size};

    if (!rows || rows > BULLA_MAX_EPOCH_ROWS)
        return false;
    check_round_trip(&array, column, rows);
    return true;
}

/* The second field has the count of rows. */
static bool any_encoding(uint8_t variant, field fields[FIELDS])
{
    const bulla_column column = KINDS[variant % COUNT(KINDS)];
    const size_t rows =
        1 + take_le(&(cursor){fields[1].bytes, fields[1].size, false}, 2) % MOST_ROWS;

    if (bulla_column_decode(&decoded, pack_of(fields[0]), column, rows))
        return false;
    bulla_array array = new_array(column, rows, decoded.bytes.size);

    bulla_column_put(&array, 0, &decoded, column, rows, NULL);
    check_round_trip(&array, column, rows);
    free_array(&array);
    return true;
}

/* The bits of `wanted` are the columns to read. */
static bool read_epoch(const bulla_seal *seal, field pack, uint8_t wanted, int64_t last,
                       bool truthful)
{
    bulla_array arrays[COLUMN_COUNT];
    bulla_table table = new_table(arrays, ROWS, ROOM);
    bulla_hashed_node leaf = {.node = honest.leaf};
    const int64_t sizes[] = {sizeof *seal, (int64_t)pack.size};
    uint8_t *sent = malloc(sizeof *seal + pack.size);
    bulla_epochs given = {&leaf, &KEYS, sent, sizes, 1, 0};
    int64_t devices[ROWS];

    CHECK(sent);
    put_bytes(put_bytes(sent, seal, sizeof *seal), pack.bytes, pack.size);
    bulla_epoch_hash(leaf.node.left, seal);
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        if (!(wanted >> i & 1)) {
            free_array(&arrays[i]);
            arrays[i] = (bulla_array){0};
        }
    }
    const bulla_status status =
        bulla_epochs_read(&table, devices, ROOM, codec, &LAYOUT, &given, INT64_MIN, last);

    for (size_t i = 0; truthful && !status && i < COLUMN_COUNT; i++)
        if (arrays[i].data)
            check_same(&arrays[i], &honest_arrays[i], COLUMNS[i], table.count);
    CHECK(!truthful || status ||
          (table.count && !memcmp(table.times, honest_rows.times, 8 * table.count)));
    free_table(&table);
    free(sent);
    return !status;
}

static bool served_pack(uint8_t variant, field fields[FIELDS])
{
    const bool whole = !bulla_epoch_check(pack_of(fields[0]), &honest.seal, &honest.leaf);

    CHECK(whole == same(fields[0], honest.pack));
    return read_epoch(&honest.seal, fields[0], variant, variant & 128 ? 100 : INT64_MAX, true);
}

static void block_xor(uint8_t *bytes, size_t size, size_t index)
{
    const uint8_t nonce[12] = {[0] = (uint8_t)index, [8] = 1};

    crypto_stream_chacha20_ietf_xor(bytes, bytes, size, nonce, epoch_key);
}

/* The field is the plaintext of one block, which is then encrypted and signed. */
static bool signed_block(uint8_t variant, field fields[FIELDS])
{
    uint8_t *pack = malloc(honest.pack.size + fields[0].size),
            *out = pack + bulla_index_size(BLOCKS);
    bulla_merkle tree = {0};
    bulla_seal seal = honest.seal;
    bulla_node leaf = honest.leaf;

    CHECK(pack);
    for (size_t i = 0; i < BLOCKS; i++) {
        const bool replaced = i == variant % BLOCKS;
        const bulla_pack block = replaced ? pack_of(fields[0]) : honest_blocks[i];

        out = put_bytes(put_le(out, block.size, BULLA_BLOCK_PREFIX), block.bytes, block.size);
        if (replaced)
            block_xor(out - block.size, block.size, i);
    }
    bulla_index_write(pack, BLOCKS, &tree);
    bulla_merkle_root(seal.digest, &tree);
    bulla_epoch_hash(leaf.left, &seal);
    const field made = {pack, (size_t)(out - pack)};
    const bool read = read_epoch(&seal, made, 255, variant & 128 ? 100 : INT64_MAX, false);
    bulla_writer writer = new_writer(&LAYOUT);

    memcpy(writer.key, epoch_key, sizeof epoch_key);
    CHECK(!bulla_columnar_replay(&writer, codec, &seal, &leaf, pack_of(made)) || !read);
    free(writer.work);
    free(pack);
    return read;
}

static parser *pick(uint8_t number)
{
    static parser *const parsers[] = {any_values, any_encoding, served_pack, signed_block};

    return parsers[number % COUNT(parsers)];
}

static void make_rows(void)
{
    uint64_t state = 1;

    honest_rows = new_table(honest_arrays, ROWS, ROOM);
    for (size_t row = 0; row < ROWS; row++) {
        const double reading = row == 7 ? -0.0 : (double)(next_random(&state) % 900) / 10;
        int32_t *offsets = honest_arrays[1].offsets + row;

        honest_rows.times[row] = (int64_t)(10 * row + next_random(&state) % 3);
        put_le(honest_arrays[0].data + 2 * row, next_random(&state) % 5, 2);
        memset(honest_arrays[1].data + *offsets, 'a', row % 2 * 50);
        offsets[1] = *offsets + (int32_t)(row % 2 * 50);
        put_le(honest_arrays[2].data + 16 * row + 5, next_random(&state), 4);
        put_bytes(honest_arrays[3].data + 8 * row, &reading, 8);
    }
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        memset(honest_arrays[i].validity, i ? 0xff : 0xdb, ROWS / 8);
}

static void write_epoch(void)
{
    static uint8_t slots[BULLA_MAX_PEAKS * SLOT], bundle[sizeof slots];
    bulla_memory_peaks peaks = {slots, SLOT, {bundle, 0, sizeof bundle}};
    bulla_writer writer = new_writer(&LAYOUT);
    bulla_rows rows = {.times = honest_rows.times, .columns = honest_arrays, .count = ROWS};
    size_t count, room;

    CHECK(!bulla_columnar_measure(&count, &room, &LAYOUT, &rows) && count == ROWS);
    bulla_buffer pack = {malloc(room), 0, room};

    CHECK(pack.bytes && !bulla_columnar_write(&writer, &pack, codec, &rows, count));
    CHECK(!bulla_batch_seal(&writer, &peaks, 0, NULL));
    honest.pack = (field){pack.bytes, pack.size};
    memcpy(&honest.seal, bundle, sizeof honest.seal);
    memcpy(&honest.leaf, bundle + sizeof honest.seal, sizeof honest.leaf);
    CHECK(!bulla_epoch_key(epoch_key, &honest.seal, &KEYS));
    CHECK(
        !bulla_blocks_check(honest_blocks, pack_of(honest.pack), &honest.seal, &honest.leaf, NULL));
    free(writer.work);
}

/* The times and the first column. Their siblings are the pair of the next two, and the last. */
static void seed_selection(void)
{
    const uint8_t *tree = honest.pack.bytes + 1 + 4 * (BLOCKS + 1);
    const uint8_t *start = honest_blocks[0].bytes - BULLA_BLOCK_PREFIX;
    uint8_t selection[ROOM] = {0};
    uint8_t *out = put_bytes(selection + 1, start,
                             (size_t)(honest_blocks[1].bytes + honest_blocks[1].size - start));

    out = put_bytes(out, tree + (5 + 1) * BULLA_HASH_SIZE, BULLA_HASH_SIZE);
    out = put_bytes(out, tree + (5 + 3 + 1) * BULLA_HASH_SIZE, BULLA_HASH_SIZE);
    SEED(served_pack, 1, {selection, (size_t)(out - selection)});
}

static void prepare(void)
{
    uint8_t count[2] = {ROWS - 1};

    CHECK((codec = bulla_codec_new()));
    bulla_range_root(&root_key, (uint8_t[BULLA_KEY_SIZE]){7}, 0);
    make_rows();
    write_epoch();
    SEED(served_pack, 15, honest.pack);
    SEED(served_pack, 128 + 15, honest.pack);
    seed_selection();
    for (size_t i = 0; i < BLOCKS; i++) {
        const field plain = copy_of(honest_blocks[i].bytes, honest_blocks[i].size);

        block_xor(plain.bytes, plain.size, i);
        SEED(signed_block, i, plain);
        free(plain.bytes);
    }
    for (size_t kind = 0; kind < COUNT(KINDS); kind++) {
        bulla_array array = honest_arrays[KINDS[kind].kind == BULLA_VARIABLE ? 1 : 3];

        array.stride = KINDS[kind].size;
        array.data = KINDS[kind].size == 16 ? honest_arrays[2].data : array.data;
        const field encoded = encode(&array, KINDS[kind], ROWS);

        SEED(any_encoding, kind, encoded, {count, sizeof count});
        SEED(any_values, kind, {honest_arrays[3].data, 8 * ROWS},
             {honest_arrays[0].validity, ROWS / 8});
        free(encoded.bytes);
    }
}
