// The forms of quantize.c as single ops of the runtime.
#include "rewrite/lazy.h"
#include "rewrite/quantize.h"
#include "rewrite/rule.h"

enum {
    SHORTEST_BLOCK = 16,
    LONGEST_BLOCK = 256,
    TWO_ZEROS = 0x88, // as unsigned 4-bit codes
    // Inputs are rounded to 8 bits in blocks. One token takes a quarter of the time, and the runtime chooses
    // the same when it fuses the standard form.
    ACCURACY_LEVEL = 4,
};

static bool have_same_rows(const ox_graph *g, ox_id a, ox_id b) {
    int rank = ox_rank(g, a);
    return rank > 0 && rank == ox_rank(g, b) &&
           memcmp(ox_type_of(g, a)->dims, ox_type_of(g, b)->dims, (size_t)(rank - 1) * sizeof(ox_sym)) == 0;
}

static ox_sym last_size(const ox_graph *g, ox_id value) {
    return ox_type_of(g, value)->dims[ox_rank(g, value) - 1];
}

OX_REWRITE(integer_product, "Mul(Mul(Cast(sums: MatMulInteger(x, codes, #zero), to=1), #scales), step)") {
    ox_id x = OX_GOT(x);
    ox_id step = OX_GOT(step);
    OX_BECAUSE(row_scales_follow_bias); // so a bias stays a node
    if (ox_rank(g, OX_GOT(codes)) != 2 || ox_rank(g, OX_GOT(scales)) != 1 || ox_rank(g, OX_GOT(zero)) ||
        last_size(g, OX_GOT(scales)) != last_size(g, OX_GOT(codes)) || !have_same_rows(g, x, step) ||
        last_size(g, step) != 1 || !ox_is_read_once(m, OX_GOT(sums)))
        return 0;
    return OX_EMIT(g, MsMatMulIntegerToFloat, ox_arg(x), ox_arg(OX_GOT(codes)), ox_arg(step),
                   ox_arg(OX_GOT(scales)), ox_arg(OX_GOT(zero)));
}

// ---- Blocks

// 0 unless the node has blocks along that axis that the runtime takes, and gives its scales' dtype.
static int64_t block_size(const ox_graph *g, ox_id floats, int axis) {
    ox_node node = ox_maker(g, floats);
    int64_t size = ox_node_int(&node, "block_size", 0);
    int64_t own_axis = ox_node_int(&node, "axis", 1);
    ox_id scales = ox_input(g, &node, 1);
    ox_dtype dtype = ox_dtype_of(g, floats);
    int rank = ox_rank(g, floats);
    bool fits = size >= SHORTEST_BLOCK && size <= LONGEST_BLOCK && !(size & (size - 1)) &&
                (own_axis == axis || own_axis + rank == axis) && ox_rank(g, scales) == rank &&
                ox_dtype_of(g, scales) == dtype && (dtype == OX_FLOAT32 || dtype == OX_FLOAT16);
    return fits ? size : 0;
}

typedef struct {
    size_t length, channels, row_size;
    int bits;
} repacking;

static inline uint8_t nibble(const uint8_t *bytes, size_t index) {
    return bytes[index / 2] >> (index % 2 * 4) & 15;
}

// From signed codes by position to unsigned ones by channel, with each channel filled up to whole blocks.
static bool repack(const void *parameters, ox_rows rows, ox_error *error) {
    enum { BAND = 128 }; // positions whose rows stay in cache
    const repacking how = *(const repacking *)parameters;
    const uint8_t *in = rows.in;
    size_t width = how.channels;
    (void)error;
    memset(rows.out, how.bits == 4 ? TWO_ZEROS : 0x80, width * how.row_size);
    for (size_t start = 0; start < how.length; start += BAND) {
        size_t end = start + BAND < how.length ? start + BAND : how.length;
        for (size_t n = 0; n < width; n++) {
            uint8_t *row = (uint8_t *)rows.out + n * how.row_size;
            size_t k = start;
            for (; how.bits == 8 && k < end; k++)
                row[k] ^= in[k * width + n];
            const uint8_t *column = in + n / 2;
            for (size_t shift = n % 2 * 4; width % 2 == 0 && k + 1 < end; k += 2)
                row[k / 2] ^= (uint8_t)((column[k * (width / 2)] >> shift & 15) |
                                        (column[(k + 1) * (width / 2)] >> shift) << 4);
            for (; k < end; k++)
                row[k / 2] ^= (uint8_t)(nibble(in, k * width + n) << (k % 2 * 4));
        }
    }
    return true;
}

// A weight that several products read is repacked once.
static ox_id repacked(ox_match *m, ox_id codes, const ox_type *type, int bits) {
    ox_graph *g = m->g;
    ox_derivation *d = ox_derivation_of(m);
    for (uint32_t i = 0; i < d->heirs.count; i++)
        if (d->heirs.items[i].weight == codes && ox_type_of(g, d->heirs.items[i].heir) == type)
            return d->heirs.items[i].heir;
    const ox_sym *dims = ox_type_of(g, codes)->dims;
    repacking how = {(size_t)dims[0], (size_t)dims[1], (size_t)(type->dims[1] * type->dims[2]), bits};
    ox_data data = *ox_data_of(g, codes);
    data = ox_lazy_data(
        g, &data, &(ox_row_transform){repack, data.size, how.channels * how.row_size, &how, sizeof how});
    ox_id result = g->error.status ? 0 : ox_computed_constant(m, codes, type, data);
    ox_source_release(data.source);
    return result;
}

// A table has a channel in each row already. It stays shared with its lookup, and these nodes are folded when
// the model is loaded.
static ox_id table_in_blocks(ox_graph *g, ox_id table, const ox_type *type) {
    if (ox_dtype_of(g, table) == OX_INT8)
        table = ox_cast(g, OX_EMIT(g, BitwiseXor, ox_arg(table), ox_arg_int(INT8_MIN)), OX_UINT8);
    ox_sym missing = type->dims[1] * type->dims[2] - last_size(g, table);
    if (missing)
        table = OX_EMIT(g, Pad, ox_arg(table), ox_arg_syms((ox_sym[]){0, 0, 0, missing}, 4));
    return OX_EMIT(g, Reshape, ox_arg(table), ox_arg_syms(type->dims, 3));
}

// Whether the match's `unpacked` is the codes that `bytes` hold.
static bool unpacks(ox_graph *g, const ox_match *m, ox_id bytes) {
    ox_node lookup = ox_maker(g, OX_GOT(pairs));
    ox_id codes = OX_GOT(unpacked);
    return ox_input(g, &lookup, 0) == ox_code_pairs(g) && ox_dtype_of(g, bytes) == OX_UINT8 &&
           have_same_rows(g, bytes, codes) && ox_sym_is_const(last_size(g, bytes)) &&
           last_size(g, codes) == 2 * last_size(g, bytes);
}

static bool is_all_zeros(ox_graph *g, ox_id value) {
    if (ox_value_at(g, value)->kind != OX_VALUE_DATA)
        return false;
    ox_arena arena = {.error = &g->error};
    const uint8_t *bytes = ox_constant_bytes(g, value, &arena);
    size_t left = bytes ? ox_data_of(g, value)->size : 1;
    while (bytes && left && !bytes[left - 1])
        left--;
    ox_arena_free(&arena);
    return !left;
}

#define UNPACKED(bytes) "unpacked: Reshape(pairs: Gather(#_, Cast(" bytes ", to=6), axis=0), _)"

#define CODES                                                             \
    "Transpose?(#plain, perm=[0, 1]) | Transpose(#table, perm=[1, 0]) | " \
    "Cast(Transpose(" UNPACKED("#bytes") ", perm=[1, 0]))"

OX_REWRITE(blocked_product, "MatMul(x, Cast?(floats: DequantizeLinear(codes: (" CODES
                            "), Cast?(scales: Transpose?(#_)), zeros?)))") {
    ox_dtype dtype = ox_dtype_of(g, m->root);
    ox_dtype working = ox_dtype_of(g, OX_GOT(floats));
    const ox_type *type = ox_type_of(g, OX_GOT(codes));
    int bits = type->dtype == OX_INT4 ? 4 : 8;
    int64_t block = block_size(g, OX_GOT(floats), 0);
    ox_id table = OX_GOT(bytes) ? OX_GOT(bytes) : OX_GOT(table);
    if (!block || (dtype != working && !(dtype == OX_FLOAT16 || dtype == OX_BFLOAT16)) || type->rank != 2 ||
        ox_element_count(type) < 1 || ox_rank(g, OX_GOT(x)) < 2 ||
        (type->dtype != OX_INT4 && type->dtype != OX_INT8) || (table && bits != (OX_GOT(bytes) ? 4 : 8)) ||
        (OX_GOT(bytes) && !unpacks(g, m, table)) || !ox_is_plain_float(ox_dtype_of(g, OX_GOT(scales))) ||
        (OX_GOT(zeros) && (bits != 4 || !is_all_zeros(g, OX_GOT(zeros)))))
        return 0;
    ox_sym length = type->dims[0];
    ox_sym channels = type->dims[1];
    const ox_type *packed =
        ox_type_tensor(g, OX_UINT8, 3, (ox_sym[]){channels, (length + block - 1) / block, block * bits / 8});
    if (g->error.status)
        return 0;
    ox_id codes = table ? table_in_blocks(g, table, packed) : repacked(m, OX_GOT(plain), packed, bits);
    ox_id scales =
        OX_MAKE(Transpose, ox_arg(OX_GOT(scales)), ox_named("perm", ox_arg_syms((ox_sym[]){1, 0}, 2)));
    OX_BECAUSE(int4_product_drops_nan_rows); // so the zero points stay
    ox_sym pairs[] = {channels, (packed->dims[1] + 1) / 2};
    ox_id zeros = OX_GOT(zeros) ? ox_filled_constant(g, ox_type_tensor(g, OX_UINT8, 2, pairs), TWO_ZEROS) : 0;
    ox_id y = OX_EMIT(g, MsMatMulNBits, ox_arg(ox_cast(g, OX_GOT(x), working)), ox_arg(codes),
                      ox_arg(ox_cast(g, scales, working)), ox_arg(zeros), ox_named("K", ox_arg_int(length)),
                      ox_named("N", ox_arg_int(channels)), ox_named("bits", ox_arg_int(bits)),
                      ox_named("block_size", ox_arg_int(block)),
                      ox_named("accuracy_level", ox_arg_int(ACCURACY_LEVEL)));
    return ox_cast(g, y, dtype);
}

// ---- The factors of a product's inputs go into what comes before. The runtime folds these products of
// constants when it loads the model. For one token, each node counts.

static bool are_factors(const ox_graph *g, ox_id factors, ox_id x) {
    return ox_dtype_of(g, x) == OX_FLOAT32 && ox_rank(g, x) > 0 && ox_rank(g, factors) == 1 &&
           last_size(g, factors) == last_size(g, x);
}

// Each reader of an RMS norm gets its own, which takes no longer than the Mul.
OX_REWRITE(factors_into_norm,
           "MsMatMulNBits(Mul(norm: LayerNormalization|RMSNormalization(x, #scale, bias?), #factors), ...)") {
    ox_node norm = ox_maker(g, OX_GOT(norm));
    ox_id factors = OX_GOT(factors);
    if (!are_factors(g, factors, OX_GOT(norm)) || norm.output_count > 1 ||
        (norm.schema->op == OX_OP_LayerNormalization && !ox_is_read_once(m, OX_GOT(norm))))
        return 0;
    ox_id inputs[] = {OX_GOT(x), OX_GOT(scale), OX_GOT(bias)};
    for (int i = 1; i < 3 && inputs[i]; i++)
        inputs[i] = OX_MAKE(Mul, ox_arg(inputs[i]), ox_arg(factors));
    ox_node_spec spec = {norm.schema, norm.attrs, inputs, norm.input_count, 1, true};
    return ox_remake(m, m->root, 0, ox_result(ox_append(g, &spec), 0), ox_maker(g, m->root).attrs);
}

OX_REWRITE(factors_into_gated_product,
           "MsMatMulNBits(Mul(gated: Mul(gate, product: MsMatMulNBits(_, _, scales, ...)), #factors), ...)") {
    ox_id product = OX_GOT(product);
    if (!are_factors(g, OX_GOT(factors), product) || ox_rank(g, OX_GOT(scales)) != 2 ||
        !ox_is_read_once(m, product) || !ox_is_read_once(m, OX_GOT(gated)))
        return 0;
    ox_id column =
        OX_MAKE(Unsqueeze, ox_arg(OX_GOT(factors)), ox_named("axes", ox_arg_syms(&(ox_sym){1}, 1)));
    product = ox_remake(m, product, 2, OX_MAKE(Mul, ox_arg(OX_GOT(scales)), ox_arg(column)),
                        ox_maker(g, product).attrs);
    return ox_remake(m, m->root, 0, OX_MAKE(Mul, ox_arg(OX_GOT(gate)), ox_arg(product)),
                     ox_maker(g, m->root).attrs);
}

#define ROWS UNPACKED("rows: Gather(#bytes, ids, axis=0)")

OX_REWRITE(blocked_lookup, "DequantizeLinear(" ROWS ", Cast?(Gather(#scales, ids, axis=0)))") {
    int64_t block = block_size(g, m->root, ox_rank(g, m->root) - 1);
    if (!block || ox_rank(g, OX_GOT(bytes)) != 2 || ox_rank(g, OX_GOT(scales)) != 2 ||
        !unpacks(g, m, OX_GOT(rows)) ||
        ox_type_of(g, OX_GOT(bytes))->dims[0] != ox_type_of(g, OX_GOT(scales))->dims[0])
        return 0;
    return OX_EMIT(g, MsGatherBlockQuantized, ox_arg(OX_GOT(bytes)), ox_arg(OX_GOT(ids)),
                   ox_arg(ox_cast(g, OX_GOT(scales), ox_dtype_of(g, m->root))),
                   ox_named("bits", ox_arg_int(4)), ox_named("block_size", ox_arg_int(block)));
}

OX_FAMILY(ox_fuse_quantized, .stages = OX_FINISHING, .is_for_runtime = true,
          OX_RULES(&integer_product, &blocked_product, &factors_into_norm, &factors_into_gated_product,
                   &blocked_lookup));
