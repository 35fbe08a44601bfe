// A transformed weight is a lazy source over another. Its bytes are computed, a few rows at a time, whenever
// it is written or read, and are kept nowhere. Such sources can be stacked.
#ifndef OX_REWRITE_LAZY_H
#define OX_REWRITE_LAZY_H

#include "ir/graph.h"

// Some whole rows, and room for what they become. Both are aligned to 8 bytes.
typedef struct {
    const void *in;
    void *out;
    uint64_t first; // the number of the first row in the weight
    size_t count;
} ox_rows;

// A row is any run of bytes that can be transformed alone: an element, a channel, a block, or all the weight.
typedef struct {
    bool (*compute)(const void *parameters, ox_rows rows, ox_error *error);
    size_t in_size, out_size; // of a row; the first divides the weight's size
    const void *parameters;   // copied, and so they hold no pointer: they outlive the graph
    size_t parameters_size;
} ox_row_transform;

// The transformed data, with the same layout note. If `from` is in memory, so is the result, in the scratch
// arena. Otherwise it has a source, which the caller releases. On failure it has neither.
ox_data ox_lazy_data(ox_graph *g, const ox_data *from, const ox_row_transform *transform);

// ---- floats.c: between float32 and float16, bfloat16, float32 or float64, in bulk

static inline bool ox_is_plain_float(ox_dtype dtype) {
    return dtype == OX_FLOAT32 || dtype == OX_FLOAT16 || dtype == OX_BFLOAT16 || dtype == OX_FLOAT64;
}

// Both round to the nearest, and return false if a finite number became infinite.
bool ox_floats_load(ox_dtype dtype, const void *in, float *out, size_t count);
bool ox_floats_store(ox_dtype dtype, const float *in, void *out, size_t count);

// A float weight in another of these dtypes. Computing it fails, by name, if a number is out of range.
ox_data ox_lazy_cast(ox_graph *g, ox_id weight, ox_dtype dtype);

#endif
