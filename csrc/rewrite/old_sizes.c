#include "rewrite/old_sizes.h"

#include <inttypes.h>
#include <math.h>

#include "rewrite/rule.h"
#include "rewrite/shapes.h"

enum {
    FARTHEST = 6,       // nodes between a sum and its scale
    LARGEST_USUAL = 32, // formulas have numbers up to this for other reasons, such as the root of a width
    LARGEST_WINDOW = 4, // a window or a few added tokens may be as long as such an axis by chance
};

typedef struct {
    ox_graph *g;
    const ox_old_sizes *old;
} finder;

static ox_sym old_symbol(void *context, ox_sym symbol) {
    const ox_old_sizes *old = ((const finder *)context)->old;
    for (uint32_t i = 0; i < old->symbols.count; i++)
        if (old->symbols.items[i] == symbol)
            return old->numbers.items[i];
    return symbol;
}

// What a size that changes used to be; else 0.
static int64_t old_size(finder *f, ox_sym size) {
    if (!ox_sym_mentions(f->g, size, f->old->symbols.items, f->old->symbols.count))
        return 0;
    size = ox_sym_substitute(&f->g->syms, &f->g->syms, size, old_symbol, f);
    return ox_sym_is_const(size) ? size : 0;
}

static ox_sym size_at(const ox_graph *g, ox_id value, int64_t axis) {
    const ox_type *type = ox_type_of(g, value);
    return -type->rank <= axis && axis < type->rank ? type->dims[(axis + type->rank) % type->rank]
                                                    : OX_UNKNOWN;
}

static int64_t old_length(finder *f, const ox_node *node, int64_t axis) {
    return old_size(f, size_at(f->g, ox_input(f->g, node, 0), axis));
}

static bool was_input_size(const finder *f, double number) {
    for (uint32_t i = 0; i < f->old->numbers.count; i++)
        if ((double)f->old->numbers.items[i] == number)
            return true;
    return false;
}

static void refuse(finder *f, double number, int64_t size) {
    ox_fail(&f->g->error, OX_E_SHAPE,
            "its %g seems to be worked out from the old size %" PRId64
            ", and would be wrong for another; trace or export the model again with the new size",
            number, size);
}

// ---- Numbers in formulas

// NAN unless it is one known number.
static double scalar(const ox_graph *g, ox_id value) {
    const ox_content *content = ox_value_at(g, value)->content;
    if (!content || ox_type_of(g, value)->kind != OX_TYPE_TENSOR || content->count != 1)
        return NAN;
    if (content->is_real)
        return content->items[0].real;
    return ox_sym_is_const(content->items[0].sym) ? (double)content->items[0].sym : NAN;
}

// How many terms the node adds up for each result; 0 if it is no sum.
static ox_sym term_count(ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    ox_id x = ox_input(g, node, 0);
    if (op == OX_OP_MatMul || op == OX_OP_Gemm)
        return size_at(g, x, ox_attrs_int(node->attrs, "transA", 0) ? 0 : -1);
    if (op != OX_OP_ReduceSum && op != OX_OP_ReduceSumSquare && op != OX_OP_ReduceL1 &&
        op != OX_OP_ReduceL2 && op != OX_OP_ReduceMean)
        return 0;
    ox_integers axes = ox_integers_at(g, node, 1);
    ox_sym count = axes.count ? 1 : ox_type_size(g, ox_type_of(g, x));
    for (int i = 0; i < axes.count; i++)
        count = ox_sym_mul(&g->syms, count, size_at(g, x, axes.items[i]));
    return count;
}

// The nearest node before the value that does more than move, root or shift it.
static const ox_node *origin_of(const ox_graph *g, ox_id value) {
    for (int step = 0; step < FARTHEST && ox_value_at(g, value)->kind == OX_VALUE_NODE; step++) {
        const ox_node *node = ox_node_at(g, ox_value_at(g, value)->origin);
        ox_op op = node->schema->op;
        bool shifts = op == OX_OP_Add || op == OX_OP_Sub;
        if (!shifts && op != OX_OP_Cast && op != OX_OP_Identity && op != OX_OP_Neg && op != OX_OP_Sqrt &&
            op != OX_OP_Reshape && op != OX_OP_Squeeze && op != OX_OP_Unsqueeze && op != OX_OP_Transpose)
            return node;
        value = ox_input(g, node, shifts && ox_is_constant(g, ox_input(g, node, 0)));
    }
    return NULL;
}

// As in a mean, a variance or a norm, and in the correction `n / (n - 1)`.
static void check_scale(finder *f, const ox_node *scaling, ox_sym terms) {
    int64_t count = old_size(f, terms);
    if (count < 2 || (scaling->schema->op != OX_OP_Mul && scaling->schema->op != OX_OP_Div))
        return;
    double n = (double)count;
    double scales[] = {n, n - 1, sqrt(n), n / (n - 1)};
    for (uint32_t side = 0; side < 2; side++) {
        ox_id factor = ox_input(f->g, scaling, side);
        double number = scalar(f->g, factor);
        double tolerance = ox_dtypes[ox_dtype_of(f->g, factor)].bits == 16 ? 4e-3 : 1e-6;
        for (uint32_t i = 0; i < OX_COUNT(scales) && number != 1; i++)
            if (fabs(fabs(number) / scales[i] - 1) < tolerance ||
                fabs(fabs(number) * scales[i] - 1) < tolerance)
                refuse(f, number, count);
    }
}

static void check_sum(finder *f, const ox_node *sum) {
    for (uint32_t i = 0; i < 2 && sum->schema->op != OX_OP_ReduceMean; i++) {
        const ox_node *scaling = origin_of(f->g, ox_input(f->g, sum, i));
        if (scaling)
            check_scale(f, scaling, term_count(f->g, sum));
    }
}

static void check_formula(finder *f, const ox_node *node) {
    ox_graph *g = f->g;
    for (uint32_t side = 0; side < 2; side++) {
        const ox_node *sum = origin_of(g, ox_input(g, node, !side));
        ox_sym terms = sum ? term_count(g, sum) : 0;
        double number = scalar(g, ox_input(g, node, side));
        check_scale(f, node, terms);
        // A width may be as large as the old size, in a norm or in arithmetic on sizes.
        if (number > LARGEST_USUAL && was_input_size(f, number) && (double)terms != number &&
            !ox_value_at(g, node->first_output)->content)
            refuse(f, number, (int64_t)number);
    }
}

// ---- Places along an axis

// A place that is counted from the farther end, as `n - 1` and `n // 2` are.
static void check_place(finder *f, double place, int64_t length) {
    if (length > 1 && place != -1 && fabs(place) >= floor((double)length / 2) &&
        fabs(place) <= (double)length)
        refuse(f, place, length);
}

static void check_slice(finder *f, const ox_node *node) {
    ox_integers axes = ox_integers_at(f->g, node, 3);
    for (uint32_t position = 1; position <= 2 && axes.count >= 0; position++) {
        ox_integers places = ox_integers_at(f->g, node, position);
        for (int i = 0; i < places.count; i++)
            if (ox_sym_is_const(places.items[i]))
                check_place(f, (double)places.items[i],
                            old_length(f, node, i < axes.count ? axes.items[i] : i));
    }
}

// The indices are tuples, for `width` axes from `axis` on.
static void check_indices(finder *f, const ox_node *node, int64_t axis, ox_sym width) {
    ox_id indices = ox_input(f->g, node, 1);
    int64_t count = ox_element_count(ox_type_of(f->g, indices));
    for (int64_t first = 0; first < width && count > 0; first++) {
        int64_t length = old_length(f, node, axis + first);
        const void *bytes = length ? ox_small_constant(f->g, indices) : NULL;
        for (int64_t i = first; bytes && i < count; i += width)
            check_place(f, ox_element_number(ox_dtype_of(f->g, indices), bytes, (size_t)i), length);
        if (length && !bytes && ox_is_constant(f->g, indices)) // a table of this size covers the axis
            refuse(f, (double)count, length);
    }
}

// ---- Lengths

static void check_length(finder *f, ox_sym length, int64_t old, int64_t above) {
    if (length == old && old > above)
        refuse(f, (double)length, old);
}

static void check_resize(finder *f, const ox_node *node) {
    for (int axis = 0; ox_input(f->g, node, 3) && axis < ox_rank(f->g, node->first_output); axis++) {
        ox_sym size = size_at(f->g, node->first_output, axis);
        int64_t old = old_length(f, node, axis);
        if (old > 0 && ox_sym_is_const(size) && size > 1 &&
            (size % old == 0 || old % size == 0 || was_input_size(f, (double)size)))
            refuse(f, (double)size, old);
    }
}

// A loop over an axis, as `for i in range(x.shape[1])` is.
static void check_loop(finder *f, const ox_node *loop) {
    double count = scalar(f->g, ox_input(f->g, loop, 0));
    const ox_body *body = ox_body_at(f->g, ox_attrs_find(loop->attrs, "body")->id);
    for (ox_id id = body->first_node; id < body->end_node; id++) {
        const ox_node *node = ox_node_at(f->g, id);
        ox_op op = node->schema->op;
        bool indexes =
            op == OX_OP_Gather || op == OX_OP_Slice || op == OX_OP_GatherND || op == OX_OP_ScatterND;
        for (int axis = 0; indexes && axis < ox_rank(f->g, ox_input(f->g, node, 0)); axis++) {
            int64_t length = old_length(f, node, axis);
            if (length && (count == (double)length || count == (double)length - 1))
                refuse(f, count, length);
        }
    }
}

void ox_refuse_stale_number(ox_graph *g, const ox_old_sizes *old, ox_id value) {
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE)
        return;
    finder f = {g, old};
    ox_node node = ox_maker(g, value);
    int64_t axis = ox_node_int(&node, "axis", 0);
    const ox_attr *kernel = ox_attrs_find(node.attrs, "kernel_shape");
    switch (node.schema->op) {
    case OX_OP_Add:
    case OX_OP_Sub:
    case OX_OP_Mul:
    case OX_OP_Div:
    case OX_OP_Mod:
    case OX_OP_Min:
    case OX_OP_Equal:
    case OX_OP_Less:
    case OX_OP_LessOrEqual:
    case OX_OP_Greater:
    case OX_OP_GreaterOrEqual: check_formula(&f, &node); break;
    case OX_OP_Slice: check_slice(&f, &node); break;
    case OX_OP_Gather:
    case OX_OP_GatherElements:
    case OX_OP_ScatterElements: check_indices(&f, &node, axis, 1); break;
    case OX_OP_GatherND:
    case OX_OP_ScatterND:
        check_indices(&f, &node, ox_attrs_int(node.attrs, "batch_dims", 0),
                      size_at(g, ox_input(g, &node, 1), -1));
        break;
    case OX_OP_Loop: check_loop(&f, &node); break;
    case OX_OP_Range: {
        ox_sym length = size_at(g, value, 0);
        if (length > LARGEST_USUAL && was_input_size(&f, (double)length))
            refuse(&f, (double)length, length);
        break;
    }
    case OX_OP_Resize: check_resize(&f, &node); break;
    case OX_OP_TopK: check_length(&f, size_at(g, value, axis), old_length(&f, &node, axis), 1); break;
    case OX_OP_AveragePool:
    case OX_OP_LpPool:
    case OX_OP_MaxPool:
        for (uint32_t i = 0; kernel && i < kernel->count; i++)
            check_length(
                &f, kernel->integers[i], old_length(&f, &node, i + 2),
                ox_attrs_find(node.attrs, "pads") || node.schema->op == OX_OP_MaxPool ? LARGEST_WINDOW : 2);
        break;
    case OX_OP_Split: {
        ox_integers parts = ox_integers_at(g, &node, 1);
        if (parts.count > 0 && ox_are_numbers(parts) && old_length(&f, &node, axis))
            refuse(&f, (double)parts.items[0], old_length(&f, &node, axis));
        break;
    }
    case OX_OP_Concat: { // with as many zeros, say
        int64_t length = 0;
        for (uint32_t i = 0; i < node.input_count && !length; i++)
            length = old_size(&f, size_at(g, ox_input(g, &node, i), axis));
        for (uint32_t i = 0; i < node.input_count; i++)
            check_length(&f, size_at(g, ox_input(g, &node, i), axis), length, LARGEST_WINDOW);
        break;
    }
    default:
        if (term_count(g, &node))
            check_sum(&f, &node);
    }
}
