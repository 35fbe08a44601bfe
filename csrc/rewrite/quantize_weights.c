// A quantized weight is a few lazy sources over one computation. That reads the floats in batches, shares
// each batch among the threads, and keeps every part of its result only until that has been written.
#include <stdatomic.h>
#include <stdio.h>

#include "rewrite/lazy.h"
#include "rewrite/quantize.h"

enum {
    BATCH_SIZE = 4 << 20,       // bytes
    LEAST_FOR_THREAD = 1 << 16, // numbers
    SHORT_TILE = 32,            // positions, in a block that is longer than a tile
};

typedef struct quantized_weight quantized_weight;

typedef struct {
    ox_source source;
    quantized_weight *weight;
    uint64_t size;
    _Atomic(void *) ready; // computed together with another part
} part_source;

struct quantized_weight {
    part_source parts[OX_PART_COUNT];
    int live_parts;
    ox_data floats;
    ox_matrices m;
    ox_threads threads;
    char name[200];
    uint64_t bytes[]; // of the floats, unless they have a source
};

enum { ADD_UP = 1, MEASURE = 2, FIND_PEAKS = 4, ENCODE = 8 };

typedef struct {
    ox_sink sink;
    const ox_matrices *m;
    ox_threads threads;
    int steps;
    atomic_bool has_flaw, is_huge;

    // The present batch: some rows of one matrix.
    const char *batch;
    size_t matrix, first_row, row_count;
    int thread_count;
    uint64_t to_skip; // bytes before the first matrix
    char *buffer;
    size_t batch_rows, filled;

    uint64_t *totals; // by thread and position
    ox_moments *moments;
    float *factors, *offsets;
    float *peaks;  // by matrix, block and channel; only if a block is longer than a tile
    char *scales;  // as they are written
    int8_t *codes; // one in each byte, in the order in which they are written
} computation;

// Where a tile lies in the present matrix.
typedef struct {
    size_t channel, lanes, position;
} place;

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t row_length(const ox_matrices *m) {
    return m->is_by_channel ? m->length : m->channels;
}

static size_t rows_in_matrix(const ox_matrices *m) {
    return m->is_by_channel ? m->channels : m->length;
}

static size_t tile_length(const ox_matrices *m) {
    return m->block > OX_LONGEST_TILE ? SHORT_TILE : m->block;
}

static size_t table_width(const ox_matrices *m) {
    return m->length + (m->bits == 4 ? m->length % 2 : 0);
}

static size_t code_count(const ox_matrices *m) {
    return m->count * m->channels * (m->is_table ? table_width(m) : m->length);
}

// ---- One tile

static bool load_tile(const computation *c, place at, ox_tile *tile) {
    const ox_matrices *m = c->m;
    size_t item_size = ox_dtype_bytes(m->dtype, 1);
    size_t row_size = row_length(m) * item_size;
    bool fits = true;
    tile->lanes = at.lanes;
    if (at.lanes < OX_LANES)
        memset(tile->numbers, 0, tile->length * sizeof(ox_lanes));
    for (size_t k = 0; !m->is_by_channel && k < tile->length; k++) {
        const char *row = c->batch + (at.position + k - c->first_row) * row_size;
        fits &= ox_floats_load(m->dtype, row + at.channel * item_size, tile->numbers[k], at.lanes);
    }
    for (size_t lane = 0; m->is_by_channel && lane < at.lanes; lane++) {
        const char *row = c->batch + (at.channel + lane - c->first_row) * row_size;
        float numbers[OX_LONGEST_TILE];
        fits &= ox_floats_load(m->dtype, row + at.position * item_size, numbers, tile->length);
        for (size_t k = 0; k < tile->length; k++)
            tile->numbers[k][lane] = numbers[k];
    }
    return fits;
}

static void store_scales(const computation *c, place at, const ox_lanes scales) {
    const ox_matrices *m = c->m;
    size_t blocks = ox_block_count(m);
    size_t block = at.position / m->block;
    size_t size = ox_dtype_bytes(m->scale_dtype, 1);
    size_t first =
        m->is_table ? at.channel * blocks + block : (c->matrix * blocks + block) * m->channels + at.channel;
    ox_lanes stored;
    (void)ox_floats_store(m->scale_dtype, scales, stored, OX_LANES); // which is exact
    if (!m->is_table)
        memcpy(c->scales + first * size, stored, at.lanes * size);
    for (size_t lane = 0; m->is_table && lane < at.lanes; lane++)
        memcpy(c->scales + (first + lane * blocks) * size, (char *)stored + lane * size, size);
}

static void encode_tile(const computation *c, place at, const ox_tile *tile, const ox_lanes peaks) {
    const ox_matrices *m = c->m;
    ox_lanes scales;
    int8_t codes[OX_LONGEST_TILE][OX_LANES];
    ox_choose_scales(peaks, m, scales);
    if (at.position % m->block == 0)
        store_scales(c, at, scales);
    for (size_t k = 0; k < tile->length; k++)
        ox_encode_lanes(tile->numbers[k], scales, m->bits, codes[k]);
    for (size_t k = 0; !m->is_table && k < tile->length; k++)
        memcpy(c->codes + (c->matrix * m->length + at.position + k) * m->channels + at.channel, codes[k],
               at.lanes);
    for (size_t lane = 0, length = tile->length; m->is_table && lane < at.lanes; lane++) {
        int8_t *row = c->codes + (at.channel + lane) * table_width(m) + at.position;
        for (size_t k = 0; k < length; k++)
            row[k] = codes[k][lane];
    }
}

static void work_on_tile(computation *c, place at, ox_tile *tile, int thread) {
    const ox_matrices *m = c->m;
    if (!load_tile(c, at, tile) || !ox_tile_is_finite(tile)) {
        c->has_flaw = true;
        return;
    }
    if (c->steps == ADD_UP) {
        ox_tile_add_up(tile, c->moments + at.position);
        return;
    }
    if (c->offsets)
        ox_tile_subtract(tile, c->offsets + at.position);
    if (c->steps == MEASURE) {
        if (!ox_tile_measure(tile, m->scale_dtype, c->totals + (size_t)thread * m->length + at.position))
            c->is_huge = true;
        return;
    }
    if (c->factors)
        ox_tile_divide(tile, c->factors + at.position);
    ox_lanes peaks = {0};
    size_t block = c->matrix * ox_block_count(m) + at.position / m->block;
    float *kept = c->peaks ? c->peaks + block * m->channels + at.channel : NULL;
    if (kept)
        memcpy(peaks, kept, at.lanes * sizeof *kept);
    if (c->steps & FIND_PEAKS)
        ox_tile_find_peaks(tile, m, peaks);
    if (c->steps & ENCODE)
        encode_tile(c, at, tile, peaks);
    else if (kept)
        memcpy(kept, peaks, at.lanes * sizeof *kept);
}

// ---- One batch

// Each thread has channels of its own.
static void work_on_batch(void *job, int thread) {
    computation *c = job;
    const ox_matrices *m = c->m;
    size_t first_channel = m->is_by_channel ? c->first_row : 0;
    size_t channels = m->is_by_channel ? c->row_count : m->channels;
    size_t start = m->is_by_channel ? 0 : c->first_row;
    size_t end = m->is_by_channel ? m->length : start + c->row_count;
    size_t groups = (channels + OX_LANES - 1) / OX_LANES;
    size_t first = groups * (size_t)thread / (size_t)c->thread_count * OX_LANES;
    size_t last = least(groups * (size_t)(thread + 1) / (size_t)c->thread_count * OX_LANES, channels);
    ox_tile tile;
    for (size_t band = first; band < last;
         band += m->is_by_channel ? OX_LANES : last) // in the order of memory
        for (size_t k = start; k < end; k += tile.length) {
            tile.length = least(least(tile_length(m), m->block - k % m->block), end - k);
            for (size_t n = band; n < (m->is_by_channel ? band + 1 : last); n += OX_LANES)
                work_on_tile(c, (place){first_channel + n, least(OX_LANES, last - n), k}, &tile, thread);
        }
}

static bool take(ox_sink *sink, const void *data, size_t size) {
    computation *c = (computation *)sink;
    const ox_matrices *m = c->m;
    size_t row_size = ox_dtype_bytes(m->dtype, row_length(m));
    size_t skipped = c->to_skip < size ? (size_t)c->to_skip : size;
    c->to_skip -= skipped;
    for (const char *next = (const char *)data + skipped, *end = next + (size - skipped);
         next < end && c->matrix < m->count;) {
        c->row_count = least(c->batch_rows, rows_in_matrix(m) - c->first_row);
        size_t wanted = c->row_count * row_size - c->filled;
        size_t taken = least((size_t)(end - next), wanted);
        bool is_in_place = !c->filled && taken == wanted && (uintptr_t)next % sizeof(uint64_t) == 0;
        c->batch = is_in_place ? next : c->buffer;
        if (!is_in_place)
            memcpy(c->buffer + c->filled, next, taken);
        next += taken;
        c->filled = taken == wanted ? 0 : c->filled + taken;
        if (taken < wanted)
            break;
        c->thread_count =
            (int)least((size_t)c->threads.count, c->row_count * row_length(m) / LEAST_FOR_THREAD + 1);
        if (c->steps == ADD_UP) // floats add up alike only in one order
            c->thread_count = 1;
        c->threads.run(work_on_batch, c, c->thread_count);
        c->first_row = (c->first_row + c->row_count) % rows_in_matrix(m);
        c->matrix += !c->first_row;
    }
    return true;
}

// ---- The whole weight

static bool pass_over(computation *c, const quantized_weight *weight, int steps) {
    size_t size = ox_dtype_bytes(c->m->dtype, c->m->channels * c->m->length);
    bool is_held =
        c->steps && weight->m.count == 1 && c->batch_rows == rows_in_matrix(c->m) && c->batch == c->buffer;
    c->steps = steps;
    c->matrix = 0;
    c->to_skip = is_held ? 0 : ox_dtype_bytes(c->m->dtype, c->m->first);
    if (!(is_held ? take(&c->sink, c->buffer, size) : ox_data_stream(&weight->floats, &c->sink)))
        return false;
    if (c->has_flaw)
        return ox_fail(
            c->sink.error, OX_E_VALUE,
            "the weight '%s' holds a NaN or an infinity%s, so it cannot be quantized; `keep` leaves "
            "an op or a scope as it is",
            weight->name, c->m->dtype == OX_FLOAT64 ? ", or is too large for float32" : "");
    return c->matrix == c->m->count ||
           ox_fail(c->sink.error, OX_E_TRACE, "a weight's data is shorter than declared");
}

static void choose_factors(computation *c) {
    const ox_matrices *m = c->m;
    for (size_t k = 0; k < m->length; k++) {
        for (int thread = 1; thread < c->threads.count; thread++)
            c->totals[k] += c->totals[(size_t)thread * m->length + k];
        c->totals[k] *= !c->is_huge; // which makes each factor 1
        if (c->is_huge && c->offsets)
            c->offsets[k] = 0;
    }
    for (size_t k = 0, count; k < m->length; k += count) {
        count = least(least(tile_length(m), m->block - k % m->block), m->length - k);
        ox_choose_factors(c->totals + k, count, ox_factor_dtype(m), c->factors + k);
    }
}

// Two to a byte, the first in the low bits. The codes have room for a whole number of runs.
enum { RUN = 64 };
static void pack_codes(int8_t *codes, size_t count, uint8_t offsets) {
    for (size_t done = 0; done < count; done += RUN) {
        uint8_t pairs[RUN];
        uint8_t packed[RUN / 2];
        memcpy(pairs, codes + done, RUN);
        for (size_t i = 0; i < RUN / 2; i++)
            packed[i] = (uint8_t)((pairs[2 * i] & 15) | pairs[2 * i + 1] << 4) ^ offsets;
        memcpy(codes + done / 2, packed, sizeof packed);
    }
}

static bool run_passes(computation *c, const quantized_weight *weight) {
    if (c->offsets && !pass_over(c, weight, ADD_UP))
        return false;
    for (size_t k = 0; c->offsets && k < c->m->length; k++)
        c->offsets[k] = ox_choose_offset(c->moments[k], c->m->channels, ox_factor_dtype(c->m));
    if (c->factors && !pass_over(c, weight, MEASURE))
        return false;
    if (c->factors)
        choose_factors(c);
    return c->peaks ? pass_over(c, weight, FIND_PEAKS) && pass_over(c, weight, ENCODE)
                    : pass_over(c, weight, FIND_PEAKS | ENCODE);
}

// The caller frees the parts, also after a failure.
static bool compute(const quantized_weight *weight, void *parts[OX_PART_COUNT], ox_error *error) {
    const ox_matrices *m = &weight->m;
    size_t row_size = ox_dtype_bytes(m->dtype, row_length(m));
    size_t unit = m->is_by_channel ? OX_LANES * (size_t)weight->threads.count : tile_length(m);
    computation c = {.sink = {take, error, false}, .m = m, .threads = weight->threads};
    c.batch_rows = least((BATCH_SIZE / row_size / unit + 1) * unit, rows_in_matrix(m));
    c.buffer = ox_resize(error, NULL, c.batch_rows * row_size);
    parts[OX_CODES] = c.codes = ox_zeroed(error, code_count(m) + RUN, 1);
    parts[OX_SCALES] = c.scales = ox_resize(error, NULL, weight->parts[OX_SCALES].size);
    if (m->block > OX_LONGEST_TILE)
        c.peaks = ox_zeroed(error, m->count * ox_block_count(m) * m->channels, sizeof(float));
    if (m->has_factors) {
        c.totals = ox_zeroed(error, (size_t)c.threads.count * m->length, sizeof *c.totals);
        c.factors = ox_zeroed(error, m->length, sizeof(float));
        parts[OX_FACTORS] = ox_resize(error, NULL, weight->parts[OX_FACTORS].size);
    }
    if (m->has_offsets) {
        c.moments = ox_zeroed(error, m->length, sizeof *c.moments);
        c.offsets = ox_zeroed(error, m->length, sizeof(float));
        parts[OX_OFFSETS] = ox_resize(error, NULL, weight->parts[OX_OFFSETS].size);
    }
    bool ok = !error->status && run_passes(&c, weight);
    if (ok && m->has_factors)
        (void)ox_floats_store(ox_factor_dtype(m), c.factors, parts[OX_FACTORS], m->length); // which is exact
    if (ok && m->has_offsets)
        (void)ox_floats_store(ox_factor_dtype(m), c.offsets, parts[OX_OFFSETS], m->length);
    if (ok && m->bits == 4)
        pack_codes(c.codes, code_count(m), m->is_table ? 0x88 : 0);
    void *blocks[] = {c.buffer, c.peaks, c.totals, c.moments, c.factors, c.offsets};
    for (uint32_t i = 0; i < OX_COUNT(blocks); i++)
        ox_free(blocks[i]);
    return ok;
}

static bool stream(ox_source *source, ox_sink *sink) {
    part_source *self = (part_source *)source;
    quantized_weight *weight = self->weight;
    void *bytes = atomic_exchange(&self->ready, NULL);
    bool ok = bytes != NULL;
    if (!ok) {
        void *parts[OX_PART_COUNT] = {0};
        ok = compute(weight, parts, sink->error);
        for (int i = 0; i < OX_PART_COUNT; i++) {
            part_source *part = &weight->parts[i];
            if (part == self)
                bytes = parts[i];
            else
                ox_free(ok && part->source.references ? atomic_exchange(&part->ready, parts[i]) : parts[i]);
        }
    }
    for (uint64_t done = 0; ok && done < self->size; done += BATCH_SIZE)
        ok = sink->write(sink, (char *)bytes + done, least(self->size - done, BATCH_SIZE));
    ox_free(bytes);
    return ok;
}

static void destroy(ox_source *source) {
    quantized_weight *weight = ((part_source *)source)->weight;
    ox_free(atomic_exchange(&((part_source *)source)->ready, NULL));
    if (--weight->live_parts)
        return;
    ox_source_release(weight->floats.source);
    ox_free(weight);
}

bool ox_quantized_data(ox_graph *g, ox_id id, const ox_matrices *m, ox_threads threads,
                       ox_data parts[OX_PART_COUNT]) {
    ox_data floats = *ox_data_of(g, id);
    ox_id name = ox_value_at(g, id)->name;
    quantized_weight *weight =
        g->error.status ? NULL : ox_zeroed(&g->error, sizeof *weight + (floats.source ? 0 : floats.size), 1);
    if (!weight)
        return false;
    if (floats.source)
        floats.source->references++;
    else
        floats.bytes = memcpy(weight->bytes, floats.bytes, floats.size);
    weight->live_parts = OX_PART_COUNT;
    weight->floats = floats;
    weight->m = *m;
    weight->threads = threads;
    (void)snprintf(weight->name, sizeof weight->name, "%s",
                   name ? ox_graph_string(g, name).data : ox_type_text(g, ox_type_of(g, id)));
    const uint64_t sizes[OX_PART_COUNT] = {
        ox_dtype_bytes(m->bits == 4 ? OX_INT4 : OX_INT8, code_count(m)),
        ox_dtype_bytes(m->scale_dtype, m->count * ox_block_count(m) * m->channels),
        m->has_factors ? ox_dtype_bytes(ox_factor_dtype(m), m->length) : 0,
        m->has_offsets ? ox_dtype_bytes(ox_factor_dtype(m), m->length) : 0};
    for (int i = 0; i < OX_PART_COUNT; i++) {
        part_source *part = &weight->parts[i];
        part->source = (ox_source){.stream = stream, .destroy = destroy, .references = 1, .is_costly = true};
        part->weight = weight;
        part->size = sizes[i];
        atomic_init(&part->ready, NULL);
        parts[i] = (ox_data){.source = &part->source, .size = sizes[i]};
    }
    return true;
}
