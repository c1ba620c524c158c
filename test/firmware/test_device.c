#include "bulla/tokens.h"
#include "simulator.h"

static void start(uint32_t epoch_rows)
{
    create_world(2, epoch_rows);
    CHECK(!power_on());
}

static void test_a_good_network_carries_each_frame_once(void)
{
    start(100);
    for (int i = 0; i < 400; i++)
        CHECK(!append(i) && !step());
    drain();
    const uint32_t epochs = progress().epochs;

    CHECK(world.frames_sent == 400 + epochs + 2 * epochs - __builtin_popcount(epochs));
}

static void test_a_full_journal_is_reported_and_loses_nothing(void)
{
    int32_t count = 0;
    bulla_status status;

    start(1000);
    world.offline = true;
    while (!(status = append(count)))
        count++;
    CHECK(status == BULLA_FULL && count > 100 && !progress().open_records);
    CHECK(!power_on() && append(0) == BULLA_FULL);
    world.offline = false;
    drain();
    CHECK(world.chain.next_seq == (uint64_t)count && world.values[count - 1] == count - 1);
    /* The room that was won is remembered, even with no gateway to ask. */
    world.offline = true;
    CHECK(!power_on());
    for (int i = 0; i < count * 3 / 4; i++)
        CHECK(!append(i));
}

static void test_false_acknowledgements_erase_nothing(void)
{
    start(10);
    world.offline = true;
    for (int i = 0; i < 25; i++)
        CHECK(!append(i) && !step());
    for (uint64_t epochs = 0; epochs < 5; epochs++) {
        const bulla_ack ack = {UINT64_MAX, epochs < 4 ? epochs : UINT64_MAX, {1}};

        world.offline = false;
        tell_device(BULLA_FRAME_ACK, &ack, sizeof ack);
        world.offline = true;
        CHECK(step() == (epochs ? BULLA_OUT_OF_ORDER : BULLA_OK) && !progress().acknowledged);
    }
    world.offline = false;
    drain();
    CHECK(world.chain.next_seq == 25);
}

static void test_junk_at_a_record_is_displaced(void)
{
    start(10);
    for (int i = 0; i < 8; i++)
        CHECK(!append(i) && !step());
    world.records[3][BULLA_PACK_HEADER] ^= 1;
    for (int i = 8; i < 60; i++)
        CHECK(!append(i) && !step());
    CHECK(progress().acknowledged >= 5 && world.values[3] == 3);
}

static void test_boundaries_heartbeats_and_a_clock_reset(void)
{
    start(1000);
    CHECK(!append(1) && !step() && !progress().epochs);
    for (uint32_t hours = 1; hours <= 3; hours++) {
        world.now += 3600 * SECOND;
        CHECK(!step() && !step() && progress().acknowledged == hours);
    }
    world.offline = true;
    for (int hours = 0; hours < 9; hours++) {
        world.now += 3600 * SECOND;
        CHECK(!step() && progress().epochs == 4);
    }
    CHECK(!append(2));
    world.now = 0;
    world.offline = false;
    CHECK(!append(3) && progress().epochs == 5);
    drain();
    CHECK(world.chain.next_seq == 3 && world.values[2] == 3);
    world.now = INT64_MAX;
    CHECK(append(4) == BULLA_OUT_OF_RANGE &&
          bulla_device_poll(&world.device) == BULLA_OUT_OF_RANGE);
}

static void test_storage_that_is_not_this_journal_is_left_alone(void)
{
    static uint8_t before[sizeof world.flash];

    start(10);
    CHECK(!append(1));
    memcpy(before, world.flash, sizeof before);
    world.config.storage.blocks--;
    CHECK(power_on() == BULLA_FOREIGN && append(2) == BULLA_FOREIGN);
    world.config.storage.blocks = 24;
    CHECK(power_on() == BULLA_TOO_LARGE);
    world.config.storage.blocks = BLOCKS;
    world.identity.id[1]++;
    provision(BULLA_SCHEME_PADDED);
    CHECK(power_on() == BULLA_FOREIGN);
    world.blob[9] ^= 1;
    CHECK(power_on() == BULLA_ALTERED);
    CHECK(memcmp(before, world.flash, sizeof before) == 0);
}

/* Decay in the ring's newest block looks like a power cut, so that block is left out. */
static void test_decay_never_takes_the_device_back_in_time(void)
{
    static uint8_t flash[sizeof world.flash];
    static bool written[sizeof world.flash];
    uint32_t refused = 0;

    start(7);
    for (int i = 0; i < 200; i++) {
        world.offline = i > 170;
        CHECK(!append(i) && !step());
    }
    const bulla_journal journal = world.device.journal;
    const uint32_t newest = 1 + 2 * journal.bank_blocks + journal.head.block % journal.ring_blocks;

    memcpy(flash, world.flash, sizeof flash);
    memcpy(written, world.written, sizeof written);
    for (size_t at = 0; at < sizeof flash; at += at % BLOCK < 40 ? 3 : 37) {
        if (at / BLOCK == newest || !written[at])
            continue;
        memcpy(world.flash, flash, sizeof flash);
        memcpy(world.written, written, sizeof written);
        world.flash[at] ^= 1U << at % 8;
        const bulla_status status = power_on();

        refused += status == BULLA_DAMAGED;
        CHECK(status == BULLA_DAMAGED ||
              (!status && progress().records == 200 && progress().epochs == journal.epochs &&
               world.device.journal.ticks > journal.ticks));
    }
    CHECK(refused);
}

static void lose_power_and_resume(void)
{
    world.up.count = world.down.count = 0;
    CHECK(!power_on());
}

/* The database is restored from a backup that has only this chain. */
static void restore(const bulla_chain *backup)
{
    const size_t first = backup->next_seq, rest = MAX_RECORDS - first;

    world.chain = *backup;
    memset(world.held + first, 0, rest);
    memset(world.records + first, 0, rest * sizeof *world.records);
    memset(world.values + first, 0, rest * sizeof *world.values);
    for (size_t epoch = backup->epochs; epoch < MAX_RECORDS; epoch++)
        world.seals[epoch].size = 0;
}

static void test_a_server_that_goes_back_is_refilled_or_reported(void)
{
    uint32_t refilled = 0, reported = 0;

    for (int32_t run = 0; run < 48; run++) {
        const int32_t kept = run % 4 ? 10 * run : 0, count = kept + 10 + run * 7 % 150;
        bulla_status status = BULLA_OK;
        bulla_chain backup = {.epochs = 0};

        create_world(run, 10);
        CHECK(!power_on());
        for (int32_t i = 0; i < count; i++) {
            if (i == kept) {
                drain();
                backup = world.chain;
            }
            CHECK(!append(i) && !step());
        }
        drain();
        const bulla_chain newest = world.chain;

        restore(&backup);
        CHECK(!append(count));
        for (int steps = 0; steps < 40 && !status && progress().acknowledged >= newest.epochs;
             steps++)
            status = step();
        if (status) {
            CHECK(status == BULLA_MISSING && count - kept > 40 && ++reported);
            world.chain = newest;
        } else {
            CHECK(progress().acknowledged < newest.epochs && ++refilled);
        }
        /* The open epoch can be sealed whatever was taken up again. */
        lose_power_and_resume();
        drain();
        CHECK(world.chain.next_seq == (uint64_t)count + 1 && world.values[count] == count);
        for (int32_t i = 0; !status && i < count; i++)
            CHECK(world.values[i] == i);
    }
    CHECK(refilled > 10 && reported > 10);
}

static void test_a_forged_acknowledgement_of_a_true_seal_is_undone(void)
{
    bulla_ack ack = {10, 1, {0}};

    start(10);
    world.offline = true;
    for (int i = 0; i < 15; i++)
        CHECK(!append(i) && !step());
    memcpy(ack.seal, world.device.writer.open.previous, sizeof ack.seal);
    world.offline = false;
    tell_device(BULLA_FRAME_ACK, &ack, sizeof ack);
    CHECK(!step() && progress().acknowledged == 1 && !world.chain.epochs);
    drain();
    CHECK(world.chain.next_seq == 15 && world.values[9] == 9);
}

/* Where a record's frame has this byte in the flash. */
static uint8_t *stored_byte(uint64_t seq, size_t at)
{
    bulla_frame_record read;
    bulla_frame frame;
    uint32_t size;

    for (uint8_t *item = world.flash;; item++) {
        CHECK(item + 256 < world.flash + sizeof world.flash);
        memcpy(&size, item, 4);
        if (size < 252 && !bulla_frame_parse(&frame, item + 4, size) &&
            !bulla_frame_read_record(&read, &frame) && read.record.seq == seq)
            return item + 4 + at;
    }
}

static void test_decay_stops_appends_for_good_but_not_delivery(void)
{
    /* In the kind, the epoch, the sequence number and the payload. */
    static const size_t places[] = {1, 25, 33, 50};

    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        start(10);
        world.offline = true;
        for (int n = 0; n < 45; n++)
            CHECK(!append(n));
        *stored_byte(25, places[i]) ^= 1;
        world.offline = false;
        for (int steps = 0; step() != BULLA_DAMAGED; steps++)
            CHECK(steps < 100);
        for (int life = 0; life < 2; life++) {
            CHECK(append(0) == BULLA_DAMAGED);
            for (int steps = 0; steps < 50; steps++)
                CHECK(step() == BULLA_DAMAGED && append(0) == BULLA_DAMAGED);
            lose_power_and_resume();
        }
        CHECK(world.chain.next_seq == 20 && progress().records == 45);
    }
}

static void test_decay_of_what_the_gateway_has_costs_nothing(void)
{
    start(10);
    for (int n = 0; n < 25; n++)
        CHECK(!append(n));
    CHECK(!step());
    run_gateway();
    *stored_byte(0, 50) ^= 1;
    lose_power_and_resume();
    CHECK(append(25) == BULLA_DAMAGED && step() == BULLA_DAMAGED);
    CHECK(!step() && !append(25));
    drain();
    CHECK(world.chain.next_seq == 26);
}

static void test_values_that_a_reader_would_refuse(void)
{
    static const char *const bad[] = {"\x80",         "\xc0\x80",        "\xc3",
                                      "\xe0\x9f\xbf", "\xed\xa0\x80",    "\xf4\x90\x80\x80",
                                      "\xc3(",        "\xf8\x88\x80\x80"};
    const bulla_column columns[] = {{BULLA_EXACT, 2}, {BULLA_VARIABLE, 4}};
    const bulla_rule rules[] = {{BULLA_RULE_NOT_NULL | BULLA_RULE_RANGE, {0xf7, 0xff}, {9}},
                                {.flags = BULLA_RULE_TEXT}};
    const bulla_provision table = {.layout = {columns, .count = 2}, .rules = rules, .text_size = 4};
    int16_t number = -300;
    bulla_value values[] = {{(uint8_t *)&number, 2}, {(const uint8_t *)"\xf4\x8f\xbf\xbf", 4}};

    for (; number < 300; number++)
        CHECK(bulla_values_check(&table, values) == (abs(number) > 9 ? BULLA_OUT_OF_RANGE : 0));
    number = 0;
    values[1].size = 5;
    CHECK(bulla_values_check(&table, values) == BULLA_TOO_LARGE);
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        values[1] = (bulla_value){(const uint8_t *)bad[i], (uint32_t)strlen(bad[i])};
        CHECK(bulla_values_check(&table, values) == BULLA_MALFORMED);
    }
    values[1] = (bulla_value){(const uint8_t *)"", 1};
    CHECK(bulla_values_check(&table, values) == BULLA_MALFORMED);
    values[0].bytes = NULL;
    CHECK(bulla_values_check(&table, values) == BULLA_OUT_OF_RANGE);
}

static uint8_t *put_token(uint8_t *out, int64_t number)
{
    uint8_t bytes[4];
    bulla_token_key key;

    bulla_token_key_init(&key, (uint8_t[BULLA_KEY_SIZE]){5}, 4);
    bulla_sortable_integer(bytes, number, 4);
    out[0] = (uint8_t)bulla_token_make(out + 2, &key, (bulla_sortable){bytes, 4});
    out[1] = 0;
    return out + 2 + out[0];
}

static bool ask(bulla_answer *answer, int64_t number, uint8_t forgery)
{
    uint8_t body[256] = {42, [BULLA_COOKIE_SIZE] = 9}, reply[BULLA_FRAME_DOWN_MAX];
    uint8_t *end = put_token(body + sizeof(bulla_question), number);

    end[-1] ^= forgery;
    for (int64_t other = -20; other <= 20; other += 10)
        end = put_token(end, other);
    tell_device(BULLA_FRAME_QUESTION, body, (size_t)(end - body));
    CHECK(!step());
    const size_t size = pop(&world.up, reply);

    if (size)
        memcpy(answer, reply + BULLA_FRAME_HEADER, sizeof *answer);
    return size;
}

static void test_only_genuine_order_tokens_are_compared(void)
{
    bulla_answer answer;

    start(10);
    provision(BULLA_SCHEME_ORDERED);
    CHECK(!power_on());
    CHECK(ask(&answer, -3, 0) && answer.below == 2 && !answer.equal && answer.cookie[0] == 42);
    CHECK(ask(&answer, 20, 0) && answer.below == 4 && answer.equal);
    CHECK(!ask(&answer, 20, 1));
    provision(BULLA_SCHEME_EQUALITY);
    CHECK(!power_on() && !ask(&answer, 20, 0));
}

#define SAMPLED 60

static bool seen[SAMPLED];
static bulla_seal sampled;
static uint8_t stated[SAMPLED];
static uint8_t chains[BULLA_LEVELS][BULLA_HASH_SIZE], digests[BULLA_DIGESTS_SIZE];

static bool watch(void *context, const uint8_t *bytes, size_t size)
{
    bulla_frame_record read;
    bulla_frame frame;

    (void)context;
    CHECK(!bulla_frame_parse(&frame, bytes, size));
    if (frame.kind == BULLA_FRAME_SEAL) {
        CHECK(frame.size == BULLA_SEAL_SIZE + sizeof digests);
        CHECK(!bulla_seal_parse(&sampled, frame.body, frame.size));
        memcpy(digests, frame.body + BULLA_SEAL_SIZE, sizeof digests);
    } else if (!bulla_frame_read_record(&read, &frame) && !seen[read.record.seq]) {
        seen[read.record.seq] = true;
        stated[read.record.seq] = frame.body[frame.size - 1];
        CHECK(stated[read.record.seq] < BULLA_LEVELS);
        bulla_chain_record(chains[stated[read.record.seq]], &read.record);
    }
    return true;
}

static void test_under_a_budget_only_the_wanted_levels_are_sent(void)
{
    const int64_t period = BOOT_TIME / (3600 * SECOND);
    uint8_t round[9] = {[8] = 2};

    create_world(2, 1000);
    world.identity.signing = BULLA_SIGNING_GSC | BULLA_SIGNING_BUDGET;
    provision(BULLA_SCHEME_EQUALITY);
    world.config.transport.send = watch;
    world.config.window = SAMPLED / 4;
    CHECK(!power_on());
    for (int i = 0; i < SAMPLED; i++)
        CHECK(!append(i));
    CHECK(!power_on());
    memcpy(round, &period, 8);
    tell_device(BULLA_FRAME_ROUND, round, sizeof round);
    for (int i = 0; i < 3; i++)
        CHECK(!step());
    CHECK(progress().epochs == 1);
    for (uint64_t seq = 0; seq < SAMPLED; seq++)
        CHECK(seen[seq] == (bulla_seal_level(&sampled, seq) >= 2));
    round[8] = 0;
    tell_device(BULLA_FRAME_ROUND, round, sizeof round);
    for (uint64_t seq = 0; seq < SAMPLED; seq++)
        for (int steps = 0; !seen[seq]; steps++) {
            tell_device(BULLA_FRAME_ACK, &(bulla_ack){.next_seq = seq}, sizeof(bulla_ack));
            CHECK(steps < 100 && !step());
        }
    CHECK(memcmp(chains, digests, sizeof digests) == 0);
}

static void test_a_record_is_sealed_within_its_bound(void)
{
    create_world(2, 1000);
    world.seal_within = 5 * SECOND;
    provision(BULLA_SCHEME_PADDED);
    CHECK(!power_on());
    /* The bound runs from an epoch's first record. Steps are half a second. */
    for (int i = 0; i < 30; i++)
        CHECK(!append(i) && !step() && progress().epochs == (uint32_t)(i + 1) / 10);
    for (int i = 0; i < 30; i++)
        CHECK(!step() && progress().epochs == 3);
    CHECK(!append(30) && !step());
    world.now -= 60 * SECOND;
    for (int steps = 0; progress().epochs == 3; steps++)
        CHECK(steps < 10 && !step());
    CHECK(!append(31));
    world.now += 5 * SECOND;
    CHECK(!append(32) && progress().epochs == 5);
    CHECK(!power_on() && !step() && !progress().open_records);
    world.seal_within = -1;
    provision(BULLA_SCHEME_PADDED);
    CHECK(power_on() == BULLA_MALFORMED);
}

static void test_messages_keep_to_their_size_and_rate(void)
{
    bulla_needs needs;

    create_world(2, 1000);
    use_messages(2000);
    CHECK(!bulla_device_needs(&needs, world.blob, world.config.blob_size));
    world.config.message_size = needs.block_size - 1;
    CHECK(power_on() == BULLA_TOO_LARGE);
    world.config.message_size = needs.block_size;
    CHECK(!power_on());
    for (uint32_t i = 0; i < 400; i++) {
        CHECK(!append((int32_t)i) && !step() && world.frames_sent == i / 4 + 1);
        CHECK(!world.up.count || world.up.packets[0].size <= needs.block_size);
    }
    drain();
    CHECK(world.chain.next_seq == 400 && world.values[399] == 399);
}

static void test_rare_messages_still_displace_junk(void)
{
    create_world(2, 30);
    use_messages(60000);
    CHECK(!power_on());
    for (int i = 0; i < 29; i++)
        CHECK(!append(i));
    while (!world.held[28])
        CHECK(!step());
    world.records[28][BULLA_PACK_HEADER] ^= 1;
    drain();
    CHECK(world.chain.next_seq == 29 && world.values[28] == 28);
}

int main(void)
{
    test_a_record_is_sealed_within_its_bound();
    test_messages_keep_to_their_size_and_rate();
    test_rare_messages_still_displace_junk();
    test_a_good_network_carries_each_frame_once();
    test_a_full_journal_is_reported_and_loses_nothing();
    test_false_acknowledgements_erase_nothing();
    test_junk_at_a_record_is_displaced();
    test_boundaries_heartbeats_and_a_clock_reset();
    test_storage_that_is_not_this_journal_is_left_alone();
    test_decay_never_takes_the_device_back_in_time();
    test_a_server_that_goes_back_is_refilled_or_reported();
    test_a_forged_acknowledgement_of_a_true_seal_is_undone();
    test_decay_stops_appends_for_good_but_not_delivery();
    test_decay_of_what_the_gateway_has_costs_nothing();
    test_values_that_a_reader_would_refuse();
    test_only_genuine_order_tokens_are_compared();
    test_under_a_budget_only_the_wanted_levels_are_sent();
    return 0;
}
