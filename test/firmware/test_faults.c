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

static void test_a_power_cut_at_every_write_and_erasure(void)
{
    for (uint32_t cut_at = 1;; cut_at++) {
        create_world(cut_at, 5);
        world.cut_at = cut_at;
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
        deliver(300, 40 + 4 * seed);
    }
}

static void test_frames_lost_repeated_reordered_and_corrupted(void)
{
    for (uint64_t seed = 0; seed < 24; seed++) {
        create_world(seed, 1 + seed * seed);
        world.faults = 2 + seed;
        world.config.window = seed % 2 ? 1 + seed : 0;
        deliver(400, 0);
    }
}

/* Each failed seal writes nodes. They must not use up the room that was kept for the seal. */
static void test_a_full_journal_survives_any_number_of_failed_seals(void)
{
    for (uint64_t seed = 0; seed < 6; seed++) {
        create_world(seed, 1000);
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

int main(void)
{
    test_a_power_cut_at_every_write_and_erasure();
    test_power_that_never_lasts();
    test_frames_lost_repeated_reordered_and_corrupted();
    test_a_full_journal_survives_any_number_of_failed_seals();
    return 0;
}
