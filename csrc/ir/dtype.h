// Element types, numbered as in ONNX, and the one table of their traits.
#ifndef OX_IR_DTYPE_H
#define OX_IR_DTYPE_H

#include "base/error.h"

typedef enum {
    OX_UNDEFINED,
    OX_FLOAT32,
    OX_UINT8,
    OX_INT8,
    OX_UINT16,
    OX_INT16,
    OX_INT32,
    OX_INT64,
    OX_STRING,
    OX_BOOL,
    OX_FLOAT16,
    OX_FLOAT64,
    OX_UINT32,
    OX_UINT64,
    OX_COMPLEX64,
    OX_COMPLEX128,
    OX_BFLOAT16,
    OX_FLOAT8E4M3FN,
    OX_FLOAT8E4M3FNUZ,
    OX_FLOAT8E5M2,
    OX_FLOAT8E5M2FNUZ,
    OX_UINT4,
    OX_INT4,
    OX_FLOAT4E2M1,
    OX_FLOAT8E8M0,
    OX_UINT2,
    OX_INT2,
    OX_FLOAT6E2M3,
    OX_FLOAT6E3M2,
    OX_DTYPE_COUNT,
} ox_dtype;

// In order of promotion.
typedef enum {
    OX_IS_NOTHING,
    OX_IS_BOOL,
    OX_IS_INTEGER,
    OX_IS_FLOAT,
    OX_IS_COMPLEX,
    OX_IS_STRING
} ox_category;

// What a float format does with its top exponent, and where it keeps NaN.
typedef enum {
    OX_IEEE,
    OX_NAN_ALL_ONES,      // no infinity
    OX_NAN_NEGATIVE_ZERO, // no infinity
    OX_ALL_FINITE,
} ox_float_style;

typedef struct {
    const char *name; // NumPy's or ml_dtypes'
    uint8_t category;
    uint8_t bits;
    bool is_signed;
    uint8_t ir_version; // the first that has it
    uint8_t mantissa_bits, style;
    int16_t bias;
} ox_dtype_traits;

extern const ox_dtype_traits ox_dtypes[OX_DTYPE_COUNT];

static inline bool ox_dtype_is_float(ox_dtype dtype) {
    return ox_dtypes[dtype].category == OX_IS_FLOAT;
}

static inline bool ox_dtype_is_integer(ox_dtype dtype) {
    return ox_dtypes[dtype].category == OX_IS_INTEGER;
}

// Bytes that `count` elements take in a file, where narrow ones are packed. `count` is below 2^56.
static inline uint64_t ox_dtype_bytes(ox_dtype dtype, uint64_t count) {
    return (count * ox_dtypes[dtype].bits + 7) / 8;
}

// Whether a bool or integer type holds the number.
bool ox_dtype_holds(ox_dtype dtype, int64_t number);

// The bits of the nearest value of a float type, ties to even. False if the number is out of its range.
bool ox_float_encode(ox_dtype dtype, double number, uint64_t *bits);
double ox_float_decode(ox_dtype dtype, uint64_t bits);

// Element `index` of packed little-endian data, for types of up to 64 bits. `store` needs zeroed data.
uint64_t ox_element_load(ox_dtype dtype, const void *data, size_t index);
int64_t ox_element_load_integer(ox_dtype dtype, const void *data, size_t index);
void ox_element_store(ox_dtype dtype, void *data, size_t index, uint64_t bits);

#endif
