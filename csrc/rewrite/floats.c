// The conversions have no branches and run over blocks of a fixed length, so that compilers vectorize them.
#include <math.h>

#include "rewrite/lazy.h"

enum {
    BLOCK = 64,
    MAGNITUDE = 0x7FFFFFFF,
    INFINITE = 0x7F800000,
    HALF_INFINITE = 0x7C00,
    HALF_SHIFT = 13,                // bits of the mantissa that float16 lacks
    HALF_REBIAS = (127 - 15) << 23, // from float16's exponent to float32's
    HALF_LEAST_NORMAL = (127 - 14) << 23,
    HALF_OVERFLOW = 0x477FF000,   // 65520, the first number that rounds to infinity
    BFLOAT_OVERFLOW = 0x7F7F8000, // the same for bfloat16
};

static inline int32_t bits_of(float number) {
    int32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static inline float float_of(int32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static inline int32_t choose(bool condition, int32_t if_so, int32_t if_not) {
    return if_not ^ ((if_so ^ if_not) & -(int32_t)condition);
}

// Drops the low bits, with ties to even.
static inline int32_t rounded(int32_t bits, int shift) {
    return (int32_t)(((uint32_t)bits + (1U << (shift - 1)) - 1 + ((uint32_t)bits >> shift & 1)) >> shift);
}

// Adding 0.5 makes the processor round a small number to a multiple of 2^-24, the step of the subnormals.
static int32_t to_half(const float *restrict in, uint16_t *restrict out) {
    int32_t overflows = 0;
    for (int i = 0; i < BLOCK; i++) {
        int32_t size = bits_of(in[i]) & MAGNITUDE;
        int32_t code = choose(size < HALF_LEAST_NORMAL, bits_of(float_of(size) + 0.5F) - bits_of(0.5F),
                              rounded(size - HALF_REBIAS, HALF_SHIFT));
        code = choose(size >= HALF_OVERFLOW, HALF_INFINITE | choose(size > INFINITE, 0x200, 0), code);
        overflows |= (size >= HALF_OVERFLOW) & (size < INFINITE);
        out[i] = (uint16_t)((uint32_t)code | ((uint32_t)bits_of(in[i]) >> 16 & 0x8000));
    }
    return overflows;
}

static int32_t to_bfloat(const float *restrict in, uint16_t *restrict out) {
    int32_t overflows = 0;
    for (int i = 0; i < BLOCK; i++) {
        int32_t size = bits_of(in[i]) & MAGNITUDE;
        overflows |= (size >= BFLOAT_OVERFLOW) & (size < INFINITE);
        out[i] = (uint16_t)choose(size > INFINITE, 0x7FC0, rounded(bits_of(in[i]), 16));
    }
    return overflows;
}

static void from_half(const uint16_t *restrict in, float *restrict out) {
    for (int i = 0; i < BLOCK; i++) {
        int32_t code = in[i] & 0x7FFF;
        int32_t size =
            choose(code < 0x400, bits_of((float)code * 0x1p-24F), (code << HALF_SHIFT) + HALF_REBIAS);
        size |= choose(code >= HALF_INFINITE, INFINITE, 0);
        out[i] = float_of((int32_t)((uint32_t)size | (uint32_t)(in[i] & 0x8000) << 16));
    }
}

static void from_bfloat(const uint16_t *restrict in, float *restrict out) {
    for (int i = 0; i < BLOCK; i++)
        out[i] = float_of((int32_t)((uint32_t)in[i] << 16));
}

bool ox_floats_load(ox_dtype dtype, const void *in, float *out, size_t count) {
    bool fits = true;
    if (dtype == OX_FLOAT32) {
        memcpy(out, in, count * sizeof *out);
    } else if (dtype == OX_FLOAT64) {
        for (size_t i = 0; i < count; i++) {
            out[i] = (float)((const double *)in)[i];
            fits &= !isinf(out[i]) || isinf(((const double *)in)[i]);
        }
    } else {
        void (*widen)(const uint16_t *, float *) = dtype == OX_FLOAT16 ? from_half : from_bfloat;
        size_t whole = count - count % BLOCK;
        for (size_t i = 0; i < whole; i += BLOCK)
            widen((const uint16_t *)in + i, out + i);
        uint16_t rest[BLOCK] = {0};
        float wide[BLOCK];
        memcpy(rest, (const uint16_t *)in + whole, (count - whole) * sizeof *rest);
        widen(rest, wide);
        memcpy(out + whole, wide, (count - whole) * sizeof *wide);
    }
    return fits;
}

bool ox_floats_store(ox_dtype dtype, const float *in, void *out, size_t count) {
    int32_t overflows = 0;
    if (dtype == OX_FLOAT32) {
        memcpy(out, in, count * sizeof *in);
    } else if (dtype == OX_FLOAT64) {
        for (size_t i = 0; i < count; i++)
            ((double *)out)[i] = in[i];
    } else {
        int32_t (*narrow)(const float *, uint16_t *) = dtype == OX_FLOAT16 ? to_half : to_bfloat;
        size_t whole = count - count % BLOCK;
        for (size_t i = 0; i < whole; i += BLOCK)
            overflows |= narrow(in + i, (uint16_t *)out + i);
        float rest[BLOCK] = {0};
        uint16_t codes[BLOCK];
        memcpy(rest, in + whole, (count - whole) * sizeof *rest);
        overflows |= narrow(rest, codes);
        memcpy((uint16_t *)out + whole, codes, (count - whole) * sizeof *codes);
    }
    return !overflows;
}

typedef struct {
    ox_dtype from, to;
    char name[200];
} cast;

static bool cast_elements(const void *parameters, ox_rows rows, ox_error *error) {
    enum { STEP = 1024 };
    const cast *self = parameters;
    bool fits = self->from != OX_FLOAT32 || ox_floats_store(self->to, rows.in, rows.out, rows.count);
    for (size_t i = 0; self->from != OX_FLOAT32 && i < rows.count; i += STEP) {
        float wide[STEP];
        size_t count = rows.count - i < STEP ? rows.count - i : STEP;
        fits &=
            ox_floats_load(self->from, (const char *)rows.in + ox_dtype_bytes(self->from, i), wide, count);
        fits &= ox_floats_store(self->to, wide, (char *)rows.out + ox_dtype_bytes(self->to, i), count);
    }
    return fits || ox_fail(error, OX_E_VALUE,
                           "the weight '%s' has a number that is too large for %s; convert the model again, "
                           "with the op or the scope that reads it in `keep`",
                           self->name, ox_dtypes[self->to].name);
}

ox_data ox_lazy_cast(ox_graph *g, ox_id weight, ox_dtype dtype) {
    const ox_value *value = ox_value_at(g, weight);
    cast self = {value->type->dtype, dtype, ""};
    const char *name = value->name ? ox_graph_string(g, value->name).data : OX_LITERAL_STEM;
    memcpy(self.name, name, strlen(name) < sizeof self.name ? strlen(name) : sizeof self.name - 1);
    return ox_lazy_data(g, ox_data_of(g, weight),
                        &(ox_row_transform){cast_elements, ox_dtype_bytes(self.from, 1),
                                            ox_dtype_bytes(dtype, 1), &self, sizeof self});
}
