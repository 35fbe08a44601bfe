// Each loop runs over a fixed number of independent lanes, so compilers vectorize it, and the result is the
// same at any vector width. No rounded product is added to anything, so aarch64 has nothing to fuse.
#include <float.h>
#include <math.h>

#include "rewrite/lazy.h"
#include "rewrite/quantize.h"

#define EACH_LANE for (int i = 0; i < OX_LANES; i++)

static const float ROUNDER = 0x1.8p23F; // adding it rounds to an integer, ties to even
static const float LEAST_FACTOR = 1.0F / 16;
static const double STEADY_SHARE = 0.95; // of a position's squares that its mean must make up

static inline float at_most(float number, float bound) {
    return number < bound ? number : bound;
}

static inline float at_least(float number, float bound) {
    return number > bound ? number : bound;
}

static float largest_of(ox_dtype dtype) {
    return dtype == OX_FLOAT16 ? 65504.0F : dtype == OX_BFLOAT16 ? 0x1.FEp127F : FLT_MAX;
}

static bool is_within(const ox_tile *tile, float bound) {
    int32_t flaws[OX_LANES] = {0};
    for (size_t k = 0; k < tile->length; k++)
        EACH_LANE flaws[i] |= !(fabsf(tile->numbers[k][i]) <= bound);
    int32_t any = 0;
    EACH_LANE any |= flaws[i];
    return !any;
}

bool ox_tile_is_finite(const ox_tile *tile) {
    return is_within(tile, FLT_MAX);
}

// ---- Offsets
//
// Softmax ignores what all scores share, so a language model's head has positions that are nearly the same
// for every token. GPT-2 has huge inputs there, and all of its signal in the small differences.

void ox_tile_add_up(const ox_tile *tile, ox_moments *moments) {
    for (size_t k = 0; k < tile->length; k++) {
        enum { WAYS = 8 };
        double sums[WAYS] = {0};
        double squares[WAYS] = {0};
        for (int i = 0; i < OX_LANES; i += WAYS)
            for (int way = 0; way < WAYS; way++) {
                double number = tile->numbers[k][i + way];
                sums[way] += number;
                squares[way] += number * number; // the product is exact, so fusing changes nothing
            }
        for (int way = 0; way < WAYS; way++) {
            moments[k].sum += sums[way];
            moments[k].squares += squares[way];
        }
    }
}

// Other positions keep their mean: a large one makes them their block's peak, which is exact.
float ox_choose_offset(ox_moments moments, size_t channels, ox_dtype dtype) {
    float mean = (float)(moments.sum / (double)channels);
    bool is_steady = moments.sum * mean > STEADY_SHARE * moments.squares;
    float stored = 0;
    (void)ox_floats_store(dtype, &mean, &stored, 1); // a mean is within range
    (void)ox_floats_load(dtype, &stored, &mean, 1);
    return is_steady ? mean : 0;
}

void ox_tile_subtract(ox_tile *tile, const float *offsets) {
    for (size_t k = 0; k < tile->length; k++)
        for (size_t i = 0; offsets[k] != 0 && i < tile->lanes; i++)
            tile->numbers[k][i] -= offsets[k];
}

// ---- Factors
//
// Training leaves small weights where the inputs are large, so those matter most and would be rounded worst.
// A factor brings such a position up to its neighbours, and scales its input down when the model runs.

bool ox_tile_measure(const ox_tile *tile, ox_dtype dtype, uint64_t *totals) {
    if (!is_within(tile, largest_of(dtype) * LEAST_FACTOR))
        return false;
    ox_lanes units = {0};
    for (size_t k = 0; k < tile->length; k++)
        EACH_LANE units[i] += fabsf(tile->numbers[k][i]);
    EACH_LANE units[i] = at_least(units[i], 0x1p-100F);
    EACH_LANE units[i] = 0x1p12F / units[i];
    for (size_t k = 0; k < tile->length; k++) {
        int32_t total = 0; // integers add up alike in any order
        EACH_LANE {
            float share = tile->numbers[k][i] * units[i];
            total += (int32_t)(share * share);
        }
        totals[k] += (uint64_t)total;
    }
    return true;
}

static uint64_t median(const uint64_t *totals, size_t count) {
    uint64_t sorted[OX_LONGEST_TILE] = {0};
    for (size_t k = 0; k < count; k++) {
        size_t place = k;
        for (; place && sorted[place - 1] > totals[k]; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = totals[k];
    }
    return sorted[count / 2];
}

void ox_choose_factors(const uint64_t *totals, size_t count, ox_dtype dtype, float *factors) {
    uint64_t usual = median(totals, count);
    float stored[OX_LONGEST_TILE] = {0};
    for (size_t k = 0; k < count; k++) {
        float size = totals[k] < usual ? sqrtf((float)totals[k] / (float)usual) : 1;
        factors[k] = at_least(size * sqrtf(size), LEAST_FACTOR); // the power of 1.5 measured best
    }
    (void)ox_floats_store(dtype, factors, stored, count); // they are at most 1
    (void)ox_floats_load(dtype, stored, factors, count);
}

void ox_tile_divide(ox_tile *tile, const float *factors) {
    for (size_t k = 0; k < tile->length; k++) {
        float factor = factors[k];
        EACH_LANE tile->numbers[k][i] /= factor;
    }
}

// ---- Scales and codes

// Four bits reach -8 but only 7, so the number of the largest size is made -8 by the sign of the scale.
static void find_signed_peaks(const ox_tile *tile, float *restrict peaks) {
    ox_lanes lows;
    ox_lanes highs;
    EACH_LANE lows[i] = highs[i] = peaks[i];
    for (size_t k = 0; k < tile->length; k++) {
        EACH_LANE lows[i] = at_most(tile->numbers[k][i], lows[i]);
        EACH_LANE highs[i] = at_least(tile->numbers[k][i], highs[i]);
    }
    EACH_LANE peaks[i] = highs[i] > -lows[i] ? highs[i] : lows[i];
}

void ox_tile_find_peaks(const ox_tile *tile, const ox_matrices *m, ox_lanes peaks) {
    if (m->bits == 4) {
        find_signed_peaks(tile, peaks);
        return;
    }
    ox_lanes sizes;
    EACH_LANE sizes[i] = peaks[i];
    for (size_t k = 0; k < tile->length; k++)
        EACH_LANE sizes[i] = at_least(fabsf(tile->numbers[k][i]), sizes[i]);
    // Two neighbouring codes add up to 128 at most, and 255 times that fits 16 bits.
    for (size_t k = 1; OX_TARGET(int8_products_saturate) && m->is_dynamic && k < tile->length; k += 2)
        EACH_LANE sizes[i] = at_least(fabsf(tile->numbers[k - 1][i] + tile->numbers[k][i]), sizes[i]);
    EACH_LANE peaks[i] = at_most(sizes[i], FLT_MAX);
}

// A scale is rounded away from zero, so that no number is cut off, unless its largest code would overflow.
void ox_choose_scales(const ox_lanes peaks, const ox_matrices *m, ox_lanes scales) {
    float reach = m->bits == 4 ? -8 : 127;
    float largest = largest_of(m->scale_dtype) / (m->bits == 4 ? 8.0F : 128.0F);
    ox_lanes exact;
    EACH_LANE exact[i] = at_least(at_most(peaks[i] / reach, largest), -largest);
    if (m->scale_dtype == OX_FLOAT32) {
        EACH_LANE {
            scales[i] = exact[i];
            if ((double)scales[i] * reach < peaks[i] && scales[i] < largest)
                scales[i] = nextafterf(scales[i], FLT_MAX);
        }
        return;
    }
    uint16_t stored[OX_LANES];
    (void)ox_floats_store(m->scale_dtype, exact, stored, OX_LANES); // they are within range
    (void)ox_floats_load(m->scale_dtype, stored, scales, OX_LANES);
    EACH_LANE stored[i] += fabsf(scales[i]) < fabsf(exact[i]);
    (void)ox_floats_load(m->scale_dtype, stored, scales, OX_LANES);
}

void ox_encode_lanes(const ox_lanes numbers, const ox_lanes scales, int bits, int8_t codes[OX_LANES]) {
    float lowest = bits == 4 ? -8 : -127;
    float highest = bits == 4 ? 7 : 127;
    ox_lanes steps;
    int8_t narrow[OX_LANES];
    EACH_LANE steps[i] = numbers[i] / (scales[i] + (float)(scales[i] == 0));
    EACH_LANE steps[i] = at_least(steps[i], lowest);
    EACH_LANE steps[i] = at_most(steps[i], highest);
    EACH_LANE narrow[i] = (int8_t)(int32_t)(steps[i] + ROUNDER - ROUNDER);
    memcpy(codes, narrow, sizeof narrow);
}
