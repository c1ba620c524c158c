/* Lets one Ed25519 key both sign letters and open those that are sealed to it. */
#ifndef BULLA_HOST_LETTERS_H
#define BULLA_HOST_LETTERS_H

#include <stdbool.h>
#include <stdint.h>

#include "bulla/seal.h"

/* The X25519 halves for bulla_sealed_close() and bulla_sealed_open(). A bad point is refused. */
BULLA_CHECKED bool bulla_letter_public(uint8_t box_key[BULLA_KEY_SIZE],
                                       const uint8_t public_key[BULLA_PUBLIC_KEY_SIZE]);
void bulla_letter_secret(uint8_t box_key[BULLA_KEY_SIZE],
                         const uint8_t secret_key[BULLA_SECRET_KEY_SIZE]);

#endif
