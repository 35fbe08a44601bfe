// Activations are rounded in runs that share a step, and that passes over a NaN unless its whole run is NaN.
// Looking for one costs a pass, which is saved where the input is provably tame: each run is either all NaN
// or all finite. A norm's result is, and so is what products and the usual activations make of that.
#include <math.h>
#include <stdio.h>

#include "rewrite/lazy.h"
#include "rewrite/quantize.h"
#include "rewrite/rule.h"

enum {
    MOST_STEPS = 128,
    FARTHEST_TOTAL = 6,
    HIGHEST_POWER = 3,
    ANY_RUN = 1, // asks only that there is no infinity
};

static const double MODERATE = 0x1p30;

typedef struct {
    ox_graph *g;
    int steps, unread_count;
    ox_id unread[MOST_STEPS]; // the weights that were taken to be finite
} proof;

static ox_sym last_size(const ox_graph *g, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    return type->rank > 0 ? type->dims[type->rank - 1] : type->rank ? OX_UNKNOWN : 1;
}

// Whether the value follows from a sum over each row, as the factor of a written-out norm does.
static bool is_row_total(const ox_graph *g, ox_id value) {
    for (int i = 0; i < FARTHEST_TOTAL && ox_value_at(g, value)->kind == OX_VALUE_NODE; i++) {
        const ox_node *node = ox_node_at(g, ox_value_at(g, value)->origin);
        if (last_size(g, value) != 1 || !node->input_count)
            return false;
        if (node->schema->op == OX_OP_ReduceMean)
            return true;
        const ox_id *inputs = ox_node_inputs(g, node);
        value = inputs[node->input_count > 1 && ox_value_at(g, inputs[0])->kind == OX_VALUE_DATA];
    }
    return false;
}

// Whether the value is data in memory, whose numbers are moderate and have at least that size.
static bool is_moderate(const ox_graph *g, ox_id value, double least) {
    if (ox_value_at(g, value)->kind != OX_VALUE_DATA || ox_data_of(g, value)->source)
        return false;
    for (int64_t i = ox_element_count(ox_type_of(g, value)); i-- > 0;) {
        double size = fabs(ox_element_number(ox_dtype_of(g, value), ox_data_of(g, value)->bytes, (size_t)i));
        if (!(size >= least && size <= MODERATE))
            return false;
    }
    return true;
}

static bool is_finite_weight(proof *p, ox_id weight) {
    const ox_data *data = ox_data_of(p->g, weight);
    if (!ox_is_plain_float(ox_dtype_of(p->g, weight)) || ox_data_is_costly(data)) // a part of a quantized one
        return true;
    if (data->source)
        p->unread[p->unread_count++] = weight;
    return data->source || is_moderate(p->g, weight, 0);
}

// The floats that an integer product's input stands for.
static ox_id unrounded(const ox_graph *g, ox_id codes) {
    const ox_node *rounding = ox_producer(g, codes, OX_OP_QuantizeLinear);
    ox_id x = rounding ? ox_input(g, rounding, 0) : codes;
    const ox_node *division = ox_producer(g, x, OX_OP_Div);
    return rounding && division && !ox_node_int(rounding, "block_size", 0) ? ox_input(g, division, 0) : x;
}

static bool is_tame(proof *p, ox_id id, int64_t run);

static bool are_tame(proof *p, const ox_node *node, uint32_t first, int64_t run) {
    for (uint32_t i = first; i < node->input_count; i++)
        if (!is_tame(p, ox_input(p->g, node, i), run))
            return false;
    return true;
}

// A cache holds what earlier calls have joined on.
static bool is_tame_cache(proof *p, const ox_node *concat, int64_t run) {
    ox_id past = ox_input(p->g, concat, 0);
    bool is_cache = concat->input_count == 2 && ox_rank(p->g, past) == 4 &&
                    ox_value_at(p->g, past)->kind == OX_VALUE_INPUT;
    return (ox_node_int(concat, "axis", 0) + 1) % ox_rank(p->g, concat->first_output) &&
           are_tame(p, concat, is_cache, run);
}

static bool is_tame(proof *p, ox_id id, int64_t run) {
    ox_graph *g = p->g;
    const ox_value *value = ox_value_at(g, id);
    ox_sym width = last_size(g, id);
    if (!id || p->steps++ >= MOST_STEPS)
        return !id;
    if (value->kind == OX_VALUE_DATA)
        return is_finite_weight(p, id);
    if (width == 1 || (value->type->dtype && !ox_dtype_is_float(value->type->dtype) &&
                       !ox_producer(g, id, OX_OP_MatMulInteger)))
        return true;
    if (value->kind != OX_VALUE_NODE || value->type->rank < 1 ||
        (run != ANY_RUN && (!ox_sym_is_const(width) || run < 1 || width % run)))
        return false;
    ox_node node = ox_maker(g, id);
    ox_id inputs[] = {ox_input(g, &node, 0), ox_input(g, &node, 1), ox_input(g, &node, 2)};
    int last = value->type->rank - 1;
    bool may_overflow = value->type->dtype == OX_FLOAT16;
    switch (node.schema->op) {
    case OX_OP_DequantizeLinear: return is_tame(p, inputs[1], ANY_RUN);
    case OX_OP_LayerNormalization:
    case OX_OP_RMSNormalization:
    case OX_OP_SimplifiedLayerNormalization: return are_tame(p, &node, 1, run);
    case OX_OP_Softmax: return run == ANY_RUN;
    case OX_OP_MatMulInteger: return is_tame(p, unrounded(g, inputs[0]), ANY_RUN);
    case OX_OP_MatMul: return !may_overflow && is_tame(p, inputs[0], ANY_RUN) && is_tame(p, inputs[1], run);
    case OX_OP_Attention:
    case OX_OP_MsGroupQueryAttention: {
        int64_t heads = ox_attrs_int(node.attrs, "q_num_heads", ox_attrs_int(node.attrs, "num_heads", 1));
        return (last == 3 || run == ANY_RUN || (heads > 0 && width / heads % run == 0)) &&
               is_tame(p, inputs[inputs[2] ? 2 : 0], run);
    }
    case OX_OP_Concat: return is_tame_cache(p, &node, run);
    case OX_OP_Transpose: {
        const ox_attr *order = ox_attrs_find(node.attrs, "perm");
        return (run == ANY_RUN || (order && order->integers[last] == last)) && is_tame(p, inputs[0], run);
    }
    case OX_OP_Gather:
    case OX_OP_Slice:
    case OX_OP_Split:
        return run == ANY_RUN ? is_tame(p, inputs[0], run)
                              : ox_rank(g, inputs[0]) > 1 && is_tame(p, inputs[0], last_size(g, inputs[0]));
    case OX_OP_Div:
        return is_row_total(g, inputs[1]) ||
               (is_moderate(g, inputs[1], 1 / MODERATE) && is_tame(p, inputs[0], run));
    case OX_OP_Pow: {
        double power = is_moderate(g, inputs[1], 1) ? ox_number(g, inputs[1]) : 0;
        return !may_overflow && power >= 1 && power <= HIGHEST_POWER && power == floor(power) &&
               is_tame(p, inputs[0], run);
    }
    case OX_OP_Where: return (run == ANY_RUN || last_size(g, inputs[0]) == 1) && are_tame(p, &node, 1, run);
    case OX_OP_Mul:
        return is_row_total(g, inputs[0]) || is_row_total(g, inputs[1]) || are_tame(p, &node, 0, run);
    case OX_OP_Cast: return !may_overflow && is_tame(p, inputs[0], run);
    case OX_OP_Add:
    case OX_OP_Erf:
    case OX_OP_Expand:
    case OX_OP_Gelu:
    case OX_OP_Identity:
    case OX_OP_Relu:
    case OX_OP_Reshape:
    case OX_OP_Sigmoid:
    case OX_OP_Sum:
    case OX_OP_Swish:
    case OX_OP_Tanh:
    case OX_OP_Unsqueeze: return are_tame(p, &node, 0, run);
    default: return false;
    }
}

// ---- The weights that a proof has not read are checked while they are written.

typedef struct {
    ox_dtype dtype;
    char name[200];
} checking;

static bool copy_finite(const void *parameters, ox_rows rows, ox_error *error) {
    const checking *how = parameters;
    memcpy(rows.out, rows.in, ox_dtype_bytes(how->dtype, rows.count));
    for (size_t i = 0; i < rows.count; i++)
        if (!isfinite(ox_element_number(how->dtype, rows.in, i)))
            return ox_fail(error, OX_E_VALUE,
                           "the weight '%s' holds a NaN or an infinity, which the quantized product after it "
                           "would lose; `keep` leaves an op or a scope as it is",
                           how->name);
    return true;
}

static void check_when_written(ox_graph *g, ox_id weight, ox_table *checked) {
    const void *entry = ox_table_intern(checked, &weight, sizeof weight);
    if (!entry || *ox_key_payload(entry, bool))
        return;
    *ox_key_payload(entry, bool) = true;
    ox_id name = ox_value_at(g, weight)->name;
    checking how = {ox_dtype_of(g, weight), ""};
    (void)snprintf(how.name, sizeof how.name, "%s",
                   name ? ox_graph_string(g, name).data : ox_type_text(g, ox_type_of(g, weight)));
    size_t size = ox_dtype_bytes(how.dtype, 1);
    ox_data *data = ox_data_of(g, weight);
    ox_source *source =
        ox_lazy_data(g, data, &(ox_row_transform){copy_finite, size, size, &how, sizeof how}).source;
    if (source) {
        ox_source_release(data->source);
        data->source = source;
    }
}

ox_id ox_row_nans(ox_graph *g, ox_id x, int64_t run, ox_table *checked) {
    proof p = {.g = g};
    if (g->omits_guards)
        return 0;
    if (is_tame(&p, x, run)) {
        for (int i = 0; i < p.unread_count; i++)
            check_when_written(g, p.unread[i], checked);
        return 0;
    }
    ox_id total = OX_EMIT(g, ReduceSum, ox_arg(ox_cast(g, x, OX_FLOAT32)),
                          ox_named("axes", ox_arg_syms(&(ox_sym){-1}, 1)));
    return ox_cast(g, OX_EMIT(g, Sub, ox_arg(total), ox_arg(total)), ox_type_of(g, x)->dtype);
}
