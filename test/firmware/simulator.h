/* A world for one device: flash that loses power, a bad network, and a gateway that checks all. */
#ifndef BULLA_TEST_SIMULATOR_H
#define BULLA_TEST_SIMULATOR_H

#include <string.h>

#include "bulla/chain.h"
#include "bulla/cipher.h"
#include "bulla/device.h"
#include "support/check.h"

#define SECOND INT64_C(1000000)
#define BOOT_TIME (1700000040 * SECOND)
#define BLOCK 1024
#define BLOCKS 44
#define MAX_RECORDS 2048
#define MAX_USES 16384
#define QUEUE 128
#define PAYLOAD 21
#define MESSAGE 768

typedef struct {
    uint8_t bytes[MESSAGE];
    size_t size;
} packet;

typedef struct {
    packet packets[QUEUE];
    size_t count;
} queue;

/* One use of a key stream: an incarnation, and a record's or a node's position. */
typedef struct {
    uint8_t incarnation[BULLA_INCARNATION_SIZE];
    uint64_t position;
} use;

static struct {
    uint64_t seed;
    int64_t now;
    uint8_t flash[BLOCKS * BLOCK];
    bool written[BLOCKS * BLOCK];
    bool ecc, torn[BLOCKS * BLOCK]; /* with ECC, reading a torn cell is an error */
    uint32_t bus_faults;            /* per cent of reads that fail, whatever they read */
    uint8_t write_size, erased;
    uint32_t operations, cut_at; /* power fails during that write or erasure */
    bool dark, offline;
    uint32_t faults; /* per cent, for each of loss, repetition, reordering and corruption */
    queue up, down;
    use uses[MAX_USES];
    size_t use_count;
    uint32_t frames_sent;

    bulla_chain chain;
    uint8_t records[MAX_RECORDS][BULLA_PACK_HEADER + PAYLOAD];
    bool held[MAX_RECORDS];
    packet nodes[MAX_RECORDS][12], seals[MAX_RECORDS];
    int32_t values[MAX_RECORDS]; /* decrypted from accepted epochs */

    int64_t seal_within;
    uint8_t blob[512], message[MESSAGE];
    uint64_t memory[256];
    bulla_identity identity;
    bulla_device_config config;
    bulla_device device;
} world;

static inline bool chance(uint32_t per_cent)
{
    return next_random(&world.seed) % 100 < per_cent;
}

static inline bool read_flash(void *context, uint32_t offset, uint8_t *bytes, size_t size)
{
    (void)context;
    CHECK(offset + size <= sizeof world.flash);
    if (world.dark || (world.ecc && memchr(world.torn + offset, true, size)) ||
        (world.bus_faults && chance(world.bus_faults))) {
        memset(bytes, world.erased, size);
        return false;
    }
    memcpy(bytes, world.flash + offset, size);
    return true;
}

/* Of the words that an operation was to change, one or all from there on have a wrong code. */
static inline void tear(uint32_t offset, size_t size)
{
    const size_t at = next_random(&world.seed) % size / world.write_size * world.write_size;
    const size_t length = chance(50) ? world.write_size : size - at;

    memset(world.torn + offset + at, true, length);
    memset(world.written + offset + at, true, length);
}

/* A cut leaves none, all, a prefix or a scatter of the bytes changed. */
static inline bool change_flash(uint32_t offset, const uint8_t *bytes, size_t size)
{
    CHECK(!world.dark && offset + size <= sizeof world.flash);
    world.dark = ++world.operations == world.cut_at;
    if (!world.dark) {
        bytes ? memcpy(world.flash + offset, bytes, size)
              : memset(world.flash + offset, world.erased, size);
        memset(world.written + offset, bytes != NULL, size);
        memset(world.torn + offset, false, size);
        return true;
    }
    const uint32_t way = next_random(&world.seed) % 4;
    const size_t prefix = way == 2 ? next_random(&world.seed) % size : way * size;

    for (size_t i = 0; i < size && i < prefix; i++) {
        if (way == 3 && chance(50))
            continue;
        world.flash[offset + i] = bytes ? bytes[i] : world.erased;
        world.written[offset + i] = bytes && bytes[i] != world.erased;
    }
    if (world.ecc)
        tear(offset, size);
    return false;
}

/* Counts what was encrypted even if the write then fails: the bytes may have reached the flash. */
static inline void note_use(const uint8_t *item, size_t size)
{
    use *next = &world.uses[world.use_count];
    bulla_frame_record read;
    bulla_frame frame;
    bulla_node node;
    uint32_t frame_size;

    memcpy(&frame_size, item, 4);
    if (frame_size > size - 4 || bulla_frame_parse(&frame, item + 4, frame_size))
        return;
    if (!bulla_frame_read_record(&read, &frame)) {
        memcpy(next->incarnation, world.device.writer.open.incarnation, BULLA_INCARNATION_SIZE);
        next->position = read.record.seq;
    } else if (frame.kind == BULLA_FRAME_NODE &&
               !bulla_entry_parse(&node, frame.body, frame.size) && node.summary_size) {
        memcpy(next->incarnation, node.incarnation, BULLA_INCARNATION_SIZE);
        next->position = (uint64_t)(node.height + 1) << 32 | node.epoch;
    } else {
        return;
    }
    for (const use *earlier = world.uses; earlier < next; earlier++)
        CHECK(earlier->position != next->position ||
              memcmp(earlier->incarnation, next->incarnation, BULLA_INCARNATION_SIZE) != 0);
    CHECK(++world.use_count < MAX_USES);
}

static inline bool write_flash(void *context, uint32_t offset, const uint8_t *bytes, size_t size)
{
    (void)context;
    CHECK(offset % world.write_size == 0 && size % world.write_size == 0);
    CHECK(!memchr(world.written + offset, true, size));
    if (size > 32)
        note_use(bytes, size);
    return change_flash(offset, bytes, size);
}

static inline bool erase_flash(void *context, uint32_t offset, size_t size)
{
    (void)context;
    CHECK(offset % BLOCK == 0 && size == BLOCK);
    return change_flash(offset, NULL, size);
}

static inline void push(queue *line, const uint8_t *frame, size_t size)
{
    for (int copies = 1 + chance(world.faults); copies && line->count < QUEUE; copies--) {
        packet *last = &line->packets[line->count];

        if (world.offline || chance(world.faults))
            continue;
        CHECK(size <= sizeof last->bytes);
        memcpy(last->bytes, frame, last->size = size);
        if (chance(world.faults))
            last->bytes[next_random(&world.seed) % size] ^= 1U << next_random(&world.seed) % 8;
        line->count++;
    }
}

static inline size_t pop(queue *line, uint8_t *frame)
{
    if (!line->count)
        return 0;
    packet *chosen =
        &line->packets[chance(world.faults) ? next_random(&world.seed) % line->count : 0];
    const size_t size = chosen->size;

    memcpy(frame, chosen->bytes, size);
    memmove(chosen, chosen + 1, (size_t)(&line->packets[--line->count] - chosen) * sizeof *chosen);
    return size;
}

static inline bool send_frame(void *context, const uint8_t *frame, size_t size)
{
    (void)context;
    if (chance(world.faults))
        return false;
    world.frames_sent++;
    push(&world.up, frame, size);
    return true;
}

static inline size_t receive_frame(void *context, uint8_t *frame)
{
    (void)context;
    return pop(&world.down, frame);
}

static inline int64_t read_clock(void *context)
{
    (void)context;
    return world.now;
}

static inline void tell_device(bulla_frame_kind kind, const void *body, size_t size)
{
    bulla_address address = {.device = world.chain.device};
    uint8_t frame[BULLA_FRAME_DOWN_MAX];

    memcpy(address.table, world.chain.table, sizeof address.table);
    memcpy(frame + BULLA_FRAME_HEADER, body, size);
    push(&world.down, frame, bulla_frame_close(frame, &address, kind, size));
}

static inline bool accept_next_epoch(void)
{
    const uint32_t epoch = world.chain.epochs;
    bulla_range_key range = {.generation = 0};
    uint8_t bundle[8192], key[BULLA_KEY_SIZE], plain[PAYLOAD];
    size_t size = sizeof(bulla_seal);
    bulla_record record;
    bulla_seal seal;
    bulla_node leaf;

    if (bulla_seal_parse(&seal, world.seals[epoch].bytes, world.seals[epoch].size))
        return false;
    memcpy(bundle, &seal, sizeof seal);
    for (int height = 0; height <= __builtin_ctz(epoch + 1); height++) {
        const packet *node = &world.nodes[epoch][height];

        if (!node->size)
            return false;
        memcpy(bundle + size, node->bytes, node->size);
        size += node->size;
    }
    bulla_pack pack = {world.records[seal.first_seq], seal.rows * sizeof world.records[0]};

    memcpy(&leaf, bundle + sizeof seal, sizeof leaf);
    if (bulla_pack_check(pack, &seal, &leaf))
        return false;
    CHECK(!bulla_chain_extend(&world.chain, bundle, size, world.identity.public_key));
    memcpy(range.key, world.identity.range_key, BULLA_KEY_SIZE);
    CHECK(!seal.rows || !bulla_epoch_key(key, &seal, &(bulla_keys){&range, 1}));
    while (bulla_pack_next(&record, &pack)) {
        CHECK(!bulla_record_decrypt(plain, record.payload, PAYLOAD, key, record.seq, record.time));
        memcpy(&world.values[record.seq], plain + 1, 4);
    }
    return true;
}

/* Whatever is sent twice must be the same bytes. */
static inline void keep(packet *place, const bulla_frame *frame)
{
    CHECK(!place->size || memcmp(place->bytes, frame->body, frame->size) == 0);
    memcpy(place->bytes, frame->body, place->size = frame->size);
}

static inline void take_frame(const bulla_frame *frame)
{
    bulla_frame_record read;
    bulla_node node;

    if (frame->kind == BULLA_FRAME_RECORD) {
        CHECK(!bulla_frame_read_record(&read, frame) && read.record.seq < MAX_RECORDS - 1);
        CHECK(read.record.size == PAYLOAD);
        bulla_pack_put(world.records[read.record.seq], &read.record);
        world.held[read.record.seq] = true;
        return;
    }
    CHECK(frame->kind == BULLA_FRAME_NODE || frame->kind == BULLA_FRAME_SEAL);
    /* A seal has its epoch where a node does. */
    memcpy(&node, frame->body, sizeof node);
    CHECK(node.epoch < MAX_RECORDS - 1);
    keep(frame->kind == BULLA_FRAME_SEAL ? &world.seals[node.epoch]
                                         : &world.nodes[node.epoch][node.height],
         frame);
}

static inline void take_batch(const bulla_frame *batch)
{
    for (size_t at = 0; at < batch->size;) {
        uint32_t size;

        memcpy(&size, batch->body + at + 1, 4);
        const bulla_frame frame = {batch->address, batch->body[at], batch->body + at + 5, size};

        CHECK((at += 5 + size) <= batch->size);
        take_frame(&frame);
    }
}

static inline void run_gateway(void)
{
    uint8_t bytes[MESSAGE];
    bulla_frame frame;
    bool heard = false;

    for (size_t size; (size = pop(&world.up, bytes));) {
        if (bulla_frame_parse(&frame, bytes, size))
            continue;
        heard = true;
        CHECK((frame.kind == BULLA_FRAME_BATCH) == (world.config.message != NULL));
        world.config.message ? take_batch(&frame) : take_frame(&frame);
    }
    if (!heard)
        return;
    while (accept_next_epoch()) {
    }
    bulla_ack ack = {world.chain.next_seq, world.chain.epochs, {0}};

    while (world.held[ack.next_seq])
        ack.next_seq++;
    memcpy(ack.seal, world.chain.previous, sizeof ack.seal);
    tell_device(BULLA_FRAME_ACK, &ack, sizeof ack);
}

static inline uint8_t *put_section(uint8_t *out, uint16_t type, const void *bytes, uint32_t size)
{
    memcpy(out, &type, 2);
    memcpy(out + 2, &size, 4);
    memcpy(out + 6, bytes, size);
    return out + 6 + size;
}

/* A table of one integer column, with one term of the given scheme. */
static inline void provision(bulla_scheme scheme)
{
    static const uint8_t seed[BULLA_KEY_SIZE] = {7};
    const bulla_term_spec term = {.id = 9, .scheme = scheme, .width = 4, .key = {5}};
    uint8_t *out = world.blob + sizeof world.identity;

    bulla_device_public_key(world.identity.public_key, seed);
    memcpy(world.blob, &world.identity, sizeof world.identity);
    out = put_section(out, BULLA_SECTION_COLUMNS, &(bulla_column){BULLA_EXACT, 4}, 2);
    out = put_section(out, BULLA_SECTION_RULES, &(bulla_rule){.flags = 0}, sizeof(bulla_rule));
    out = put_section(out, BULLA_SECTION_TERMS, &term, sizeof term);
    out = put_section(out, BULLA_SECTION_SEED, seed, sizeof seed);
    if (world.seal_within)
        out = put_section(out, BULLA_SECTION_SEAL_WITHIN, &world.seal_within, 8);
    const uint32_t crc = bulla_crc32(0, world.blob, (size_t)(out - world.blob));

    memcpy(out, &crc, 4);
    world.config.blob_size = (size_t)(out - world.blob) + 4;
}

/* The flash comes from the factory with noise in it, and the board has no entropy. */
static inline void create_world(uint64_t seed, uint32_t epoch_rows)
{
    world.seed = seed;
    world.write_size = 1U << seed % 6;
    world.erased = seed % 5 ? 0xff : 0;
    for (size_t i = 0; i < sizeof world.flash; i += 4)
        memcpy(world.flash + i, &(uint32_t){(uint32_t)next_random(&world.seed)}, 4);
    memset(world.written, true, sizeof world.written);
    world.operations = world.cut_at = world.faults = world.frames_sent = 0;
    world.up.count = world.down.count = world.use_count = 0;
    world.offline = world.ecc = false;
    world.bus_faults = 0;
    world.seal_within = 0;
    memset(world.torn, false, sizeof world.torn);
    memset(world.held, 0, sizeof world.held);
    memset(world.records, 0, sizeof world.records);
    for (size_t epoch = 0; epoch < MAX_RECORDS; epoch++) {
        world.seals[epoch].size = 0;
        for (size_t height = 0; height < 12; height++)
            world.nodes[epoch][height].size = 0;
    }
    world.chain = (bulla_chain){.owner = {1}, .table = {2}, .device = 3};
    world.identity = (bulla_identity){.magic = {'B', 'D', 'E', 'V'},
                                      .version = BULLA_PROVISION_VERSION,
                                      .device = 3,
                                      .epoch_length = 3600 * SECOND,
                                      .epoch_rows = epoch_rows,
                                      .id = {4},
                                      .owner = {1},
                                      .table = {2},
                                      .range_key = {6}};
    world.config = (bulla_device_config){.blob = world.blob,
                                         .memory = world.memory,
                                         .memory_size = sizeof world.memory,
                                         .storage = {NULL, read_flash, write_flash, erase_flash,
                                                     BLOCK, BLOCKS, world.write_size, world.erased},
                                         .transport = {NULL, send_frame, receive_frame},
                                         .clock = {NULL, read_clock}};
    provision(BULLA_SCHEME_PADDED);
}

static inline void use_messages(uint32_t interval_ms)
{
    world.config.message = world.message;
    world.config.message_size = sizeof world.message;
    world.config.message_interval_ms = interval_ms;
}

/* The clock has no battery: it shows the same time at every start. */
static inline bulla_status power_on(void)
{
    world.dark = false;
    world.now = BOOT_TIME;
    return bulla_device_init(&world.device, &world.config);
}

static inline bulla_progress progress(void)
{
    bulla_progress now;

    bulla_device_progress(&now, &world.device);
    return now;
}

static inline bulla_status append(int32_t value)
{
    return bulla_device_append(&world.device, world.now, &(bulla_value){(uint8_t *)&value, 4});
}

static inline bulla_status step(void)
{
    run_gateway();
    world.now += SECOND / 2;
    return bulla_device_poll(&world.device);
}

static inline void drain(void)
{
    CHECK(!progress().open_records || !bulla_device_seal(&world.device));
    for (int steps = 0; progress().acknowledged < progress().epochs; steps++)
        CHECK(steps < 20000 && !step());
}

#endif
