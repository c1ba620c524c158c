#include "bulla/host/gather.h"

#include "bulla/frame.h"

/* The next record, and what is left after it. With none, the number is past every end. */
typedef struct {
    bulla_record record;
    bulla_pack rest;
} peeked;

static peeked peek_run(bulla_pack runs)
{
    bulla_frame_record body;
    bulla_frame frame;

    if (!bulla_frame_next(&frame, &runs) || bulla_frame_read_record(&body, &frame))
        return (peeked){.record.seq = UINT64_MAX};
    return (peeked){body.record, runs};
}

static peeked peek_single(bulla_pack singles)
{
    bulla_record record;

    if (!bulla_pack_next(&record, &singles))
        return (peeked){.record.seq = UINT64_MAX};
    return (peeked){record, singles};
}

size_t bulla_pack_gather(uint8_t *out, bulla_pack *runs, bulla_pack *singles, uint64_t first_seq,
                         uint64_t end_seq)
{
    size_t size = 0;

    for (;;) {
        const peeked run = peek_run(*runs), single = peek_single(*singles);
        const bulla_record *next =
            single.record.seq <= run.record.seq ? &single.record : &run.record;

        if (next->seq >= end_seq)
            return size;
        if (run.record.seq == next->seq)
            *runs = run.rest;
        if (single.record.seq == next->seq)
            *singles = single.rest;
        if (next->seq >= first_seq) {
            bulla_pack_put(out + size, next);
            size += BULLA_PACK_HEADER + next->size;
        }
    }
}
