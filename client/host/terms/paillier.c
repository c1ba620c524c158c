/*
 * Paillier with g = n + 1, computed modulo each prime's square. A slot of the plaintext is
 * (value + 2^63) * 2^32 + 1, or 0 for NULL, which leaves room for a sum of 2^32 - 1 rows.
 * A ciphertext is written as its two digits in base n, in which the server multiplies faster.
 */
#include <gmp.h>
#include <sodium/crypto_stream_chacha20.h>
#include <sodium/utils.h>

#include "../../bytes.h"
#include "bulla/host/terms.h"

typedef unsigned __int128 uint128_t;

typedef struct {
    mpz_t primes[2], squares[2], modulus;
} numbers;

static void from_bytes(mpz_t number, const uint8_t *bytes, size_t size)
{
    mpz_import(number, size, -1, 1, 0, 0, bytes);
}

static void to_bytes(uint8_t *bytes, size_t size, const mpz_t number)
{
    memset(bytes, 0, size);
    mpz_export(bytes, NULL, -1, 1, 0, 0, number);
}

static void unpack(numbers *out, const bulla_paillier_key *key)
{
    mpz_init(out->modulus);
    from_bytes(out->modulus, key->modulus, key->size);
    for (int i = 0; i < 2; i++) {
        mpz_inits(out->primes[i], out->squares[i], NULL);
        from_bytes(out->primes[i], key->primes[i], key->size / 2);
        mpz_mul(out->squares[i], out->primes[i], out->primes[i]);
    }
}

static void release(numbers *key)
{
    mpz_clears(key->primes[0], key->primes[1], key->squares[0], key->squares[1], key->modulus,
               NULL);
}

/* Leaves in parts[0] the number with these remainders. */
static void combine(mpz_t parts[2], mpz_t moduli[2])
{
    mpz_t inverse;

    mpz_init(inverse);
    mpz_invert(inverse, moduli[0], moduli[1]);
    mpz_sub(parts[1], parts[1], parts[0]);
    mpz_mul(parts[1], parts[1], inverse);
    mpz_mod(parts[1], parts[1], moduli[1]);
    mpz_addmul(parts[0], parts[1], moduli[0]);
    mpz_clear(inverse);
}

void bulla_paillier_key_init(bulla_paillier_key *key, const uint8_t column_key[BULLA_KEY_SIZE],
                             size_t size)
{
    uint8_t seed[BULLA_KEY_SIZE];
    mpz_t prime, modulus;

    *key = (bulla_paillier_key){.size = size};
    bulla_derive(seed, column_key, "paillier", NULL, 0);
    mpz_init(prime);
    mpz_init_set_ui(modulus, 1);
    for (uint8_t i = 0; i < 2; i++) {
        uint8_t *top = &key->primes[i][size / 2 - 1];

        crypto_stream_chacha20(key->primes[i], size / 2, (const uint8_t[8]){i}, seed);
        /* The product has all its bits, and the search cannot carry out of the top byte. */
        *top = (*top | 0xc0) & 0xfe;
        from_bytes(prime, key->primes[i], size / 2);
        mpz_nextprime(prime, prime);
        to_bytes(key->primes[i], size / 2, prime);
        mpz_mul(modulus, modulus, prime);
    }
    to_bytes(key->modulus, size, modulus);
    mpz_clears(prime, modulus, NULL);
    sodium_memzero(seed, sizeof seed);
}

void bulla_paillier_encrypt_many(uint8_t *terms, const bulla_paillier_key *key,
                                 const uint8_t stream[BULLA_KEY_SIZE], uint64_t first_seq,
                                 const bulla_numbers *columns, size_t column_count, size_t count)
{
    uint8_t bytes[2 * BULLA_PAILLIER_MAX_SIZE], nonce[8];
    mpz_t message, parts[2];
    numbers secret;

    unpack(&secret, key);
    mpz_inits(message, parts[0], parts[1], NULL);
    for (size_t row = 0; row < count; row++, terms += 1 + 2 * key->size) {
        for (size_t i = 0; i < column_count; i++) {
            const uint128_t shifted = (uint64_t)columns[i].values[row] ^ UINT64_C(1) << 63;
            const uint128_t slot = columns[i].present[row] ? shifted << 32 | 1 : 0;

            memcpy(bytes + i * sizeof slot, &slot, sizeof slot);
        }
        from_bytes(message, bytes, column_count * BULLA_PAILLIER_SLOT_SIZE);
        mpz_mul(message, message, secret.modulus);
        mpz_add_ui(message, message, 1);
        put_le(nonce, first_seq + row, sizeof nonce);
        crypto_stream_chacha20(bytes, 2 * key->size, nonce, stream);
        for (size_t i = 0; i < 2; i++) {
            /* Modulo p^2, the p-th powers are exactly the n-th powers. */
            from_bytes(parts[i], bytes + i * key->size, key->size);
            mpz_powm_sec(parts[i], parts[i], secret.primes[i], secret.squares[i]);
            mpz_mul(parts[i], parts[i], message);
            mpz_mod(parts[i], parts[i], secret.squares[i]);
        }
        combine(parts, secret.squares);
        terms[0] = BULLA_PAILLIER_VERSION;
        mpz_tdiv_qr(parts[1], parts[0], parts[0], secret.modulus);
        for (size_t i = 0; i < 2; i++)
            to_bytes(terms + 1 + i * key->size, key->size, parts[i]);
    }
    mpz_clears(message, parts[0], parts[1], NULL);
    release(&secret);
    sodium_memzero(bytes, sizeof bytes);
}

static bool decrypt(uint8_t *plaintext, const bulla_paillier_key *key, const uint8_t *ciphertext)
{
    mpz_t scratch, parts[2];
    numbers secret;
    bool unit = true;

    unpack(&secret, key);
    mpz_inits(scratch, parts[0], parts[1], NULL);
    for (int i = 0; i < 2; i++) {
        from_bytes(parts[i], ciphertext, key->size);
        from_bytes(scratch, ciphertext + key->size, key->size);
        mpz_addmul(parts[i], scratch, secret.modulus);
        unit &= !mpz_divisible_p(parts[i], secret.primes[i]);
        mpz_sub_ui(scratch, secret.primes[i], 1);
        mpz_powm_sec(parts[i], parts[i], scratch, secret.squares[i]);
        /* That is 1 - message * p * q. */
        mpz_ui_sub(parts[i], 1, parts[i]);
        mpz_tdiv_q(parts[i], parts[i], secret.primes[i]);
        mpz_invert(scratch, secret.primes[1 - i], secret.primes[i]);
        mpz_mul(parts[i], parts[i], scratch);
        mpz_mod(parts[i], parts[i], secret.primes[i]);
    }
    combine(parts, secret.primes);
    to_bytes(plaintext, key->size, parts[0]);
    mpz_clears(scratch, parts[0], parts[1], NULL);
    release(&secret);
    return unit;
}

bulla_status bulla_paillier_open(bulla_total *totals, size_t column_count,
                                 const bulla_paillier_key *key, const uint8_t *result, size_t size)
{
    const size_t used = column_count * BULLA_PAILLIER_SLOT_SIZE;
    uint8_t plaintext[BULLA_PAILLIER_MAX_SIZE];

    if (size && result[0] != BULLA_PAILLIER_VERSION)
        return BULLA_UNSUPPORTED;
    if (size != 9 + 2 * key->size)
        return BULLA_MALFORMED;
    const uint64_t rows = load_le(result + 1, 8);

    if (rows > UINT32_MAX)
        return BULLA_TOO_LARGE;
    /* Damage scrambles the whole plaintext, and shows in the slots that should be empty. */
    if (!decrypt(plaintext, key, result + 9) || !sodium_is_zero(plaintext + used, key->size - used))
        return BULLA_MALFORMED;
    for (size_t i = 0; i < column_count; i++) {
        uint128_t slot;

        memcpy(&slot, plaintext + i * sizeof slot, sizeof slot);
        const uint64_t count = (uint32_t)slot;
        const uint128_t sum = (slot >> 32) - ((uint128_t)count << 63);

        if (count > rows)
            return BULLA_MALFORMED;
        totals[i] = (bulla_total){(uint64_t)sum, (int64_t)(sum >> 64), count};
    }
    return BULLA_OK;
}
