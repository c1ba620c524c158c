/* Frames in both directions, SLIP, provisioning blobs and journals, each with its CRC put right. */
#include "bulla/tokens.h"
#include "firmware/simulator.h"
#include "fuzz.h"

#define IMAGES 6
#define MAX_BLOCK 2048
/* Far more reads than any journal of this size needs: a device that makes them is in a loop. */
#define MAX_READS 200000

/* A note or a frame in a journal. Its CRC follows its `size` bytes. */
typedef struct {
    uint32_t offset, size;
} object;

/* A device's storage at some moment, with the blob that it was written under. */
typedef struct {
    uint8_t flash[sizeof world.flash], blob[sizeof world.blob];
    bulla_device_config config;
    object objects[1024];
    size_t count;
} image;

static image images[IMAGES];
static struct {
    uint8_t flash[BLOCKS * MAX_BLOCK];
    uint32_t reads;
    bulla_device_config config;
    bulla_device device;
    const field *down;
    size_t down_count;
} board;

static uint8_t *flash_at(uint32_t offset, size_t size)
{
    CHECK(offset + size <= (size_t)board.config.storage.blocks * board.config.storage.block_size);
    return board.flash + offset;
}

static bool read_hook(void *context, uint32_t offset, uint8_t *bytes, size_t size)
{
    (void)context;
    CHECK(++board.reads < MAX_READS);
    return memcpy(bytes, flash_at(offset, size), size);
}

static bool write_hook(void *context, uint32_t offset, const uint8_t *bytes, size_t size)
{
    (void)context;
    return memcpy(flash_at(offset, size), bytes, size);
}

static bool erase_hook(void *context, uint32_t offset, size_t size)
{
    (void)context;
    return memset(flash_at(offset, size), board.config.storage.erased, size);
}

static bool send_hook(void *context, const uint8_t *bytes, size_t size)
{
    bulla_frame frame;

    (void)context;
    CHECK(!bulla_frame_parse(&frame, bytes, size));
    return true;
}

static size_t receive_hook(void *context, uint8_t *bytes)
{
    (void)context;
    if (!board.down_count)
        return 0;
    const field next = *board.down++;

    board.down_count--;
    if (next.size > BULLA_FRAME_DOWN_MAX)
        return 0;
    memcpy(bytes, next.bytes, next.size);
    return next.size;
}

static void mend_crc(field checked)
{
    if (checked.size >= 4)
        put_le(checked.bytes + checked.size - 4, bulla_crc32(0, checked.bytes, checked.size - 4),
               4);
}

static void attach(bulla_device_config config, const field *down, size_t down_count)
{
    board.config = config;
    board.config.storage.read = read_hook;
    board.config.storage.write = write_hook;
    board.config.storage.erase = erase_hook;
    board.config.transport.send = send_hook;
    board.config.transport.receive = receive_hook;
    board.down = down;
    board.down_count = down_count;
}

/* Starts the device in just the memory that it asks for, and has it do all that it can. */
static bool live(field text)
{
    static uint8_t zeros[16];
    bulla_value values[BULLA_MAX_COLUMNS];
    bulla_device *device = &board.device;
    bulla_needs needs;

    CHECK(!bulla_device_needs(&needs, board.config.blob, board.config.blob_size));
    board.config.memory = malloc(board.config.memory_size = needs.memory_size);
    board.reads = 0;
    world.now = BOOT_TIME;
    bool well = !bulla_device_init(device, &board.config);

    for (size_t i = 0; well && i < device->provision.layout.count; i++) {
        const bulla_column column = device->provision.layout.columns[i];

        values[i] = (bulla_value){text.size < column.size ? zeros : text.bytes, column.size};
        if (column.kind == BULLA_VARIABLE)
            values[i] = (bulla_value){text.size ? text.bytes : NULL, (uint32_t)text.size};
    }
    for (int turn = 0; well && turn < 2; turn++, world.now += 5 * SECOND)
        well = !bulla_device_poll(device) && !bulla_device_append(device, world.now, values) &&
               (turn || !bulla_device_seal(device));
    well = well && !bulla_device_init(device, &board.config);
    bulla_device_close(device);
    free(board.config.memory);
    return well;
}

static void put_byte(void *context, uint8_t byte)
{
    field *line = context;

    line->bytes[line->size++] = byte;
}

static bool serial_line(uint8_t variant, field fields[FIELDS])
{
    field line = {malloc(2 * fields[1].size + 2), 0};
    bulla_slip_reader reader = {.size = 0};
    size_t size = 0;

    (void)variant;
    for (size_t i = 0; i < fields[0].size; i++)
        CHECK(bulla_slip_read(&reader, fields[0].bytes[i]) <= sizeof reader.bytes);
    /* No noise costs the packet after it. */
    bulla_slip_write(put_byte, &line, fields[1].bytes, fields[1].size);
    for (size_t i = 0; i < line.size; i++)
        size = bulla_slip_read(&reader, line.bytes[i]);
    CHECK(fields[1].size > sizeof reader.bytes ? !size
                                               : same(fields[1], (field){reader.bytes, size}));
    free(line.bytes);
    return size;
}

static bool frame_up(uint8_t variant, field fields[FIELDS])
{
    bulla_frame_record read;
    bulla_frame_term term;
    bulla_frame frame;
    bulla_seal seal;
    bulla_node node;

    if (!variant)
        mend_crc(fields[0]);
    if (bulla_frame_parse(&frame, fields[0].bytes, fields[0].size))
        return false;
    if (frame.kind == BULLA_FRAME_SEAL)
        return !bulla_seal_parse(&seal, frame.body, frame.size);
    if (frame.kind == BULLA_FRAME_NODE)
        return !bulla_entry_parse(&node, frame.body, frame.size);
    if (frame.kind == BULLA_FRAME_BATCH) {
        bulla_pack batch = {frame.body, frame.size}, rest = batch;
        const size_t count = bulla_frame_next_run(&rest, 256);

        for (size_t i = 0; i < count; i++)
            CHECK(bulla_frame_next(&frame, &batch) && !bulla_frame_read_record(&read, &frame));
        CHECK(batch.size == rest.size);
        return count;
    }
    if (bulla_frame_read_record(&read, &frame))
        return false;
    size_t size = BULLA_FRAME_RECORD_HEADER + read.record.size;

    while (bulla_frame_next_term(&term, &read.terms))
        size += BULLA_FRAME_TERM_HEADER + term.size;
    CHECK(size == frame.size);
    return true;
}

static const image *restore(uint8_t variant, const field *down, size_t down_count)
{
    const image *saved = &images[variant % IMAGES];

    memcpy(board.flash, saved->flash, sizeof saved->flash);
    attach(saved->config, down, down_count);
    return saved;
}

static bool frames_down(uint8_t variant, field fields[FIELDS])
{
    for (size_t i = 0; i < FIELDS; i++)
        mend_crc(fields[i]);
    restore(variant, fields, FIELDS);
    return live((field){NULL, 0});
}

static bool blob(uint8_t variant, field fields[FIELDS])
{
    bulla_device_config config = images[variant % IMAGES].config;
    bulla_needs needs;

    mend_crc(fields[0]);
    if (bulla_device_needs(&needs, fields[0].bytes, fields[0].size) || needs.block_size > MAX_BLOCK)
        return false;
    config.blob = fields[0].bytes;
    config.blob_size = fields[0].size;
    config.storage.block_size = needs.block_size > BLOCK ? MAX_BLOCK : BLOCK;
    config.storage.blocks = sizeof board.flash / config.storage.block_size;
    memset(board.flash, 0, sizeof board.flash);
    attach(config, NULL, 0);
    return live(fields[1]);
}

/* An edit is an object's number (2 bytes), a place in it (2), and 4 bytes to XOR there. */
static bool journal(uint8_t variant, field fields[FIELDS])
{
    const image *saved = restore(variant, fields + 1, 1);

    mend_crc(fields[1]);
    for (cursor in = {fields[0].bytes, fields[0].size, false}; in.left >= 8;) {
        const object edited = saved->objects[take_le(&in, 2) % saved->count];
        uint8_t *bytes = board.flash + edited.offset;
        /* A frame's size comes before it. */
        uint8_t *place = bytes - 4 + take_le(&in, 2) % (edited.size + 1);
        const uint32_t before = bulla_crc32(0, bytes, edited.size);

        if (place < board.flash)
            place = board.flash;
        put_le(place, load_le(place, 4) ^ take_le(&in, 4), 4);
        /* A CRC is linear, so this mends it under any salt. */
        const uint32_t change = variant < 128 ? before ^ bulla_crc32(0, bytes, edited.size) : 0;

        put_le(bytes + edited.size, load_le(bytes + edited.size, 4) ^ change, 4);
    }
    return live((field){NULL, 0});
}

static parser *pick(uint8_t number)
{
    static parser *const parsers[] = {serial_line, frame_up, frames_down, blob, journal};

    return parsers[number % COUNT(parsers)];
}

static void save(image *saved)
{
    bulla_frame frame;

    memcpy(saved->flash, world.flash, sizeof world.flash);
    memcpy(saved->blob, world.blob, sizeof world.blob);
    saved->config = world.config;
    saved->config.blob = saved->blob;
    for (uint32_t at = 0; at + 32 < sizeof world.flash; at += world.write_size) {
        const uint8_t *bytes = world.flash + at;
        const uint32_t size = (uint32_t)load_le(bytes, 4);

        CHECK(saved->count < COUNT(saved->objects));
        if (!at || bulla_crc32(world.device.journal.salt, bytes, 28) == load_le(bytes + 28, 4))
            saved->objects[saved->count++] = (object){at, 28};
        else if (size <= sizeof world.flash - at - 4 && !bulla_frame_parse(&frame, bytes + 4, size))
            saved->objects[saved->count++] = (object){at + 4, size - 4};
    }
}

static field last_of(queue *line)
{
    packet *last = &line->packets[line->count - 1];

    return (field){last->bytes, last->size};
}

static void seed_questions(size_t variant)
{
    uint8_t body[256] = {0}, *out = put_le(body + BULLA_COOKIE_SIZE, 9, 4);
    const uint8_t column_key[BULLA_KEY_SIZE] = {5};
    bulla_token_key key;

    bulla_token_key_init(&key, column_key, 4);
    for (uint8_t i = 0; i < 4; i++) {
        const uint8_t value[4] = {i ? i : 2};
        const size_t size = bulla_token_make(out + 2, &key, (bulla_sortable){value, 4});

        out = put_le(out, size, 2) + size;
    }
    tell_device(BULLA_FRAME_QUESTION, body, (size_t)(out - body));
    SEED(frames_down, variant, last_of(&world.down));
    put_le(put_le(body, BOOT_TIME / world.identity.epoch_length, 8), 2, 1);
    tell_device(BULLA_FRAME_ROUND, body, 9);
    SEED(frames_down, variant, last_of(&world.down));
}

/* A device with text, a float, a filter and every scheme of term, that takes over a history. */
static void seed_wide_blob(uint8_t signing)
{
    static const bulla_column columns[] = {
        {BULLA_EXACT, 16}, {BULLA_VARIABLE, 4}, {BULLA_FIXED, 8}};
    static const bulla_rule rules[] = {
        {BULLA_RULE_RANGE, {0}, {[15] = 0x7f}}, {.flags = BULLA_RULE_TEXT}, {.flags = 0}};
    static const uint8_t signing_seed[BULLA_KEY_SIZE] = {7};
    const bulla_term_spec terms[] = {
        {.id = 1, .scheme = BULLA_SCHEME_PADDED},
        {.id = 2, .scheme = BULLA_SCHEME_EQUALITY, .column = 1, .form = BULLA_FORM_BYTES},
        {3, BULLA_SCHEME_ORDERED, 2, BULLA_FORM_FLOAT, 8, {0}}};
    uint8_t bytes[4096], history[2048], text[] = "\xc3\xbc \xe2\x82\xac \xf0\x9f\x8c\xa7 and more";
    uint8_t *end = put_bytes(history, world.seals[world.chain.epochs - 1].bytes, BULLA_SEAL_SIZE);
    bulla_identity identity = world.identity;

    for (int height = 11; height >= 0; height--) {
        if (world.chain.epochs >> height & 1) {
            const packet *peak = &world.nodes[world.chain.peaks[height].epoch][height];

            end = put_bytes(end, peak->bytes, peak->size);
        }
    }
    identity.signing = signing;
    identity.text_size = 40;
    identity.filter_size = 16;
    identity.key_column = identity.filter_height = 1;
    for (int inherits = 0; inherits < 2; inherits++) {
        uint8_t *out = put_bytes(bytes, &identity, sizeof identity);

        if (inherits) {
            out = put_bytes(bytes, world.blob, world.config.blob_size - 4);
            out = put_section(out, BULLA_SECTION_HISTORY, history, (uint32_t)(end - history));
        } else {
            out = put_section(out, BULLA_SECTION_COLUMNS, columns, sizeof columns);
            out = put_section(out, BULLA_SECTION_RULES, rules, sizeof rules);
            out = put_section(out, BULLA_SECTION_TERMS, terms, sizeof terms);
            out = put_section(out, BULLA_SECTION_SEED, signing_seed, sizeof signing_seed);
            out = put_section(out, BULLA_SECTION_NAMES, "{}", 2);
        }
        SEED(blob, 0, {bytes, (size_t)(out - bytes) + 4}, {text, sizeof text - 1});
    }
}

static void prepare(void)
{
    uint8_t no_edits[16] = {0};

    for (size_t i = 0; i < IMAGES; i++) {
        create_world(i, 3);
        world.identity.signing = i == 1 ? BULLA_SIGNING_GSC : 0;
        provision(i % 2 ? BULLA_SCHEME_ORDERED : BULLA_SCHEME_PADDED);
        CHECK(!power_on());
        /* The later images have gone round the ring, and switched banks. */
        for (size_t record = 0; record < 3 + 20 * i; record++) {
            CHECK(!append((int32_t)record));
            if (record % 3 == 2)
                drain();
        }
        for (int32_t record = 0; record < 5; record++)
            CHECK(!append(record));
        CHECK(!step());
        save(&images[i]);
        for (size_t sent = 0; sent < world.up.count; sent++) {
            const field frame = {world.up.packets[sent].bytes, world.up.packets[sent].size};

            SEED(frame_up, 0, frame);
            if (!i)
                SEED(serial_line, 0, frame, frame);
        }
        run_gateway();
        SEED(frames_down, i, last_of(&world.down));
        SEED(journal, i, {no_edits, sizeof no_edits}, last_of(&world.down));
        SEED(blob, i, {world.blob, world.config.blob_size});
        seed_questions(i);
        seed_wide_blob(i % 4);
    }
}
