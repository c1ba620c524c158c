/* Encoding and decoding follow RFC 9496; addition is Hisil, Wong, Carter and Dawson's. */
#include "bulla/host/points.h"

#include "field.h"

static __attribute__((noinline)) field times(field a, field b)
{
    return field_multiply(a, b);
}

static field negate(field a)
{
    return field_reduce(field_subtract(FIELD_ZERO, field_reduce(a)));
}

static bool equal(field a, field b)
{
    a = field_reduce(a);
    b = field_reduce(b);
    return !memcmp(&a, &b, sizeof a);
}

static bool negative(field a)
{
    return field_reduce(a).limb[0] & 1;
}

static field absolute(field a)
{
    return negative(a) ? negate(a) : a;
}

static void store(uint8_t bytes[32], field a)
{
    a = field_reduce(a);
    for (int i = 0; i < 4; i++)
        put_le(bytes + 8 * i, a.limb[i] >> 13 * i | a.limb[i + 1] << (51 - 13 * i), 8);
}

/* a^(2^count) * b */
static field square_then(field a, int count, field b)
{
    while (count-- > 0)
        a = field_multiply(a, a);
    return times(a, b);
}

/* a^(2^252 - 3). Each `ones` variable is a to the power of that many one bits. */
static field power_p58(field a)
{
    const field ones2 = square_then(a, 1, a);
    const field ones5 = square_then(square_then(ones2, 2, ones2), 1, a);
    const field ones10 = square_then(ones5, 5, ones5);
    const field ones25 = square_then(square_then(ones10, 10, ones10), 5, ones5);
    const field ones50 = square_then(ones25, 25, ones25);
    const field ones100 = square_then(ones50, 50, ones50);

    return square_then(square_then(square_then(ones100, 100, ones100), 50, ones50), 2, a);
}

field bulla_field_invert(field a)
{
    return square_then(power_p58(a), 3, square_then(a, 1, a));
}

/* Returns whether `a` is a square other than zero. */
static bool inverse_root(field *root, field a)
{
    const field cube = square_then(a, 1, a);
    const field candidate = times(cube, power_p58(square_then(cube, 1, a)));
    const field check = square_then(candidate, 1, a);
    const bool flipped = equal(check, negate(FIELD_ONE));

    *root = absolute(flipped ? times(candidate, FIELD_SQRT_M1) : candidate);
    return flipped || equal(check, FIELD_ONE);
}

void bulla_point_identity(bulla_point *point)
{
    *point = (bulla_point){.y = FIELD_ONE, .z = FIELD_ONE};
}

/* `zz` is the product of both operands' z. */
FIELD_INLINE void add(bulla_point *sum, field x, field y, field zz, field t)
{
    const field a = field_multiply(field_subtract(sum->y, sum->x), field_subtract(y, x));
    const field b = field_multiply(field_add(sum->y, sum->x), field_add(y, x));
    const field c = field_multiply(field_multiply(sum->t, FIELD_D2), t);
    const field d = field_add(zz, zz);
    const field e = field_subtract(b, a), f = field_subtract(d, c);
    const field g = field_add(d, c), h = field_add(b, a);

    sum->x = field_multiply(e, f);
    sum->y = field_multiply(g, h);
    sum->z = field_multiply(g, f);
    sum->t = field_multiply(e, h);
}

void bulla_point_add(bulla_point *sum, const bulla_point *other)
{
    add(sum, other->x, other->y, times(sum->z, other->z), other->t);
}

void bulla_point_add_affine(bulla_point *sum, const uint8_t affine[BULLA_AFFINE_SIZE])
{
    const field x = field_load(affine), y = field_load(affine + 32);

    add(sum, x, y, sum->z, field_multiply(x, y));
}

bulla_status bulla_point_expand(uint8_t affine[BULLA_AFFINE_SIZE], const uint8_t compressed[32])
{
    const field s = field_load(compressed), ss = times(s, s);
    const field u1 = field_subtract(FIELD_ONE, ss), u2 = field_add(FIELD_ONE, ss);
    const field u2u2 = times(u2, u2);
    const field v = negate(field_add(square_then(u1, 1, FIELD_D), u2u2));
    uint8_t canonical[32];
    field root;
    const bool square = inverse_root(&root, times(v, u2u2));
    const field over_x = times(root, u2);
    const field x = absolute(times(field_add(s, s), over_x));
    const field y = times(u1, times(times(root, over_x), v));

    store(canonical, s);
    if (memcmp(canonical, compressed, 32) != 0 || negative(s) || !square || negative(times(x, y)) ||
        equal(y, FIELD_ZERO))
        return BULLA_MALFORMED;
    store(affine, x);
    store(affine + 32, y);
    return BULLA_OK;
}

static bool on_curve(const bulla_point *p)
{
    const field left = field_subtract(times(p->y, p->y), times(p->x, p->x));

    return !equal(p->z, FIELD_ZERO) && equal(times(p->x, p->y), times(p->z, p->t)) &&
           equal(left, field_add(times(p->z, p->z), square_then(p->t, 1, FIELD_D)));
}

bulla_status bulla_point_compress(uint8_t compressed[32], const bulla_point *point)
{
    const field u1 = times(field_add(point->z, point->y), field_subtract(point->z, point->y));
    const field u2 = times(point->x, point->y);
    field root;

    if (!on_curve(point) ||
        (!inverse_root(&root, square_then(u2, 1, u1)) && !equal(u2, FIELD_ZERO)))
        return BULLA_MALFORMED;
    const field over1 = times(root, u1), over2 = times(root, u2);
    const field over_z = times(times(over1, over2), point->t);
    const bool rotate = negative(times(point->t, over_z));
    const field x = rotate ? times(point->y, FIELD_SQRT_M1) : point->x;
    const field y = rotate ? times(point->x, FIELD_SQRT_M1) : point->y;
    const field over = rotate ? times(over1, FIELD_INVSQRT_A_MINUS_D) : over2;
    const field difference =
        negative(times(x, over_z)) ? field_add(point->z, y) : field_subtract(point->z, y);

    store(compressed, absolute(times(over, difference)));
    return BULLA_OK;
}
