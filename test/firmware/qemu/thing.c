/* A thing that answers each message on orders/# with the same bytes, reversed, on replies/board. */
#include "bulla/thing.h"

#include "board.h"

static bulla_thing thing;
static bulla_outlet outlet;
static bulla_inlet inlets[2];
static uint8_t buffer[BULLA_FRAME_DOWN_MAX], frame[BULLA_FRAME_DOWN_MAX];

static void answer(const bulla_message *message)
{
    for (size_t i = 0; i < message->size; i++)
        frame[i] = message->bytes[message->size - 1 - i];
    const uint32_t before = board_instructions();

    board_check(bulla_thing_publish(&thing, "replies/board", frame, message->size));
    board_print("publish", board_instructions() - before);
    board_print("stack", board_stack_used());
}

int main(void)
{
    static const char *const filters[] = {"orders/#"};
    bulla_device_config board;
    uint32_t refused = 0;

    board_start(&board);
    /* A test starts each credential once, so there is no earlier run to differ from or remember. */
    const bulla_thing_config config = {.credential = board.blob,
                                       .credential_size = board.blob_size,
                                       .run = {1},
                                       .newest = 1,
                                       .transport = board.transport,
                                       .clock = board.clock,
                                       .buffer = buffer,
                                       .buffer_size = sizeof buffer,
                                       .outlets = &outlet,
                                       .outlet_count = 1,
                                       .inlets = inlets,
                                       .inlet_count = 2,
                                       .filters = filters,
                                       .filter_count = 1,
                                       .epoch_messages = 4};

    board_check(bulla_thing_init(&thing, &config));
    board_check(bulla_thing_prepare(&thing, "replies/board"));
    for (;;) {
        const size_t size = board.transport.receive(NULL, frame);
        const uint32_t before = board_instructions();
        bulla_message message = {0};

        if (!size) {
            bulla_thing_poll(&thing);
            board_idle();
        } else if (bulla_thing_receive(&message, &thing, frame, size)) {
            board_print("refused", ++refused);
        } else if (message.bytes) {
            board_print("receive", board_instructions() - before);
            answer(&message);
        }
    }
}
