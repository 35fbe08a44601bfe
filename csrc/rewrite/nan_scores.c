#include "rewrite/nan_scores.h"

#include "tensor/masks.h"

enum { MOST_EFFORT = 300, MOST_SOURCES = 8 };

typedef struct {
    ox_graph *g;
    int effort;
    bool has_cache;
    uint32_t count;
    ox_id sources[MOST_SOURCES]; // one number of these that is not finite spoils a whole row of the values
} proof;

static bool only_moves_first(ox_op op) {
    return op == OX_OP_Cast || op == OX_OP_Expand || op == OX_OP_Flatten || op == OX_OP_Gather ||
           op == OX_OP_Reshape || op == OX_OP_Slice || op == OX_OP_Split || op == OX_OP_Squeeze ||
           op == OX_OP_Tile || op == OX_OP_Transpose || op == OX_OP_Unsqueeze;
}

static bool is_layer(ox_op op) {
    return op == OX_OP_MatMul || op == OX_OP_Gemm || op == OX_OP_MsMatMulNBits;
}

static bool extends_cache(const ox_graph *g, ox_id value) {
    return ox_op_of(g, value) == OX_OP_Concat && ox_maker(g, value).input_count == 2 &&
           ox_value_at(g, ox_operand_of(g, value, 0))->kind == OX_VALUE_INPUT;
}

static void add_source(proof *p, ox_id value) {
    if (p->count < MOST_SOURCES)
        p->sources[p->count++] = value;
}

static ox_sym rows_of(ox_graph *g, ox_id x) {
    return ox_sym_product(&g->syms, ox_type_of(g, x)->dims, (size_t)ox_rank(g, x) - 1);
}

// Whether each row of a layer's input has its place in the values.
static bool keeps_rows(ox_graph *g, ox_id input, ox_id values) {
    bool has_length = ox_rank(g, input) == 2;
    for (int axis = 0; axis < ox_rank(g, input) - 1; axis++)
        has_length |= ox_dim(g, input, axis) == ox_dim(g, values, -2);
    return has_length && ox_rank(g, values) > 1 &&
           ox_sym_mod(&g->syms, rows_of(g, values), rows_of(g, input)) == 0;
}

static void find_sources(proof *p, ox_id value, ox_id values) {
    ox_graph *g = p->g;
    ox_op op = ox_op_of(g, value);
    if (--p->effort < 0 || op == OX_OP_COUNT)
        return;
    ox_id first = ox_operand_of(g, value, 0);
    ox_id second = ox_operand_of(g, value, 1);
    if (ox_element_count(ox_type_of(g, value)) == 1) { // as the scale of a quantized layer is
        add_source(p, value);
    } else if (extends_cache(g, value)) {
        p->has_cache = true;
        find_sources(p, second, second);
    } else if (is_layer(op) && ox_rank(g, first) > 1) {
        if (keeps_rows(g, first, values))
            add_source(p, first);
    } else if (only_moves_first(op) || op == OX_OP_Add || op == OX_OP_Mul || op == OX_OP_Div) {
        find_sources(p, first, values);
        if (op == OX_OP_Add || op == OX_OP_Mul)
            find_sources(p, second, values);
    }
}

static bool keeps_finite(ox_op op) {
    switch (op) {
    case OX_OP_Add:
    case OX_OP_Clip:
    case OX_OP_Concat:
    case OX_OP_ConstantOfShape:
    case OX_OP_Cos:
    case OX_OP_DequantizeLinear:
    case OX_OP_LayerNormalization:
    case OX_OP_Max:
    case OX_OP_Min:
    case OX_OP_Mul:
    case OX_OP_Neg:
    case OX_OP_Pad:
    case OX_OP_RMSNormalization:
    case OX_OP_Range:
    case OX_OP_RotaryEmbedding:
    case OX_OP_Sigmoid:
    case OX_OP_Sin:
    case OX_OP_Sub:
    case OX_OP_Trilu:
    case OX_OP_Where: return true;
    default: return only_moves_first(op) || is_layer(op);
    }
}

static bool is_finite(proof *p, ox_id value) {
    ox_graph *g = p->g;
    for (uint32_t i = 0; i < p->count; i++)
        if (p->sources[i] == value)
            return true;
    if (!value || ox_is_constant(g, value) ||
        (ox_dtype_of(g, value) && !ox_dtype_is_float(ox_dtype_of(g, value))))
        return true;
    ox_op op = ox_op_of(g, value);
    if (--p->effort < 0 ||
        !(keeps_finite(op) || (op == OX_OP_Div && ox_is_constant(g, ox_operand_of(g, value, 1)))))
        return false;
    ox_node node = ox_maker(g, value);
    for (uint32_t i = p->has_cache && extends_cache(g, value); i < node.input_count; i++)
        if (!is_finite(p, ox_input(g, &node, i)))
            return false;
    return true;
}

bool ox_is_finite_with(ox_graph *g, ox_id operand, ox_id values) {
    proof p = {.g = g, .effort = MOST_EFFORT};
    find_sources(&p, values, values);
    return is_finite(&p, operand);
}

ox_id ox_nan_along(ox_graph *g, ox_match *m, ox_id x, int axis) {
    return OX_MAKE(ReduceSum, ox_arg(OX_MAKE(Mul, ox_arg(x), ox_arg_real(0))), OX_LIST(ox_rank(g, x) + axis));
}
