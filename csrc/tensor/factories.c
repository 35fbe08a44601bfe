// Tensors that are made from sizes and numbers.
#include <math.h>

#include "tensor/checks.h"

// A scalar, in a dtype that Expand has a kernel for.
static ox_id element_of(ox_graph *g, const ox_operand *number, ox_dtype dtype) {
    ox_id value = ox_tensor_as(g, number, dtype);
    const ox_type *type = ox_type_of(g, value);
    if (type->rank != 0)
        value = ox_tensor_fold(g, ox_tensor_reshape_to(g, value, 0, type->dims));
    return ox_tensor_runnable(g, OX_OP_Expand, value);
}

ox_id ox_tensor_filled(ox_graph *g, const ox_operand *number, ox_dtype dtype, int rank, const ox_sym *dims) {
    return ox_tensor_cast(g, ox_tensor_expand_to(g, element_of(g, number, dtype), rank, dims), dtype);
}

typedef struct {
    ox_operand number;
    ox_dtype dtype; // undefined if it was left out
} filling;

// From `fill_value` and `dtype`; or from `dtype` alone, if the variant is the number.
static filling read_filling(int variant, const ox_operand *args) {
    bool is_given = variant == OX_TENSOR_GIVEN_FILL;
    const ox_operand *dtype = &args[is_given];
    return (filling){is_given ? args[0] : ox_arg_int(variant),
                     ox_tensor_given(dtype) ? (ox_dtype)dtype->integer : OX_UNDEFINED};
}

static ox_dtype dtype_of(ox_graph *g, const ox_operand *arg) {
    ox_operand operand;
    return ox_tensor_operands(g, arg, 1, &operand);
}

static ox_id fill_sizes(ox_graph *g, const ox_operand *sizes, filling fill) {
    ox_shape shape;
    return ox_tensor_sizes(g, sizes, &shape)
               ? ox_tensor_filled(g, &fill.number, fill.dtype, shape.rank, shape.dims)
               : 0;
}

// `full`, `zeros` and `ones`.
ox_id ox_tensor_full(ox_graph *g, int variant, const ox_operand *args) {
    filling fill = read_filling(variant, &args[1]);
    if (!fill.dtype) {
        // As for a Python number, also if it is NumPy's or a tensor.
        ox_dtype own = variant == OX_TENSOR_GIVEN_FILL ? dtype_of(g, &fill.number) : OX_FLOAT32;
        fill.dtype = ox_dtype_is_float(own) ? OX_FLOAT32 : ox_dtype_is_integer(own) ? OX_INT64 : own;
    }
    return fill_sizes(g, &args[0], fill);
}

ox_id ox_tensor_new_full(ox_graph *g, int variant, const ox_operand *args) {
    filling fill = read_filling(variant, &args[2]);
    fill.dtype = fill.dtype ? fill.dtype : dtype_of(g, &args[0]);
    return fill_sizes(g, &args[1], fill);
}

ox_id ox_tensor_full_like(ox_graph *g, int variant, const ox_operand *args) {
    filling fill = read_filling(variant, &args[1]);
    ox_operand model = ox_arg(ox_operand_value(g, &args[0], OX_UNDEFINED));
    const ox_type *type = ox_type_of(g, model.id);
    ox_dtype dtype = fill.dtype ? fill.dtype : dtype_of(g, &model);
    bool is_static = type->rank != OX_NO_RANK;
    for (int i = 0; i < type->rank; i++)
        is_static &= ox_sym_is_const(type->dims[i]);
    if (is_static)
        return ox_tensor_filled(g, &fill.number, dtype, type->rank, type->dims);
    ox_id element = element_of(g, &fill.number, dtype);
    return ox_tensor_cast(g, ox_tensor_apply(g, OX_OP_Expand, element, OX_EMIT(g, Shape, model)), dtype);
}

ox_id ox_tensor_count_to(ox_graph *g, ox_sym end) {
    return OX_EMIT(g, Range, ox_arg_int(0), ox_arg_sym(end), ox_arg_int(1));
}

static ox_operand combined(ox_graph *g, ox_op op, ox_operand a, ox_operand b) {
    return ox_arg(ox_tensor_fold(g, ox_tensor_arithmetic(g, (int)op, (ox_operand[]){a, b})));
}

enum { START, END, STEP, BOUNDS };

// Range on floats adds the step up, and its error with it. PyTorch multiplies, in float64.
static ox_id real_range(ox_graph *g, ox_operand *bounds, bool gives_integers) {
    double numbers[BOUNDS];
    bool are_numbers = true;
    for (int i = 0; i < BOUNDS; i++) {
        bool is_number = ox_tensor_is_number(&bounds[i], &numbers[i]);
        bounds[i] = is_number ? ox_arg_real(numbers[i]) : ox_arg(ox_tensor_as(g, &bounds[i], OX_FLOAT64));
        are_numbers &= is_number;
    }
    ox_sym count;
    if (are_numbers) {
        double steps = ceil((numbers[END] - numbers[START]) / numbers[STEP]);
        if (!(fabs(steps) < 0x1p62))
            return ox_fail(&g->error, OX_E_VALUE, "the number of steps must be finite, and fit a size");
        count = (ox_sym)steps;
    } else {
        ox_operand end = ox_arg(ox_tensor_as(g, &bounds[END], OX_FLOAT64));
        ox_operand steps = combined(g, OX_OP_Div, combined(g, OX_OP_Sub, end, bounds[START]), bounds[STEP]);
        steps = ox_arg(ox_tensor_cast(g, OX_EMIT(g, Ceil, steps), OX_INT64));
        count = ox_tensor_integer(g, &steps);
    }
    // For integers it counts with the fractions, and then steps without them.
    for (int i = 0; gives_integers && i < BOUNDS; i++)
        bounds[i] = bounds[i].kind == OX_ARG_REAL
                        ? ox_arg_real(trunc(bounds[i].real))
                        : ox_arg(ox_tensor_cast(g, ox_tensor_as(g, &bounds[i], OX_INT64), OX_FLOAT64));
    ox_operand places = ox_arg(ox_tensor_cast(g, ox_tensor_count_to(g, count), OX_FLOAT64));
    return combined(g, OX_OP_Add, combined(g, OX_OP_Mul, places, bounds[STEP]), bounds[START]).id;
}

ox_id ox_tensor_arange(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    bool has_start = ox_tensor_given(&args[START]) && ox_tensor_given(&args[END]);
    ox_operand bounds[] = {has_start ? args[START] : ox_arg_int(0),
                           ox_tensor_given(&args[END]) ? args[END] : args[START],
                           ox_tensor_given(&args[STEP]) ? args[STEP] : ox_arg_int(1)};
    if (!ox_tensor_given(&bounds[END]))
        return ox_fail(&g->error, OX_E_ARGUMENT, "it needs the argument 'end'");
    ox_dtype dtype = OX_INT64;
    bool are_whole = true;
    for (ox_operand *bound = bounds; bound < bounds + BOUNDS; bound++) {
        if (ox_operand_category(g, bound) != OX_IS_FLOAT)
            continue;
        dtype = OX_FLOAT32;
        if (bound->kind == OX_ARG_REAL && bound->real == trunc(bound->real) && fabs(bound->real) < 0x1p62)
            *bound = ox_arg_int((int64_t)bound->real);
        else
            are_whole = false;
    }
    if (bounds[STEP].kind == OX_ARG_INTEGER && bounds[STEP].integer == 0)
        return ox_fail(&g->error, OX_E_VALUE, "the step cannot be 0");
    for (int i = 0; are_whole && i < BOUNDS; i++)
        bounds[i] = ox_arg_sym(ox_tensor_integer(g, &bounds[i]));
    // Range gives nothing where PyTorch fails.
    if (are_whole && ox_sym_is_const(bounds[STEP].sym)) {
        bool goes_back = bounds[STEP].sym < 0;
        ox_guard_at_most(g, bounds[goes_back ? END : START].sym, bounds[goes_back ? START : END].sym,
                         "arange");
    }
    dtype = ox_tensor_given(&args[BOUNDS]) ? (ox_dtype)args[BOUNDS].integer : dtype;
    ox_id value = are_whole ? ox_emit(g, OX_OP_Range, bounds, BOUNDS)
                            : real_range(g, bounds, ox_dtype_is_integer(dtype));
    return ox_tensor_cast(g, value, dtype);
}
