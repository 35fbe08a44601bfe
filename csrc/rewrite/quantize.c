// Puts quantized forms in place of the products and lookups that read a float weight:
// - by channel: Cast(MatMulInteger(QuantizeLinear(x / step), codes)) * scales * step, a step for each row;
// - in blocks: MatMul(x * factors, DequantizeLinear(codes, scales));
// - a table: its codes and scales are looked up, and only those rows become floats.
// A language model's head also has offsets, which add the sum of x * offsets to each score.
// A table that is a product's weight too is stored once, and is rearranged by nodes that a runtime folds.
#include "rewrite/quantize.h"

#include <float.h>

#include "rewrite/constant.h"
#include "rewrite/lazy.h"
#include "trace/repair.h"

enum {
    SHORTEST = 8,           // shorter sums are geometry or angles, and take no room
    LONGEST_SUM = 1 << 17,  // of 8-bit products, that 32 bits hold
    ZERO_POINT = 128,       // x86 multiplies unsigned activations by signed weights
    FEWEST_ROWS = 4,        // a table of token types is in every token, and takes no room
    FEWEST_WORDS = 1 << 14, // so many channels are taken for a vocabulary
    ZEROS_BLOCK = 32,       // with zero points, Arm keeps a NaN in multiples of this
    FIRST_WITH_BLOCKS = 21,
};

typedef struct {
    ox_id parts[OX_PART_COUNT];
} quantized;

typedef struct {
    ox_derivation *d;
    ox_quantization options;
    ox_table weights;  // by a weight and its arrangement; payload: quantized
    ox_table readings; // by a weight of the new graph; payload: its marks
    ox_table checked;  // for ox_row_nans
    uint8_t *marks;    // by the source's values
    ox_id kept_node;   // the outermost node around the present one that the user keeps, or 0
} quantizer;

static bool is_float(const ox_graph *g, ox_id value) {
    return ox_type_of(g, value)->kind == OX_TYPE_TENSOR && ox_is_plain_float(ox_type_of(g, value)->dtype);
}

// ---- How the source reads its weights

static void begin(ox_derivation *d) {
    quantizer *q = d->context;
    q->marks = ox_mark_readings(d, q->options.keep);
}

static uint8_t *marks_of_weight(quantizer *q, ox_id weight) {
    const void *entry = ox_table_intern(&q->readings, &weight, sizeof weight);
    return entry ? ox_key_payload(entry, uint8_t) : q->marks;
}

static void note_weight(quantizer *q, ox_id original, ox_id value) {
    if (q->marks && ox_value_at(q->d->g, value)->kind == OX_VALUE_DATA && is_float(q->d->g, value))
        *marks_of_weight(q, value) |= q->marks[original];
}

static ox_id weight(ox_derivation *d, ox_id original, ox_id value) {
    note_weight(d->context, original, value);
    return value;
}

// ---- The data

// A transposed view is summed over the last axis that is stored.
static ox_matrices arrangement(quantizer *q, ox_weight_view w, bool is_table) {
    const ox_type *type = w.type;
    bool is_by_channel = w.is_transposed;
    ox_matrices m = {.first = (uint64_t)w.first};
    m.length = (size_t)type->dims[type->rank - 2 + is_by_channel];
    m.channels = (size_t)type->dims[type->rank - 1 - is_by_channel];
    m.count = 1;
    for (int i = 0; i < type->rank - 2; i++)
        *(is_table ? &m.channels : &m.count) *= (size_t)type->dims[i];
    m.is_dynamic = !q->options.block_size;
    m.block = m.is_dynamic ? m.length : (size_t)q->options.block_size;
    m.dtype = type->dtype;
    m.scale_dtype = m.is_dynamic ? OX_FLOAT32 : m.dtype == OX_FLOAT16 ? OX_FLOAT16 : OX_BFLOAT16;
    m.bits = q->options.bits;
    m.is_by_channel = is_by_channel;
    m.is_table = is_table;
    bool is_matrix = type->rank == 2 && (!is_table || *marks_of_weight(q, w.data) & OX_AS_MATRIX);
    m.has_offsets = is_matrix && (is_table || m.channels >= FEWEST_WORDS);
    m.has_factors = m.has_offsets || (is_matrix && m.bits == 4);
    return m;
}

static const ox_type *type_of_part(ox_graph *g, const ox_type *floats, const ox_matrices *m, int part) {
    if (part >= OX_FACTORS)
        return ox_type_tensor(g, ox_factor_dtype(m), 1, &(ox_sym){(ox_sym)m->length});
    ox_sym dims[OX_MAX_RANK];
    int rank = floats->rank;
    memcpy(dims, floats->dims, (size_t)rank * sizeof *dims);
    bool is_packed = part == OX_CODES && m->bits == 4 && m->is_table;
    size_t length = part == OX_SCALES ? ox_block_count(m) : is_packed ? (m->length + 1) / 2 : m->length;
    dims[rank - 2 + m->is_table] = (ox_sym)length;
    if (!m->is_table || rank == 2)
        dims[rank - 1 - m->is_table] = (ox_sym)m->channels;
    if (part == OX_SCALES && m->is_dynamic && rank == 2)
        return ox_type_tensor(g, OX_FLOAT32, 1, &(ox_sym){(ox_sym)m->channels});
    ox_dtype codes = is_packed ? OX_UINT8 : m->bits == 4 ? OX_INT4 : OX_INT8;
    return ox_type_tensor(g, part == OX_SCALES ? m->scale_dtype : codes, rank, dims);
}

static quantized quantize_weight(quantizer *q, ox_weight_view w, const ox_matrices *m) {
    static const char *const suffixes[] = {"_quantized", "_scale", "_factor", "_offset"};
    ox_graph *g = q->d->g;
    uint64_t key[] = {w.data, ox_key_id(w.type), m->first, m->is_by_channel, m->is_table};
    const void *entry = ox_table_intern(&q->weights, key, sizeof key);
    ox_data parts[OX_PART_COUNT];
    if (!entry)
        return (quantized){0};
    quantized *result = ox_key_payload(entry, quantized);
    if (result->parts[OX_CODES] || !ox_quantized_data(g, w.data, m, q->options.threads, parts))
        return *result;
    for (int i = 0; i < OX_PART_COUNT; i++) {
        if (parts[i].size)
            result->parts[i] =
                ox_derive_weight(q->d, w.data, suffixes[i], type_of_part(g, w.type, m, i), parts[i]);
        ox_source_release(parts[i].source);
    }
    return *result;
}

// ---- The nodes

static ox_id zero_point(ox_graph *g) {
    return ox_operand_value(g, &(ox_operand){.kind = OX_ARG_INTEGER, .integer = ZERO_POINT}, OX_UINT8);
}

static ox_operand last_axis(void) {
    static const ox_sym last = -1;
    return ox_arg_syms(&last, 1);
}

static ox_id swapped(ox_graph *g, ox_id value) {
    int rank = ox_type_of(g, value)->rank;
    ox_sym order[OX_MAX_RANK];
    for (int i = 0; i < rank; i++)
        order[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    return rank < 2
               ? value
               : OX_EMIT(g, Transpose, ox_arg(value), ox_named("perm", ox_arg_syms(order, (size_t)rank)));
}

ox_id ox_code_pairs(ox_graph *g) {
    int8_t pairs[256][2];
    for (int i = 0; i < 256; i++) {
        pairs[i][0] = (int8_t)(i % 16 - 8);
        pairs[i][1] = (int8_t)(i / 16 - 8);
    }
    return ox_graph_constant(g, ox_type_tensor(g, OX_INT8, 2, (ox_sym[]){256, 2}), pairs, sizeof pairs);
}

// Rows of a table's 4-bit codes as int8. Gather takes no int4, so they are stored as bytes.
static ox_id unpacked(ox_graph *g, ox_id bytes, const ox_matrices *m) {
    ox_id codes = OX_EMIT(g, Gather, ox_arg(ox_code_pairs(g)), ox_arg(ox_cast(g, bytes, OX_INT32)));
    int rank = ox_type_of(g, bytes)->rank;
    ox_sym dims[OX_MAX_RANK] = {0};
    ox_sym length = (ox_sym)m->length;
    dims[rank > 0 ? rank - 1 : 0] = length + length % 2;
    ox_operand shape = ox_arg_syms(dims, rank > 0 ? (size_t)rank : 1);
    if (rank < 0)
        shape = ox_arg(OX_EMIT(g, Concat,
                               ox_arg(OX_EMIT(g, Shape, ox_arg(bytes), ox_named("end", ox_arg_int(-1)))),
                               shape, ox_named("axis", ox_arg_int(0))));
    codes = OX_EMIT(g, Reshape, ox_arg(codes), shape);
    return length % 2 ? OX_EMIT(g, Slice, ox_arg(codes), ox_arg_syms(&(ox_sym){0}, 1),
                                ox_arg_syms(&length, 1), last_axis())
                      : codes;
}

ox_id ox_filled_constant(ox_graph *g, const ox_type *type, uint8_t byte) {
    size_t size = type ? ox_dtype_bytes(type->dtype, (size_t)ox_element_count(type)) : 0;
    void *bytes = ox_zeroed(&g->error, size, 1);
    ox_id constant = bytes ? ox_graph_constant(g, type, memset(bytes, byte, size), size) : 0;
    ox_free(bytes);
    return constant;
}

static ox_id dequantized(ox_graph *g, ox_id codes, ox_id scales, ox_id zeros, const ox_matrices *m, int axis,
                         ox_dtype dtype) {
    scales = ox_cast(g, scales, dtype == OX_FLOAT16 ? dtype : OX_FLOAT32);
    ox_id floats =
        OX_EMIT(g, DequantizeLinear, ox_arg(codes), ox_arg(scales), ox_arg(zeros),
                ox_named("axis", ox_arg_int(axis)), ox_named("block_size", ox_arg_int((int64_t)m->block)));
    return ox_cast(g, floats, dtype);
}

static ox_id dequantized_rows(ox_graph *g, ox_id codes, ox_id scales, const ox_matrices *m, ox_dtype dtype) {
    if (m->bits == 4)
        codes = unpacked(g, codes, m);
    if (!m->is_dynamic && (ox_block_count(m) > 1 || ox_type_of(g, codes)->rank > 1))
        return dequantized(g, codes, scales, 0, m, -1, dtype);
    scales = ox_cast(g, scales, OX_FLOAT32);
    return ox_cast(g, OX_EMIT(g, Mul, ox_arg(ox_cast(g, codes, OX_FLOAT32)), ox_arg(scales)), dtype);
}

static ox_id lookup(quantizer *q, ox_weight_view table, ox_id indices, ox_dtype dtype) {
    ox_graph *g = q->d->g;
    table.is_transposed = !table.is_transposed; // a row is a channel, as in a product by the transposed table
    ox_matrices m = arrangement(q, table, true);
    quantized data = quantize_weight(q, table, &m);
    ox_id codes = OX_EMIT(g, Gather, ox_arg(data.parts[OX_CODES]), ox_arg(indices));
    ox_id scales = OX_EMIT(g, Gather, ox_arg(data.parts[OX_SCALES]), ox_arg(indices));
    if (m.is_dynamic && table.type->rank == 2)
        scales = OX_EMIT(g, Unsqueeze, ox_arg(scales), ox_named("axes", last_axis()));
    ox_id rows = dequantized_rows(g, codes, scales, &m, dtype);
    if (!m.has_offsets)
        return rows;
    rows = OX_EMIT(g, Mul, ox_arg(rows), ox_arg(ox_cast(g, data.parts[OX_FACTORS], dtype)));
    return OX_EMIT(g, Add, ox_arg(rows), ox_arg(ox_cast(g, data.parts[OX_OFFSETS], dtype)));
}

// Each row has a step of its own, so a token with large activations costs the others nothing.
static ox_id row_steps(quantizer *q, ox_id x, int64_t length) {
    ox_graph *g = q->d->g;
    ox_id high = OX_EMIT(g, ReduceMax, ox_arg(x), ox_named("axes", last_axis()));
    ox_id low = OX_EMIT(g, ReduceMin, ox_arg(x), ox_named("axes", last_axis()));
    ox_id depth = OX_EMIT(g, Sub, ox_arg_real(256 * FLT_MIN), ox_arg(low)); // so that no step is 0
    ox_id peak = OX_EMIT(g, Max, ox_arg(high), ox_arg(depth));
    ox_id steps = OX_EMIT(g, Mul, ox_arg(peak), ox_arg_real(1.0 / 127));
    ox_id nans = OX_TARGET(extremes_skip_nan) ? ox_row_nans(g, x, length, &q->checked) : 0;
    return nans ? OX_EMIT(g, Add, ox_arg(steps), ox_arg(nans)) : steps;
}

static ox_id rounded_rows(ox_graph *g, ox_id x, ox_id steps, int64_t length) {
    if (g->opset < FIRST_WITH_BLOCKS || (OX_TARGET(kernels_missing) && ox_type_of(g, x)->rank < 2)) {
        ox_id one = ox_operand_value(g, &(ox_operand){.kind = OX_ARG_REAL, .real = 1}, OX_FLOAT32);
        return OX_EMIT(g, QuantizeLinear, ox_arg(OX_EMIT(g, Div, ox_arg(x), ox_arg(steps))), ox_arg(one),
                       ox_arg(zero_point(g)));
    }
    ox_id zeros = OX_EMIT(g, Expand, ox_arg(zero_point(g)), ox_arg(OX_EMIT(g, Shape, ox_arg(steps))));
    return OX_EMIT(g, QuantizeLinear, ox_arg(x), ox_arg(steps), ox_arg(zeros),
                   ox_named("axis", ox_arg_int(-1)), ox_named("block_size", ox_arg_int(length)));
}

static ox_id integer_product(quantizer *q, ox_id x, ox_id codes, ox_id scales, int64_t length) {
    ox_graph *g = q->d->g;
    ox_dtype dtype = ox_type_of(g, x)->dtype;
    x = ox_cast(g, x, OX_FLOAT32);
    ox_id step = row_steps(q, x, length);
    ox_id rounded = rounded_rows(g, x, step, length);
    ox_id sums = OX_EMIT(g, MatMulInteger, ox_arg(rounded), ox_arg(codes), ox_arg(zero_point(g)));
    ox_id product = OX_EMIT(g, Mul, ox_arg(ox_cast(g, sums, OX_FLOAT32)), ox_arg(scales));
    return ox_cast(g, OX_EMIT(g, Mul, ox_arg(product), ox_arg(step)), dtype);
}

// `y` is `x` times the weight's factors. A NaN in a row of `x` is added to the result, unless it is sure to
// fill a run of the row that the runtime's kernel does not pass over.
static ox_id blocked_product(quantizer *q, ox_id x, ox_id y, ox_id codes, ox_id scales,
                             const ox_matrices *m) {
    ox_graph *g = q->d->g;
    int rank = ox_type_of(g, codes)->rank;
    bool needs_zeros =
        OX_TARGET(int4_product_drops_nan_rows) && m->bits == 4 && rank == 2 && !g->omits_guards;
    int64_t run = (int64_t)(m->length % m->block ? m->length : m->block);
    // In a body, zero points would cost the fast kernel.
    if (needs_zeros && (m->block % ZEROS_BLOCK || m->length % m->block || ox_is_in_subgraph(g)))
        run = 0;
    ox_id nans = OX_TARGET(blocked_product_skips_nan) ? ox_row_nans(g, x, run, &q->checked) : 0;
    ox_sym dims[] = {(ox_sym)ox_block_count(m), (ox_sym)m->channels};
    ox_id zeros = needs_zeros && !nans ? ox_filled_constant(g, ox_type_tensor(g, OX_INT4, 2, dims), 0) : 0;
    ox_id weight = dequantized(g, codes, scales, zeros, m, rank - 2, ox_type_of(g, x)->dtype);
    y = OX_EMIT(g, MatMul, ox_arg(y), ox_arg(weight));
    return nans ? OX_EMIT(g, Add, ox_arg(y), ox_arg(nans)) : y;
}

// Whether the weight is read as a table, whose rows are stored as rows or, if it is turned, as columns.
static bool is_table(quantizer *q, ox_weight_view w, bool is_turned) {
    uint8_t wanted = is_turned ? OX_AS_TURNED_TABLE : OX_AS_TABLE;
    return (*marks_of_weight(q, w.data) & (wanted | OX_AS_FLOATS)) == wanted &&
           w.type == ox_type_of(q->d->g, w.data) && w.type->dims[is_turned] >= FEWEST_ROWS &&
           w.type->dims[w.type->rank - 1 - is_turned] >= SHORTEST;
}

// 0 if the weight is not worth it.
static ox_id product(quantizer *q, ox_id x, ox_weight_view w) {
    ox_graph *g = q->d->g;
    int rank = w.type->rank;
    ox_matrices m = arrangement(q, w, rank == 2 && is_table(q, w, !w.is_transposed));
    if (m.length < SHORTEST ||
        (m.is_dynamic && (m.length > LONGEST_SUM || (rank > 2 && ox_type_of(g, x)->rank < 2))))
        return 0;
    quantized data = quantize_weight(q, w, &m);
    ox_id codes = data.parts[OX_CODES];
    ox_id scales = data.parts[OX_SCALES];
    if (m.is_table) {
        codes = m.bits == 4 ? ox_cast(g, swapped(g, unpacked(g, codes, &m)), OX_INT4) : swapped(g, codes);
        scales = swapped(g, scales);
    }
    ox_dtype dtype = ox_type_of(g, x)->dtype;
    ox_id y =
        m.has_factors ? OX_EMIT(g, Mul, ox_arg(x), ox_arg(ox_cast(g, data.parts[OX_FACTORS], dtype))) : x;
    y = m.is_dynamic ? integer_product(q, y, codes, scales, (int64_t)m.length)
                     : blocked_product(q, x, y, codes, scales, &m);
    if (!m.has_offsets)
        return y;
    ox_id terms = OX_EMIT(g, Mul, ox_arg(x), ox_arg(ox_cast(g, data.parts[OX_OFFSETS], dtype)));
    return OX_EMIT(g, Add, ox_arg(y),
                   ox_arg(OX_EMIT(g, ReduceSum, ox_arg(terms), ox_named("axes", last_axis()))));
}

static ox_id scaled(ox_graph *g, ox_id value, float factor) {
    return factor == 1 ? value : OX_EMIT(g, Mul, ox_arg(value), ox_arg_real(factor));
}

// Of MatMul or Gemm. A weight on the left is taken to the right: W x = (x' W')'.
static ox_id matrix_product(quantizer *q, const ox_node_spec *spec) {
    ox_graph *g = q->d->g;
    bool is_transposed[] = {ox_attrs_int(spec->attrs, "transA", 0), ox_attrs_int(spec->attrs, "transB", 0)};
    ox_weight_view sides[] = {ox_weight_behind(g, spec->inputs[0]), ox_weight_behind(g, spec->inputs[1])};
    bool is_left = sides[0].data;
    ox_id x = spec->inputs[is_left];
    int rank = ox_type_of(g, x)->rank;
    ox_weight_view w = sides[!is_left];
    bool turns = is_left != is_transposed[is_left];
    if (!sides[0].data == !sides[1].data || !is_float(g, x) || (is_left && rank < 1 + (w.type->rank > 2)))
        return 0;
    w.is_transposed ^= is_left != is_transposed[!is_left];
    if (turns)
        x = rank < 0 ? OX_EMIT(g, Transpose, ox_arg(x)) : swapped(g, x);
    ox_id y = product(q, x, w);
    if (!y)
        return 0;
    y = scaled(g, is_left ? swapped(g, y) : y, ox_attrs_float(spec->attrs, "alpha", 1));
    float beta = ox_attrs_float(spec->attrs, "beta", 1);
    return spec->input_count < 3 || beta == 0
               ? y
               : OX_EMIT(g, Add, ox_arg(y), ox_arg(scaled(g, spec->inputs[2], beta)));
}

static ox_id quantized_node(quantizer *q, const ox_node_spec *spec) {
    ox_graph *g = q->d->g;
    ox_op op = spec->schema->op;
    if ((op == OX_OP_MatMul || op == OX_OP_Gemm) && spec->input_count >= 2)
        return matrix_product(q, spec);
    ox_weight_view w = op == OX_OP_Gather && spec->input_count == 2 ? ox_weight_behind(g, spec->inputs[0])
                                                                    : (ox_weight_view){0};
    if (!w.data || ox_attrs_int(spec->attrs, "axis", 0) || !is_table(q, w, w.is_transposed))
        return 0;
    return lookup(q, w, spec->inputs[1], ox_type_of(g, spec->inputs[0])->dtype);
}

// A node that only looks at a weight would keep its floats in the file.
static ox_id without_weight(ox_graph *g, const ox_node_spec *spec, ox_id result) {
    ox_op op = spec->schema->op;
    if (op == OX_OP_CastLike && ox_weight_behind(g, spec->inputs[1]).data)
        return ox_cast(g, spec->inputs[0], ox_type_of(g, result)->dtype);
    const ox_content *sizes = ox_value_at(g, result)->content;
    if ((op != OX_OP_Shape && op != OX_OP_Size) || !sizes || !ox_weight_behind(g, spec->inputs[0]).data)
        return result;
    return ox_graph_constant(g, ox_type_of(g, result), sizes->items, sizes->count * sizeof(ox_sym));
}

static ox_results record(ox_derivation *d, const ox_node_spec *spec) {
    quantizer *q = d->context;
    ox_results results = ox_derive_record(d, spec); // which checks it
    if (results.count != 1 || d->g->error.status)
        return results;
    ox_id result = q->kept_node ? 0 : quantized_node(q, spec);
    result = result ? result : without_weight(d->g, spec, results.ids[0]);
    return result == results.ids[0] ? results : ox_only_result(d->g, result);
}

static void before(ox_derivation *d, ox_id *inputs, uint32_t count) {
    quantizer *q = d->context;
    (void)inputs;
    (void)count;
    if (!q->kept_node && ox_keeps(q->options.keep, d->source, ox_node_at(d->source, d->node)))
        q->kept_node = d->node;
}

static void after(ox_derivation *d, ox_id *results, uint32_t count) {
    quantizer *q = d->context;
    const ox_node *node = ox_node_at(d->source, d->node);
    q->kept_node = q->kept_node == d->node ? 0 : q->kept_node;
    if (node->schema->op == OX_OP_Constant && count)
        note_weight(q, node->first_output, results[0]);
}

bool ox_derive_quantized(ox_derivation *d, ox_quantization quantization) {
    static const ox_derive_hooks hooks = {
        .begin = begin, .weight = weight, .before = before, .record = record, .after = after};
    quantizer q = {.d = d, .options = quantization};
    d->hooks = &hooks;
    d->context = &q;
    d->expands_functions = true; // so that each product sees its weight
    ox_table_init(&q.weights, &d->g->arena, sizeof(quantized));
    ox_table_init(&q.readings, &d->g->arena, sizeof(ox_id));
    ox_table_init(&q.checked, &d->g->arena, sizeof(ox_id));
    bool ok = ox_derive(d);
    d->context = NULL;
    ox_table_free(&q.weights);
    ox_table_free(&q.readings);
    ox_table_free(&q.checked);
    ox_free(q.marks);
    return ok;
}
