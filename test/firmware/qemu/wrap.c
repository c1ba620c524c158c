/* Counts the instructions of wrapping and unwrapping one key, each with its hash to the group. */
#include <string.h>

#include "board.h"
#include "bulla/wrap.h"

int main(void)
{
    static const uint8_t secret[32] = {1}, random[32] = {2}, nonce[180] = {3};
    uint8_t scalar[32], base[32], wrapped[32], key[32], again[32];
    bulla_device_config config;

    board_start(&config);
    bulla_scalar_from(scalar, secret);
    uint32_t before = board_instructions();

    bulla_wrap_base(base, nonce, sizeof nonce);
    board_check(bulla_wrap(key, wrapped, scalar, base, random));
    board_print("wrap", board_instructions() - before);
    before = board_instructions();
    bulla_wrap_base(base, nonce, sizeof nonce);
    board_check(bulla_unwrap(again, wrapped, scalar, base));
    board_print("unwrap", board_instructions() - before);
    return memcmp(key, again, sizeof key) != 0;
}
