// Floats are computed in float64 and rounded once, which for the four operations and the square root gives
// the very bits of float32 arithmetic. Integers wrap.
#include <math.h>

#include "rewrite/evaluate.h"

enum { MOST_PRODUCTS = 1 << 20 };

// `real` holds an integer too, as nearly as it can.
typedef struct {
    double real;
    int64_t integer;
} number;

static number load(const ox_array *array, int64_t index) {
    ox_dtype dtype = array->type->dtype;
    double real = ox_element_number(dtype, array->bytes, (size_t)index);
    return (number){real, dtype == OX_BOOL ? real != 0
                          : ox_dtype_is_float(dtype)
                              ? 0
                              : ox_element_load_integer(dtype, array->bytes, (size_t)index)};
}

static bool store_integer(ox_evaluation *e, int64_t index, uint64_t bits) {
    ox_element_store(e->type->dtype, e->bytes, (size_t)index, bits);
    return true;
}

static bool store_real(ox_evaluation *e, int64_t index, double real) {
    ox_dtype dtype = e->type->dtype;
    uint64_t bits;
    if (!ox_float_encode(dtype, real, &bits))
        return false;
    // A runtime may keep a narrower float in float32 from one op to the next.
    e->is_rounded |= ox_dtypes[dtype].bits < 32 && isfinite(real) && ox_float_decode(dtype, bits) != real;
    return store_integer(e, index, bits);
}

static bool compare(ox_op op, bool is_less, bool is_equal, bool is_greater) {
    return (is_less && (op == OX_OP_Less || op == OX_OP_LessOrEqual)) ||
           (is_greater && (op == OX_OP_Greater || op == OX_OP_GreaterOrEqual)) ||
           (is_equal && op != OX_OP_Less && op != OX_OP_Greater);
}

static bool combine_integers(const ox_evaluation *e, ox_op op, int64_t *a, int64_t b) {
    uint64_t bits = (uint64_t)*a;
    switch (op) {
    case OX_OP_Abs: *a = *a < 0 ? (int64_t)(0 - bits) : *a; return true;
    case OX_OP_Neg: *a = (int64_t)(0 - bits); return true;
    case OX_OP_Add: *a = (int64_t)(bits + (uint64_t)b); return true;
    case OX_OP_Sub: *a = (int64_t)(bits - (uint64_t)b); return true;
    case OX_OP_Mul: *a = (int64_t)(bits * (uint64_t)b); return true;
    case OX_OP_Max: *a = *a > b ? *a : b; return true;
    case OX_OP_Min: *a = *a < b ? *a : b; return true;
    case OX_OP_Relu: *a = *a > 0 ? *a : 0; return true;
    case OX_OP_And: *a &= b; return true;
    case OX_OP_Or: *a |= b; return true;
    case OX_OP_Xor: *a ^= b; return true;
    case OX_OP_Not: *a = !*a; return true;
    case OX_OP_Div: *a = b > 0 || b < -1 ? *a / b : 0; return b > 0 || b < -1;
    case OX_OP_Mod:
        if (b == 0 || b == -1 || ox_node_int(&e->node, "fmod", 0))
            return false;
        *a %= b;
        *a += *a && (*a < 0) != (b < 0) ? b : 0;
        return true;
    default: return false;
    }
}

static bool combine_reals(ox_evaluation *e, ox_op op, double *a, double b) {
    switch (op) {
    case OX_OP_Abs: *a = fabs(*a); return true;
    case OX_OP_Neg: *a = -*a; return true;
    case OX_OP_Add: *a += b; return true;
    case OX_OP_Sub: *a -= b; return true;
    case OX_OP_Mul: *a *= b; return true;
    case OX_OP_Div: *a /= b; return true;
    case OX_OP_Sqrt: *a = sqrt(*a); return true;
    case OX_OP_Reciprocal: *a = 1 / *a; return true;
    case OX_OP_Floor: *a = floor(*a); return true;
    case OX_OP_Ceil: *a = ceil(*a); return true;
    case OX_OP_Round: *a = nearbyint(*a); return true;
    case OX_OP_Relu: b = 0; // fall through
    case OX_OP_Max:
    case OX_OP_Min: {
        bool is_clear = *a < b || *a > b || (*a == b && !signbit(*a) == !signbit(b));
        *a = (*a < b) == (op == OX_OP_Min) ? *a : b;
        return is_clear;
    }
    default: break;
    }
    // A runtime approximates these in ways of its own, which may go far astray for extreme arguments.
    bool is_moderate = op == OX_OP_Log || op == OX_OP_Pow || fabs(*a) <= (op == OX_OP_Sigmoid ? 8 : 0x1p16);
    e->is_rounded = true;
    switch (op) {
    case OX_OP_Cos: *a = cos(*a); break;
    case OX_OP_Sin: *a = sin(*a); break;
    case OX_OP_Erf: *a = erf(*a); break;
    case OX_OP_Exp: *a = exp(*a); break;
    case OX_OP_Log: *a = log(*a); break;
    case OX_OP_Pow: *a = pow(*a, b); break;
    case OX_OP_Sigmoid: *a = 1 / (1 + exp(-*a)); break;
    case OX_OP_Tanh: *a = tanh(*a); break;
    default: return false;
    }
    return is_moderate && isfinite(*a);
}

static bool combine(ox_evaluation *e, ox_op op, number *a, number b) {
    return ox_dtype_is_float(e->type->dtype) ? combine_reals(e, op, &a->real, b.real)
                                             : combine_integers(e, op, &a->integer, b.integer);
}

static bool store(ox_evaluation *e, int64_t index, number value) {
    return ox_dtype_is_float(e->type->dtype) ? store_real(e, index, value.real)
                                             : store_integer(e, index, (uint64_t)value.integer);
}

static bool cast(ox_evaluation *e, int64_t index, number value) {
    ox_dtype to = e->type->dtype;
    bool is_real = ox_dtype_is_float(e->inputs[0].type->dtype);
    if (to == OX_BOOL)
        return store_integer(e, index, value.real != 0);
    if (ox_dtype_is_float(to))
        return (is_real || fabs(value.real) < 0x1p53) && store_real(e, index, value.real);
    if (!is_real)
        return store(e, index, value);
    return fabs(value.real) < 0x1p63 && ox_dtype_holds(to, (int64_t)value.real) &&
           store_integer(e, index, (uint64_t)(int64_t)value.real);
}

static bool compute_element(ox_evaluation *e, const ox_view *views, int64_t index) {
    ox_op op = e->node.schema->op;
    number a = load(&e->inputs[0], ox_view_offset(&views[0], index));
    if (op == OX_OP_Cast)
        return cast(e, index, a);
    if (op == OX_OP_IsNaN)
        return store_integer(e, index, isnan(a.real) != 0);
    if (e->node.input_count == 1)
        return op != OX_OP_Clip && combine(e, op, &a, a) && store(e, index, a);
    for (uint32_t i = 1; i < e->node.input_count; i++) {
        if (!e->inputs[i].bytes)
            continue;
        number b = load(&e->inputs[i], ox_view_offset(&views[i], index));
        if (e->type->dtype == OX_BOOL && op != OX_OP_And && op != OX_OP_Or && op != OX_OP_Xor)
            return store_integer(
                e, index,
                ox_dtype_is_float(e->inputs[0].type->dtype)
                    ? compare(op, a.real<b.real, a.real == b.real, a.real> b.real)
                    : compare(op, a.integer<b.integer, a.integer == b.integer, a.integer> b.integer));
        ox_op step = op == OX_OP_Sum ? OX_OP_Add : op != OX_OP_Clip ? op : i == 1 ? OX_OP_Max : OX_OP_Min;
        e->is_rounded |= op == OX_OP_Sum && i > 1;
        if (!combine(e, step, &a, b) || (op == OX_OP_Clip && isinf(a.real)))
            return false;
    }
    return store(e, index, a);
}

static bool elementwise(ox_evaluation *e) {
    ox_view *views = ox_arena_array(&e->g->scratch, ox_view, e->node.input_count);
    for (uint32_t i = 0; views && i < e->node.input_count; i++)
        if (e->inputs[i].bytes && e->inputs[i].type->rank <= e->type->rank)
            views[i] = ox_broadcast_view(e->inputs[i].type, e->type);
        else
            views[i] = (ox_view){0}; // the bound of a Clip
    for (int64_t i = 0; views && i < e->count; i++)
        if (!compute_element(e, views, i))
            return false;
    return views != NULL;
}

// Only where adding the step again and again gives what multiplying it does.
static bool range(ox_evaluation *e) {
    number next = load(&e->inputs[0], 0);
    number step = load(&e->inputs[2], 0);
    for (int64_t i = 0; i < e->count; i++) {
        if (!store(e, i, next) || (ox_dtype_is_float(e->type->dtype) && fabs(next.real) >= 0x1p20) ||
            ldexp(next.real, 4) != floor(ldexp(next.real, 4)))
            return false;
        combine(e, OX_OP_Add, &next, step);
    }
    return true;
}

static bool reduce(ox_evaluation *e) {
    ox_op op = e->node.schema->op;
    ox_op step = op == OX_OP_ReduceMax    ? OX_OP_Max
                 : op == OX_OP_ReduceMin  ? OX_OP_Min
                 : op == OX_OP_ReduceProd ? OX_OP_Mul
                                          : OX_OP_Add;
    const ox_type *type = e->inputs[0].type;
    ox_integers axes = ox_integers_at(e->g, &e->node, 1);
    bool is_real = ox_dtype_is_float(type->dtype);
    int64_t length = ox_element_count(type) / e->count;
    if (!ox_are_numbers(axes) || !length || !type->rank || ox_node_int(&e->node, "noop_with_empty_axes", 0) ||
        (!is_real && (op == OX_OP_ReduceMean || op == OX_OP_ReduceL2)))
        return false;
    uint64_t reduced = axes.count ? 0 : UINT64_MAX;
    for (int i = 0; i < axes.count; i++)
        reduced |= (uint64_t)1 << (axes.items[i] + type->rank) % type->rank;
    ox_shape order = {0}; // the reduced axes last
    for (uint64_t is_reduced = 0; is_reduced < 2; is_reduced++)
        for (int i = 0; i < type->rank; i++)
            if ((reduced >> i & 1) == is_reduced)
                order.dims[order.rank++] = i;
    ox_view view = ox_transposed_view(type, &order);
    bool is_extreme = step == OX_OP_Max || step == OX_OP_Min;
    e->is_rounded = is_real && !is_extreme;
    for (int64_t i = 0; i < e->count; i++) {
        number total = {0};
        for (int64_t j = 0; j < length; j++) {
            number item = load(&e->inputs[0], ox_view_offset(&view, i * length + j));
            item.real *= op == OX_OP_ReduceL2 ? item.real : 1;
            if (!j)
                total = item;
            else if (!combine(e, step, &total, item))
                return false;
            // The running total must be one that a runtime can hold, in whichever type it adds.
            double size = is_real ? total.real : (double)total.integer;
            if (!is_extreme && !(fabs(size) < (is_real ? 0x1p100 : 0x1p31) &&
                                 fabs(item.real) < (is_real ? 0x1p100 : 0x1p31)))
                return false;
        }
        total.real = op == OX_OP_ReduceL2     ? sqrt(total.real)
                     : op == OX_OP_ReduceMean ? total.real / (double)length
                                              : total.real;
        if (!store(e, i, total))
            return false;
    }
    return true;
}

// Of any rows with one matrix.
static bool multiply(ox_evaluation *e) {
    const ox_type *right = e->inputs[1].type;
    if (right->rank != 2 || e->count * right->dims[0] > MOST_PRODUCTS)
        return false;
    int64_t depth = right->dims[0];
    int64_t width = right->dims[1];
    e->is_rounded = ox_dtype_is_float(e->type->dtype);
    for (int64_t i = 0; i < e->count; i++) {
        number total = {0};
        for (int64_t k = 0; k < depth; k++) {
            number term = load(&e->inputs[0], i / width * depth + k);
            combine(e, OX_OP_Mul, &term, load(&e->inputs[1], k * width + i % width));
            combine(e, OX_OP_Add, &total, term);
            if (e->is_rounded && !(fabs(total.real) < 0x1p100))
                return false;
        }
        if (!store(e, i, total))
            return false;
    }
    return true;
}

static bool is_supported(ox_dtype dtype) {
    return dtype && dtype <= OX_BFLOAT16 && dtype != OX_UINT64 && ox_dtypes[dtype].category <= OX_IS_FLOAT;
}

bool ox_evaluate_numbers(ox_evaluation *e) {
    for (uint32_t i = 0; i < e->node.input_count; i++)
        if (e->inputs[i].bytes && !is_supported(e->inputs[i].type->dtype))
            return false;
    if (!is_supported(e->type->dtype))
        return false;
    switch (e->node.schema->op) {
    case OX_OP_MatMul: return multiply(e);
    case OX_OP_Range: return range(e);
    case OX_OP_ReduceL2:
    case OX_OP_ReduceMax:
    case OX_OP_ReduceMean:
    case OX_OP_ReduceMin:
    case OX_OP_ReduceProd:
    case OX_OP_ReduceSum: return reduce(e);
    default: return elementwise(e);
    }
}
