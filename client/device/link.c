#include "link.h"

#include "../bytes.h"
#include "journal.h"
#include "terms.h"

#define DEFAULT_WINDOW 64
#define DEFAULT_TIMEOUT_MS 2000
#define DEFAULT_INTERVAL_MS 50
/* With records of 64 bytes, eight messages are in flight. A gateway keeps twice the widest. */
#define MESSAGE_BYTES_A_PLACE 8
#define WIDEST_WINDOW 4096
#define ROUND_SIZE 9
#define MAX_DOUBLINGS 4
/* After so many resends without progress, more than loss or delay is suspected. */
#define STALLED 2
/* An epoch's nodes and seal are three frames on average. */
#define FRAMES_AN_EPOCH 4

static uint64_t next_seq(const bulla_device *device)
{
    return device->writer.open.first_seq + device->writer.open.rows;
}

static void use_messages(bulla_link *link, const bulla_device_config *config)
{
    const uint32_t ms = config->message_interval_ms;
    const size_t window = config->message_size / MESSAGE_BYTES_A_PLACE;

    link->message = (bulla_outbox){.bytes = config->message,
                                   .size = config->message_size,
                                   .interval = INT64_C(1000) * (ms ? ms : DEFAULT_INTERVAL_MS),
                                   .sent_at = INT64_MAX};
    /* Waiting for its turn must not make a message late, or no resending would get to its end. */
    link->timeout += 2 * link->message.interval;
    if (!config->window)
        link->window = window < WIDEST_WINDOW ? (uint32_t)window : WIDEST_WINDOW;
}

bulla_status bulla_link_open(bulla_device *device, const bulla_device_config *config)
{
    bulla_journal *journal = &device->journal;
    bulla_link *link = &device->link;
    journal_item item;

    TRY(bulla_journal_inspect(journal, true));
    *link = (bulla_link){.transport = config->transport,
                         .next = journal->tail,
                         .tail_seq = next_seq(device),
                         .timeout = INT64_C(1000) *
                                    (config->timeout_ms ? config->timeout_ms : DEFAULT_TIMEOUT_MS),
                         .window = config->window ? config->window : DEFAULT_WINDOW};
    if (config->message)
        use_messages(link, config);
    for (bulla_position at = journal->tail; position_before(at, journal->head);) {
        TRY(bulla_journal_next(&item, journal, &at));
        if (item.kind == BULLA_FRAME_RECORD) {
            link->tail_seq = item.seq;
            break;
        }
    }
    link->received = link->tail_seq;
    return BULLA_OK;
}

/* Forgets the acknowledged epochs, if the last of them is this device's own. */
static bulla_status release(bulla_device *device, const bulla_ack *ack)
{
    bulla_journal *journal = &device->journal;
    bulla_position at = journal->tail;
    uint8_t hash[BULLA_HASH_SIZE];
    journal_item item;
    bulla_frame frame;
    bulla_seal seal;

    if (ack->epochs > journal->epochs)
        return BULLA_OUT_OF_ORDER;
    do
        TRY(bulla_journal_next(&item, journal, &at));
    while (item.kind != BULLA_FRAME_SEAL || item.epoch != ack->epochs - 1);
    TRY(bulla_item_load(&frame, journal, item.offset));
    TRY(bulla_seal_parse(&seal, frame.body, frame.size));
    bulla_seal_hash(hash, &seal);
    if (!same_hash(hash, ack->seal))
        return BULLA_OUT_OF_ORDER;
    device->link.tail_seq = seal.first_seq + seal.rows;
    if (position_before(device->link.next, at))
        device->link.next = at;
    return bulla_journal_release(journal, at, seal.epoch + 1);
}

/* The server has gone back, or an acknowledgement was false: takes freed epochs up again. */
static bulla_status recall(bulla_device *device, const bulla_ack *ack)
{
    bulla_journal *journal = &device->journal;
    bulla_position start;
    bulla_seal seal;

    TRY(bulla_journal_recall(&start, &seal, journal, (uint32_t)ack->epochs));
    if (!same_hash(seal.previous, ack->seal))
        return BULLA_OUT_OF_ORDER;
    device->link.tail_seq = seal.first_seq;
    device->link.next = start;
    device->link.sent_epochs = 0;
    return bulla_journal_release(journal, start, seal.epoch);
}

static bulla_status acknowledge(bulla_device *device, const bulla_ack *ack, int64_t now)
{
    const bulla_journal *journal = &device->journal;
    bulla_link *link = &device->link;
    /* While a seal is out, only its acceptance is progress: junk may be holding it up. */
    bool progress = link->sent_epochs <= journal->acknowledged && ack->next_seq > link->received &&
                    link->received < next_seq(device);

    if (ack->epochs < journal->acknowledged && link->retries < STALLED)
        return BULLA_OK;
    if (ack->epochs != journal->acknowledged) {
        TRY(ack->epochs > journal->acknowledged ? release(device, ack) : recall(device, ack));
        link->thorough = false;
        progress = true;
    }
    link->received = ack->next_seq < next_seq(device) ? ack->next_seq : next_seq(device);
    if (link->received < link->tail_seq)
        link->received = link->tail_seq;
    if (progress)
        link->retries = 0;
    if (progress || !link->waiting)
        link->since = now;
    link->waiting = link->received < next_seq(device) || journal->acknowledged < journal->epochs;
    return BULLA_OK;
}

static void answer(bulla_device *device, const bulla_frame *question)
{
    const bulla_transport *transport = &device->link.transport;
    const bulla_journal *journal = &device->journal;
    bulla_answer body;

    if (!bulla_terms_answer(&body, device, journal_body(journal), question->size))
        return;
    memcpy(journal_body(journal), &body, sizeof body);
    const size_t size = bulla_frame_close(journal_frame(journal), &journal->address,
                                          BULLA_FRAME_ANSWER, sizeof body);

    /* If it is not taken, the gateway asks again. */
    transport->send(transport->context, journal_frame(journal), size);
}

bulla_status bulla_link_receive(bulla_device *device, int64_t now)
{
    const bulla_transport *transport = &device->link.transport;
    uint8_t *bytes = journal_frame(&device->journal);
    bulla_frame frame;
    bulla_ack ack;

    /* The bound keeps a flood from starving the caller. */
    for (uint32_t count = 0; count < device->link.window; count++) {
        const size_t size = transport->receive(transport->context, bytes);

        if (!size)
            break;
        if (bulla_frame_parse(&frame, bytes, size) ||
            memcmp(&frame.address, &device->journal.address, sizeof frame.address) != 0)
            continue;
        if (frame.kind == BULLA_FRAME_QUESTION) {
            answer(device, &frame);
        } else if (frame.kind == BULLA_FRAME_ACK && frame.size == sizeof ack) {
            memcpy(&ack, frame.body, sizeof ack);
            TRY(acknowledge(device, &ack, now));
        } else if (frame.kind == BULLA_FRAME_ROUND && frame.size == ROUND_SIZE &&
                   device->writer.layout.signing & BULLA_SIGNING_BUDGET &&
                   frame.body[8] <= BULLA_LEVELS) {
            device->link.round_period = (int64_t)load_le(frame.body, 8);
            device->link.round = frame.body[8];
        }
    }
    return BULLA_OK;
}

/* Every second try doubts the gateway's word that it has the oldest sealed epoch's records. */
static bulla_status rewind_if_late(bulla_link *link, bulla_journal *journal, int64_t now)
{
    const uint32_t doublings = link->retries < MAX_DOUBLINGS ? link->retries : MAX_DOUBLINGS;

    if (!link->waiting || (now >= link->since && now - link->since < link->timeout << doublings))
        return BULLA_OK;
    link->thorough = link->retries++ % 2 && journal->acknowledged < journal->epochs;
    link->next = journal->tail;
    link->sent_epochs = 0;
    link->since = now;
    /* Decay in an item's first bytes may keep it from ever being loaded. */
    return link->retries % MAX_DOUBLINGS == STALLED ? bulla_journal_inspect(journal, false)
                                                    : BULLA_OK;
}

static uint8_t round_of(const bulla_device *device, const journal_item *record)
{
    const bulla_link *link = &device->link;

    if (link->round &&
        bulla_period(record->time, device->writer.layout.epoch_length) == link->round_period)
        return link->round;
    return 0;
}

/* A record that does not state its level is always sent. */
static bool below(const bulla_frame *record, uint8_t round)
{
    const uint8_t *mark = record->body + record->size - BULLA_FRAME_LEVEL_SIZE;

    return memcmp(mark, BULLA_FRAME_LEVEL_MARK, BULLA_FRAME_TERM_HEADER) == 0 &&
           mark[BULLA_FRAME_TERM_HEADER] < round;
}

/* Sends the frame that is in the journal's buffer, or adds it to the message. */
static bool offer(bulla_link *link, const bulla_journal *journal, const bulla_frame *frame)
{
    bulla_outbox *message = &link->message;
    const size_t size = BULLA_BATCH_HEADER + frame->size;

    if (!message->bytes)
        return link->transport.send(link->transport.context, journal_frame(journal),
                                    frame->size + BULLA_FRAME_OVERHEAD);
    if (BULLA_FRAME_OVERHEAD + message->used + size > message->size)
        return false;
    uint8_t *out = message->bytes + BULLA_FRAME_HEADER + message->used;

    put_bytes(put_le(put_le(out, frame->kind, 1), frame->size, 4), frame->body, frame->size);
    message->used += size;
    return true;
}

static bulla_status offer_frames(bulla_device *device, int64_t now)
{
    bulla_journal *journal = &device->journal;
    bulla_link *link = &device->link;
    journal_item item;
    bulla_frame frame;

    for (uint32_t sent = 0; sent < link->window && position_before(link->next, journal->head);) {
        bulla_position after = link->next;

        TRY(bulla_journal_next(&item, journal, &after));
        const bool record = item.kind == BULLA_FRAME_RECORD;
        const bool held = record && item.seq < link->received;
        const uint8_t round = record ? round_of(device, &item) : 0;

        if (item.kind == FRAME_INCARNATION ||
            (held && !(link->thorough && item.epoch == journal->acknowledged))) {
            link->next = after;
            continue;
        }
        /* Each round halves the records that are sent, so the window spans twice as many. */
        if ((record && item.seq >= link->received + ((uint64_t)link->window << round)) ||
            item.epoch - journal->acknowledged > link->window / FRAMES_AN_EPOCH)
            break;
        const bulla_status loaded = bulla_journal_load(&frame, journal, &item, after);

        if (loaded == BULLA_STORAGE)
            return loaded;
        if (round && !loaded && below(&frame, round)) {
            link->next = after;
            continue;
        }
        /* A decayed frame is passed over, since the gateway may have it from before. */
        if (!loaded && !offer(link, journal, &frame))
            break;
        if (item.kind == BULLA_FRAME_SEAL)
            link->sent_epochs = item.epoch + 1;
        if (held || !link->waiting)
            link->since = now;
        link->waiting = true;
        link->next = after;
        sent++;
    }
    return BULLA_OK;
}

static bulla_status send_message(bulla_device *device, int64_t now)
{
    bulla_link *link = &device->link;
    bulla_outbox *message = &link->message;
    const bulla_link before = *link;

    TRY(offer_frames(device, now));
    if (!message->used)
        return BULLA_OK;
    const size_t size = bulla_frame_close(message->bytes, &device->journal.address,
                                          BULLA_FRAME_BATCH, message->used);

    if (!link->transport.send(link->transport.context, message->bytes, size))
        *link = before;
    message->used = 0;
    message->sent_at = now;
    return BULLA_OK;
}

bulla_status bulla_link_send(bulla_device *device, int64_t now)
{
    bulla_link *link = &device->link;
    const bulla_outbox *message = &link->message;

    if (message->bytes && now >= message->sent_at && now - message->sent_at < message->interval)
        return BULLA_OK;
    TRY(rewind_if_late(link, &device->journal, now));
    return message->bytes ? send_message(device, now) : offer_frames(device, now);
}
