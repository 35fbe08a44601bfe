#include "ir/dtype.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensor data is kept in the file's byte order");

#define INTEGER(name, bits, is_signed, ir) {name, OX_IS_INTEGER, bits, is_signed, ir, 0, 0, 0}
#define FLOAT(name, bits, ir, mantissa, style, bias) \
    {name, OX_IS_FLOAT, bits, true, ir, mantissa, style, bias}

const ox_dtype_traits ox_dtypes[OX_DTYPE_COUNT] = {
    [OX_UNDEFINED] = {"?", OX_IS_NOTHING, 0, false, 3, 0, 0, 0},
    [OX_STRING] = {"string", OX_IS_STRING, 0, false, 3, 0, 0, 0},
    [OX_BOOL] = {"bool", OX_IS_BOOL, 8, false, 3, 0, 0, 0},
    [OX_COMPLEX64] = {"complex64", OX_IS_COMPLEX, 64, true, 3, 0, 0, 0},
    [OX_COMPLEX128] = {"complex128", OX_IS_COMPLEX, 128, true, 3, 0, 0, 0},
    [OX_INT2] = INTEGER("int2", 2, true, 13),
    [OX_INT4] = INTEGER("int4", 4, true, 10),
    [OX_INT8] = INTEGER("int8", 8, true, 3),
    [OX_INT16] = INTEGER("int16", 16, true, 3),
    [OX_INT32] = INTEGER("int32", 32, true, 3),
    [OX_INT64] = INTEGER("int64", 64, true, 3),
    [OX_UINT2] = INTEGER("uint2", 2, false, 13),
    [OX_UINT4] = INTEGER("uint4", 4, false, 10),
    [OX_UINT8] = INTEGER("uint8", 8, false, 3),
    [OX_UINT16] = INTEGER("uint16", 16, false, 3),
    [OX_UINT32] = INTEGER("uint32", 32, false, 3),
    [OX_UINT64] = INTEGER("uint64", 64, false, 3),
    [OX_FLOAT64] = FLOAT("float64", 64, 3, 52, OX_IEEE, 1023),
    [OX_FLOAT32] = FLOAT("float32", 32, 3, 23, OX_IEEE, 127),
    [OX_FLOAT16] = FLOAT("float16", 16, 3, 10, OX_IEEE, 15),
    [OX_BFLOAT16] = FLOAT("bfloat16", 16, 4, 7, OX_IEEE, 127),
    [OX_FLOAT8E4M3FN] = FLOAT("float8_e4m3fn", 8, 9, 3, OX_NAN_ALL_ONES, 7),
    [OX_FLOAT8E4M3FNUZ] = FLOAT("float8_e4m3fnuz", 8, 9, 3, OX_NAN_NEGATIVE_ZERO, 8),
    [OX_FLOAT8E5M2] = FLOAT("float8_e5m2", 8, 9, 2, OX_IEEE, 15),
    [OX_FLOAT8E5M2FNUZ] = FLOAT("float8_e5m2fnuz", 8, 9, 2, OX_NAN_NEGATIVE_ZERO, 16),
    [OX_FLOAT8E8M0] = {"float8_e8m0fnu", OX_IS_FLOAT, 8, false, 12, 0, OX_NAN_ALL_ONES, 127},
    [OX_FLOAT6E2M3] = FLOAT("float6_e2m3fn", 6, 14, 3, OX_ALL_FINITE, 1),
    [OX_FLOAT6E3M2] = FLOAT("float6_e3m2fn", 6, 14, 2, OX_ALL_FINITE, 3),
    [OX_FLOAT4E2M1] = FLOAT("float4_e2m1fn", 4, 11, 1, OX_ALL_FINITE, 1),
};

bool ox_dtype_holds(ox_dtype dtype, int64_t number) {
    const ox_dtype_traits *traits = &ox_dtypes[dtype];
    int value_bits = dtype == OX_BOOL ? 1 : traits->bits - traits->is_signed;
    if (number < 0)
        return traits->is_signed && ~number >> value_bits == 0;
    return value_bits == 64 || number >> value_bits == 0;
}

// The codes of a float format without its sign bit, which rise with the values that they stand for.
typedef struct {
    uint64_t sign, largest_finite, nan;
} float_codes;

static float_codes codes_of(const ox_dtype_traits *traits) {
    uint64_t ones = UINT64_MAX >> (64 - traits->bits + traits->is_signed);
    uint64_t sign = traits->is_signed ? ones + 1 : 0;
    uint64_t step = (uint64_t)1 << traits->mantissa_bits;
    switch (traits->style) {
    case OX_IEEE: return (float_codes){sign, ones - step, ones + 1 - step / 2};
    case OX_NAN_ALL_ONES: return (float_codes){sign, ones - 1, ones};
    default: return (float_codes){sign, ones, sign};
    }
}

// float8_e8m0fnu is a bare exponent: it has no sign, no zero and no subnormals.
static bool encode_power_of_two(double number, uint64_t *bits) {
    int exponent;
    double fraction = frexp(number, &exponent);
    exponent += 126 + (fraction >= 0.75);
    *bits = (uint64_t)exponent;
    return number > 0 && exponent >= 0 && exponent < 255;
}

bool ox_float_encode(ox_dtype dtype, double number, uint64_t *bits) {
    if (dtype == OX_FLOAT64) {
        memcpy(bits, &number, sizeof number);
        return true;
    }
    if (dtype == OX_FLOAT32) {
        float narrow = (float)number;
        *bits = 0;
        memcpy(bits, &narrow, sizeof narrow);
        return !isinf(narrow) || isinf(number);
    }
    const ox_dtype_traits *traits = &ox_dtypes[dtype];
    float_codes codes = codes_of(traits);
    uint64_t sign = signbit(number) ? codes.sign : 0;
    if (!isfinite(number)) {
        *bits = isnan(number) ? codes.nan : sign | (codes.largest_finite + 1);
        return isnan(number) ? traits->style != OX_ALL_FINITE : traits->style == OX_IEEE;
    }
    if (dtype == OX_FLOAT8E8M0)
        return encode_power_of_two(number, bits);
    int lowest = 1 - traits->bias;
    int exponent = number != 0 && ilogb(number) > lowest ? ilogb(number) : lowest;
    // The significand includes the leading one, which carries into the exponent field.
    uint64_t code = ((uint64_t)(exponent - lowest) << traits->mantissa_bits) +
                    (uint64_t)nearbyint(ldexp(fabs(number), traits->mantissa_bits - exponent));
    *bits = code == 0 && traits->style == OX_NAN_NEGATIVE_ZERO ? 0 : sign | code;
    return code <= codes.largest_finite;
}

double ox_float_decode(ox_dtype dtype, uint64_t bits) {
    if (dtype == OX_FLOAT32) {
        float number;
        memcpy(&number, &bits, sizeof number);
        return isnan(number) ? NAN : number;
    }
    const ox_dtype_traits *traits = &ox_dtypes[dtype];
    float_codes codes = codes_of(traits);
    uint64_t code = bits & ~codes.sign;
    double sign = bits & codes.sign ? -1 : 1;
    if (code > codes.largest_finite)
        return traits->style == OX_IEEE && code == codes.largest_finite + 1 ? sign * INFINITY : NAN;
    if (traits->style == OX_NAN_NEGATIVE_ZERO && bits == codes.nan)
        return NAN;
    uint64_t one = (uint64_t)1 << traits->mantissa_bits;
    int field = (int)(code >> traits->mantissa_bits);
    bool subnormal = field == 0 && dtype != OX_FLOAT8E8M0;
    double significand = (double)(subnormal ? code : one | (code & (one - 1)));
    return sign * ldexp(significand, field + subnormal - traits->bias - traits->mantissa_bits);
}

uint64_t ox_element_load(ox_dtype dtype, const void *data, size_t index) {
    size_t bits = ox_dtypes[dtype].bits;
    size_t shift = index * bits % 8;
    const char *bytes = (const char *)data + index * bits / 8;
    uint64_t word = 0;
    if (bits == 32) // a copy of known size is one move
        memcpy(&word, bytes, 4);
    else if (bits == 64)
        memcpy(&word, bytes, 8);
    else
        memcpy(&word, bytes, (shift + bits + 7) / 8);
    return word >> shift & UINT64_MAX >> (64 - bits);
}

int64_t ox_element_load_integer(ox_dtype dtype, const void *data, size_t index) {
    int unused = ox_dtypes[dtype].is_signed ? 64 - ox_dtypes[dtype].bits : 0;
    return (int64_t)(ox_element_load(dtype, data, index) << unused) >> unused;
}

void ox_element_store(ox_dtype dtype, void *data, size_t index, uint64_t bits) {
    size_t width = ox_dtypes[dtype].bits;
    if (width == 64) {
        memcpy((char *)data + index * 8, &bits, 8);
        return;
    }
    size_t shift = index * width % 8;
    uint64_t word = (bits & UINT64_MAX >> (64 - width)) << shift;
    unsigned char *bytes = (unsigned char *)data + index * width / 8;
    for (size_t i = 0; i < (shift + width + 7) / 8; i++)
        bytes[i] |= (unsigned char)(word >> 8 * i);
}
