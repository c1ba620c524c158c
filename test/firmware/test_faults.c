/* Whatever happens, each record that append accepted arrives once, and no key stream repeats. */
#include "simulator.h"

static int32_t expected[MAX_RECORDS];
static uint64_t accepted;
static int32_t counter;

static void restart(uint32_t cut_within)
{
    bulla_status status;

    do {
        CHECK(world.dark || !world.operations);
        if (cut_within)
            world.cut_at = world.operations + 1 + next_random(&world.seed) % cut_within;
        status = power_on();
    } while (status == BULLA_STORAGE);
    CHECK(!status);
}

/* With `cut_within`, every life ends within so many operations on the flash. */
static void deliver(uint64_t records, uint32_t cut_within)
{
    accepted = 0;
    restart(cut_within ? 8 * BLOCKS : 0);
    while (accepted < records) {
        expected[accepted] = ++counter;
        bulla_status status = append(counter);
        const bool in_doubt = status == BULLA_STORAGE;

        accepted += !status;
        if (!status || status == BULLA_FULL)
            status = step();
        if (status) {
            CHECK(status == BULLA_STORAGE && append(0) == BULLA_STORAGE);
            restart(cut_within);
            accepted += in_doubt && progress().records == accepted + 1;
        }
        CHECK(progress().records == accepted);
    }
    while (progress().open_records && bulla_device_seal(&world.device))
        restart(cut_within);
    for (int steps = 0; progress().acknowledged < progress().epochs; steps++) {
        CHECK(steps < 20000);
        if (step())
            restart(cut_within);
    }
    CHECK(world.chain.next_seq == accepted && world.use_count >= accepted);
    CHECK(memcmp(world.values, expected, accepted * sizeof *expected) == 0);
}

static void test_a_power_cut_at_every_write_and_erasure(bool ecc)
{
    for (uint32_t cut_at = 1;; cut_at++) {
        create_world(cut_at, 5);
        world.cut_at = cut_at;
        world.ecc = ecc;
        deliver(180, 0);
        if (world.operations < cut_at) {
            /* The run went round the ring twice, and so through both banks. */
            CHECK(world.device.journal.head.block > 2 * world.device.journal.ring_blocks);
            return;
        }
    }
}

static void test_power_that_never_lasts(void)
{
    for (uint64_t seed = 0; seed < 24; seed++) {
        create_world(seed, 1 + seed * 7);
        world.faults = seed % 3 * 5;
        world.ecc = seed % 4 > 1;
        if (seed % 5 == 1)
            use_messages(0);
        deliver(300, 40 + 4 * seed);
    }
}

static void test_frames_lost_repeated_reordered_and_corrupted(void)
{
    for (uint64_t seed = 0; seed < 24; seed++) {
        create_world(seed, 1 + seed * seed);
        world.faults = 2 + seed;
        world.config.window = seed % 2 ? 1 + seed : 0;
        if (seed % 3 == 1)
            use_messages(seed * 100);
        deliver(400, 0);
    }
}

/* Each failed seal writes nodes. They must not use up the room that was kept for the seal. */
static void test_a_full_journal_survives_any_number_of_failed_seals(void)
{
    for (uint64_t seed = 0; seed < 6; seed++) {
        create_world(seed, 1000);
        world.ecc = seed % 2;
        world.offline = true;
        CHECK(!power_on());
        for (int epoch = 0; epoch < 15; epoch++)
            CHECK(!bulla_device_seal(&world.device));
        while (progress().free_blocks > 3)
            CHECK(!append(1));
        const bulla_progress before = progress();

        CHECK(before.epochs == 15 && before.open_records);
        for (int attempt = 0; attempt < 200; attempt++) {
            CHECK(!power_on());
            world.cut_at = world.operations + 1 + attempt % 5;
            CHECK(bulla_device_seal(&world.device) == BULLA_STORAGE);
        }
        CHECK(!power_on());
        world.offline = false;
        drain();
        CHECK(world.chain.next_seq == before.records);
    }
}

static void keep_undelivered(uint64_t seed, int32_t records)
{
    create_world(seed, 7);
    world.ecc = true;
    CHECK(!power_on());
    for (int32_t i = 0; i < records; i++) {
        world.offline = i > records - 20;
        CHECK(!append(i) && !step());
    }
}

static void check_nothing_is_lost(int32_t records)
{
    CHECK(!power_on() && progress().records == (uint64_t)records);
    world.offline = false;
    drain();
    for (int32_t i = 0; i < records; i++)
        CHECK(world.values[i] == i);
}

static void test_a_faulty_bus_is_not_taken_for_a_torn_write(void)
{
    uint32_t started = 0, refused = 0;

    for (uint32_t per_cent = 1; per_cent <= 100; per_cent += 9) {
        keep_undelivered(per_cent, 60);
        world.bus_faults = per_cent;
        for (int attempt = 0; attempt < 40; attempt++) {
            const bulla_status status = power_on();

            CHECK(status == BULLA_STORAGE || (!status && progress().records == 60));
            status ? refused++ : started++;
        }
        world.bus_faults = 0;
        check_nothing_is_lost(60);
    }
    CHECK(started && refused);
}

/* Only the last thing written can be torn, so cells before it are never given up. */
static void test_cells_that_fail_for_a_while_cost_nothing(void)
{
    for (int32_t records = 150; records < 164; records++) {
        keep_undelivered(records, records);
        const bulla_journal *journal = &world.device.journal;
        const uint32_t newest =
            (1 + 2 * journal->bank_blocks + journal->head.block % journal->ring_blocks) * BLOCK;
        /* The last item is a record or a seal, which has at most 384 bytes. */
        const uint32_t before_last = journal->head.offset > 416 ? journal->head.offset - 384 : 32;

        for (uint32_t at = 0; at < before_last; at += 29) {
            world.torn[newest + at] = true;
            CHECK(power_on() == BULLA_DAMAGED);
            world.torn[newest + at] = false;
        }
        /* With neither label nor bank, the ring still shows that this is no fresh flash. */
        memset(world.torn, true, (size_t)(1 + 2 * journal->bank_blocks) * BLOCK);
        CHECK(power_on() == BULLA_DAMAGED);
        memset(world.torn, false, sizeof world.torn);
        check_nothing_is_lost(records);
    }
}

int main(void)
{
    test_a_power_cut_at_every_write_and_erasure(false);
    test_a_power_cut_at_every_write_and_erasure(true);
    test_a_faulty_bus_is_not_taken_for_a_torn_write();
    test_cells_that_fail_for_a_while_cost_nothing();
    test_power_that_never_lasts();
    test_frames_lost_repeated_reordered_and_corrupted();
    test_a_full_journal_survives_any_number_of_failed_seals();
    return 0;
}
