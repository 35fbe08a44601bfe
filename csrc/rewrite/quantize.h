// A model whose matrices are integers. quantize.c writes the nodes, in forms that the rules of
// quantize_runtime.c fuse. quantize_weights.c streams the data, and quantize_tiles.c has the arithmetic.
#ifndef OX_REWRITE_QUANTIZE_H
#define OX_REWRITE_QUANTIZE_H

#include "rewrite/derive.h"
#include "rewrite/keep.h"

enum { OX_MOST_THREADS = 16 };

// The host's threads. `run` calls `work` once with each number below `count`, and waits for all of them.
typedef struct {
    void (*run)(void (*work)(void *job, int thread), void *job, int count);
    int count;
} ox_threads;

typedef struct {
    int bits;           // 4 or 8
    int64_t block_size; // 0: a scale for each channel, and activations are quantized too
    ox_keep keep;
    ox_threads threads;
} ox_quantization;

// The new graph needs opset 11, or 21 for blocks.
bool ox_derive_quantized(ox_derivation *d, ox_quantization quantization);

// The constant that gives the two codes in each byte of a 4-bit table.
ox_id ox_code_pairs(ox_graph *g);

// ---- quantize_readers.c

// A run of a float weight's elements in some shape, whose last two axes may be swapped.
typedef struct {
    ox_id data;          // 0 if there is none
    const ox_type *type; // before the swap, and in the weight's dtype
    int64_t first;
    bool is_transposed;
} ox_weight_view;

ox_weight_view ox_weight_behind(ox_graph *g, ox_id value);

// By a lookup that can be quantized, by such a product, and by anything else.
enum { OX_AS_TABLE = 1, OX_AS_MATRIX = 2, OX_AS_FLOATS = 4, OX_AS_TURNED_TABLE = 8 };

// How each value of the source is read. Tables that are next to nothing of the model count as floats. The
// caller frees it.
uint8_t *ox_mark_readings(ox_derivation *d, ox_keep keep);

// ---- quantize_nans.c

ox_id ox_filled_constant(ox_graph *g, const ox_type *type, uint8_t byte);

// For each row of `x`, NaN if it holds one, and else 0. Gives no value if guards are off, or if a NaN is sure
// to fill its whole run of that many numbers; no run is long enough if that is 0. Weights that this rests on
// fail when they are written unless they are finite, and are noted in `checked`, whose payload is a bool.
ox_id ox_row_nans(ox_graph *g, ox_id x, int64_t run, ox_table *checked);

// ---- quantize_weights.c

// A weight as a stack of matrices. Each has `channels` vectors of `length` numbers, cut into blocks that
// share a scale. A number is its code times its block's scale. If the weight has them, that is multiplied by
// its position's factor, and its position's offset is added.
typedef struct {
    uint64_t first; // the element of the weight at which they begin
    size_t count, channels, length, block;
    ox_dtype dtype, scale_dtype;
    int bits;
    bool is_by_channel; // the weight holds a channel in each row, and not in each column
    bool is_table;      // the same for the codes and the scales; then a row of 4-bit codes is whole bytes
    bool is_dynamic;    // for MatMulInteger
    bool has_factors, has_offsets; // both of ox_factor_dtype
} ox_matrices;

static inline size_t ox_block_count(const ox_matrices *m) {
    return (m->length + m->block - 1) / m->block;
}

static inline ox_dtype ox_factor_dtype(const ox_matrices *m) {
    return m->dtype == OX_FLOAT64 ? OX_FLOAT32 : m->dtype;
}

typedef enum { OX_CODES, OX_SCALES, OX_FACTORS, OX_OFFSETS, OX_PART_COUNT } ox_quantized_part;

// Lazy data for each part; the caller releases their sources. The 4-bit codes of a table are stored plus 8.
// Computing them fails, by name, if a number is not finite.
bool ox_quantized_data(ox_graph *g, ox_id weight, const ox_matrices *m, ox_threads threads,
                       ox_data parts[OX_PART_COUNT]);

// ---- quantize_tiles.c

enum {
    OX_LANES = 64,         // channels that are worked on side by side
    OX_LONGEST_TILE = 256, // positions
};

typedef float ox_lanes[OX_LANES];

// Some positions of one block, in neighbouring channels. Lanes past the last channel hold zeros.
typedef struct {
    size_t length, lanes;
    ox_lanes numbers[OX_LONGEST_TILE];
} ox_tile;

bool ox_tile_is_finite(const ox_tile *tile);

typedef struct {
    double sum, squares;
} ox_moments;

// Adds to each position's moments.
void ox_tile_add_up(const ox_tile *tile, ox_moments *moments);
float ox_choose_offset(ox_moments moments, size_t channels, ox_dtype dtype);
void ox_tile_subtract(ox_tile *tile, const float *offsets);

// Adds to each position's total the squares of its numbers, relative to their blocks. False if a number is
// too large to be divided by a factor.
bool ox_tile_measure(const ox_tile *tile, ox_dtype dtype, uint64_t *totals);
// The factors of one block's positions, from their totals.
void ox_choose_factors(const uint64_t *totals, size_t count, ox_dtype dtype, float *factors);
void ox_tile_divide(ox_tile *tile, const float *factors);

// Updates each lane's peak, which starts at 0: the number that its scale must reach.
void ox_tile_find_peaks(const ox_tile *tile, const ox_matrices *m, ox_lanes peaks);
// Scales that `m->scale_dtype` holds exactly.
void ox_choose_scales(const ox_lanes peaks, const ox_matrices *m, ox_lanes scales);
void ox_encode_lanes(const ox_lanes numbers, const ox_lanes scales, int bits, int8_t codes[OX_LANES]);

#endif
