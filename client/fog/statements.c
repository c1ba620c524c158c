/* Credentials, requests, permits and epochs: making and checking each. */
#include <sodium/crypto_aead_chacha20poly1305.h>
#include <sodium/crypto_core_ristretto255.h>
#include <sodium/crypto_sign_ed25519.h>
#include <sodium/utils.h>

#include "../bytes.h"
#include "bulla/fog.h"

_Static_assert(sizeof(bulla_credential) == 164 && sizeof(bulla_request) == 212 &&
                   sizeof(bulla_hello) == 236 && sizeof(bulla_welcome) == 36 &&
                   sizeof(bulla_permit) == 208 && sizeof(bulla_fog_epoch) == 200 &&
                   sizeof(bulla_envelope) == 32 && sizeof(bulla_want) == 24 &&
                   sizeof(bulla_receipt) == 32 && sizeof(bulla_sender) == 100 &&
                   sizeof(bulla_greeting) == 56,
               "wire formats have no padding");

bulla_status bulla_credential_parse(bulla_credential *credential, const uint8_t *bytes, size_t size)
{
    if (size < 8 || memcmp(bytes, "BFOG", 4) != 0)
        return BULLA_MALFORMED;
    if (load_le(bytes + 4, 4) != BULLA_FOG_VERSION)
        return BULLA_UNSUPPORTED;
    if (size != sizeof *credential)
        return BULLA_MALFORMED;
    if (bulla_crc32(0, bytes, size - 4) != load_le(bytes + size - 4, 4))
        return BULLA_ALTERED;
    memcpy(credential, bytes, size);
    return credential->name[BULLA_FOG_NAME_SIZE - 1] ? BULLA_MALFORMED : BULLA_OK;
}

void bulla_request_close(bulla_request *request, const uint8_t scalar[BULLA_SCALAR_SIZE],
                         const uint8_t shared[BULLA_KEY_SIZE])
{
    const size_t public_size = offsetof(bulla_request, nonce);
    uint8_t key[BULLA_KEY_SIZE], nonce[BULLA_HASH_SIZE];

    /* The public key is among these bytes, and comes from the same seed as the scalar. */
    bulla_derive(nonce, shared, "fog nonce", (const uint8_t *)request, public_size);
    memcpy(request->nonce, nonce, sizeof request->nonce);
    bulla_derive(key, shared, "fog request", NULL, 0);
    crypto_aead_chacha20poly1305_ietf_encrypt(request->box, NULL, scalar, BULLA_SCALAR_SIZE,
                                              (const uint8_t *)request, public_size, NULL,
                                              request->nonce, key);
    sodium_memzero(key, sizeof key);
}

void bulla_request_sender(bulla_sender *sender, const bulla_request *request)
{
    sender->generation = request->generation;
    memcpy(sender->owner, request->owner, sizeof sender->owner);
    memcpy(sender->name, request->name, sizeof sender->name);
    memcpy(sender->public_key, request->public_key, sizeof sender->public_key);
}

bulla_status bulla_request_open(uint8_t scalar[BULLA_SCALAR_SIZE], const bulla_request *request,
                                const uint8_t shared[BULLA_KEY_SIZE])
{
    uint8_t key[BULLA_KEY_SIZE];

    bulla_derive(key, shared, "fog request", NULL, 0);
    const int failed = crypto_aead_chacha20poly1305_ietf_decrypt(
        scalar, NULL, NULL, request->box, sizeof request->box, (const uint8_t *)request,
        offsetof(bulla_request, nonce), request->nonce, key);

    sodium_memzero(key, sizeof key);
    return failed ? BULLA_ALTERED : BULLA_OK;
}

void bulla_request_proof(uint8_t proof[BULLA_HASH_SIZE], const bulla_request *request,
                         const uint8_t shared[BULLA_KEY_SIZE])
{
    bulla_derive(proof, shared, "fog proof", (const uint8_t *)request, sizeof *request);
}

void bulla_greeting_hash(uint8_t hash[BULLA_HASH_SIZE], const uint8_t *greeting, size_t size,
                         const uint8_t gateway[BULLA_PUBLIC_KEY_SIZE])
{
    bulla_derive(hash, gateway, "fog greeting", greeting, size);
}

void bulla_permit_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_permit *permit,
                       const uint8_t owner[BULLA_PUBLIC_KEY_SIZE])
{
    bulla_derive(hash, owner, "fog permit", (const uint8_t *)permit,
                 offsetof(bulla_permit, signature));
}

/* A peer chooses its things' names, and subscribers print them. */
static bool name_valid(const char name[BULLA_FOG_NAME_SIZE])
{
    for (size_t i = 0; i < BULLA_FOG_NAME_SIZE; i++) {
        const char c = name[i];
        const bool word =
            (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';

        if (!word && !(i && (c == '.' || c == '-')))
            return i && !c;
    }
    return false;
}

bulla_status bulla_permit_check(const bulla_permit *permit, bulla_role role,
                                const uint8_t owner[BULLA_PUBLIC_KEY_SIZE])
{
    uint8_t hash[BULLA_HASH_SIZE];

    if (permit->version != BULLA_FOG_VERSION)
        return BULLA_UNSUPPORTED;
    if (permit->role != role || !name_valid(permit->name) ||
        !bulla_fog_topic_valid(permit->filter, true))
        return BULLA_MALFORMED;
    bulla_permit_hash(hash, permit, owner);
    return crypto_sign_ed25519_verify_detached(permit->signature, hash, sizeof hash, owner)
               ? BULLA_BAD_SIGNATURE
               : BULLA_OK;
}

void bulla_fog_epoch_base(uint8_t base[BULLA_POINT_SIZE], const bulla_fog_epoch *epoch,
                          const bulla_sender *sender)
{
    uint8_t nonce[sizeof *sender + offsetof(bulla_fog_epoch, wrapped)];

    put_bytes(put_bytes(nonce, sender, sizeof *sender), epoch, sizeof nonce - sizeof *sender);
    bulla_wrap_base(base, nonce, sizeof nonce);
}

void bulla_fog_epoch_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_fog_epoch *epoch,
                          const bulla_sender *sender)
{
    uint8_t text[sizeof *sender + offsetof(bulla_fog_epoch, signature)];

    put_bytes(put_bytes(text, sender, sizeof *sender), epoch, sizeof text - sizeof *sender);
    bulla_derive(hash, sender->owner, "fog epoch", text + sizeof sender->owner,
                 sizeof text - sizeof sender->owner);
}

bulla_status bulla_fog_epoch_check(uint8_t hash[BULLA_HASH_SIZE], const bulla_fog_epoch *epoch,
                                   const bulla_sender *sender)
{
    if (!bulla_fog_topic_valid(epoch->topic, false) || !bulla_time_valid(epoch->time) ||
        !crypto_core_ristretto255_is_valid_point(epoch->wrapped))
        return BULLA_MALFORMED;
    bulla_fog_epoch_hash(hash, epoch, sender);
    return crypto_sign_ed25519_verify_detached(epoch->signature, hash, BULLA_HASH_SIZE,
                                               sender->public_key)
               ? BULLA_BAD_SIGNATURE
               : BULLA_OK;
}
