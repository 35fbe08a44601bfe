// Which weight a node reads, and how else that weight is read.
#include "rewrite/lazy.h"
#include "rewrite/quantize.h"
#include "rewrite/rule.h"

enum {
    FARTHEST = 16,    // nodes between a weight and its reader
    MOST_PIECES = 16, // all of a weight is read for each of its pieces
    SLIGHT = 200,     // one part in so many is not worth an error
};

static bool swaps_last_axes(const ox_graph *g, const ox_node *transpose) {
    ox_shape order;
    bool swaps = ox_permutation(g, transpose, &order) && order.rank >= 2;
    for (int i = 0, rank = order.rank; swaps && i < rank; i++)
        swaps = order.dims[i] == (i < rank - 2 ? i : 2 * rank - 3 - i);
    return swaps;
}

// The row of its input at which a result of Split or Slice begins; -1 unless it is a run of whole rows.
static int64_t first_row(ox_graph *g, const ox_node *node, ox_id value) {
    const ox_type *whole = ox_type_of(g, ox_input(g, node, 0));
    const ox_type *part = ox_type_of(g, value);
    if (whole->rank < 1 ||
        memcmp(whole->dims + 1, part->dims + 1, (size_t)(whole->rank - 1) * sizeof(ox_sym)) != 0)
        return -1;
    int64_t row = 0;
    if (node->schema->op == OX_OP_Split) {
        for (ox_id earlier = node->first_output; earlier < value; earlier++)
            row += ox_type_of(g, earlier)->dims[0];
        return ox_node_int(node, "axis", 0) % whole->rank ? -1 : row;
    }
    ox_integers starts = ox_integers_at(g, node, 1);
    ox_integers axes = ox_integers_at(g, node, 3);
    ox_integers steps = ox_integers_at(g, node, 4);
    if (starts.count != 1 || !ox_are_numbers(starts) || !ox_are_numbers(axes) || !ox_are_numbers(steps) ||
        (axes.count && axes.items[0] % whole->rank) || (steps.count && steps.items[0] != 1))
        return -1;
    row = starts.items[0] + (starts.items[0] < 0 ? whole->dims[0] : 0);
    return row < 0 ? 0 : row;
}

static ox_weight_view view_of(ox_graph *g, ox_id value, int depth) {
    static const ox_weight_view none;
    const ox_type *type = ox_type_of(g, value);
    int64_t count = ox_element_count(type);
    if (type->kind != OX_TYPE_TENSOR || !ox_is_plain_float(type->dtype) || count < 1 || depth > FARTHEST)
        return none;
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE)
        return ox_value_at(g, value)->kind == OX_VALUE_DATA ? (ox_weight_view){value, type, 0, false} : none;
    ox_node node = ox_maker(g, value);
    ox_op op = node.schema->op;
    bool cuts = op == OX_OP_Split || op == OX_OP_Slice;
    bool reshapes =
        op == OX_OP_Reshape || op == OX_OP_Flatten || op == OX_OP_Squeeze || op == OX_OP_Unsqueeze;
    bool turns = op == OX_OP_Transpose && swaps_last_axes(g, &node);
    if (!cuts && !reshapes && !turns && op != OX_OP_Identity && op != OX_OP_Cast && op != OX_OP_CastLike)
        return none;
    ox_weight_view view = view_of(g, ox_input(g, &node, 0), depth + 1);
    if (!view.data || !(cuts || reshapes)) {
        view.is_transposed ^= turns;
        return view;
    }
    int64_t row = cuts ? first_row(g, &node, value) : 0;
    if (view.is_transposed || row < 0 || count * MOST_PIECES < ox_element_count(ox_type_of(g, view.data)))
        return none;
    view.first += row ? row * (count / type->dims[0]) : 0;
    view.type = ox_type_tensor(g, view.type->dtype, type->rank, type->dims);
    return g->error.status ? none : view;
}

ox_weight_view ox_weight_behind(ox_graph *g, ox_id value) {
    return ox_rank(g, value) >= 2 ? view_of(g, value, 0) : (ox_weight_view){0};
}

// ---- How the source reads its weights

// Further marks: a term of a sum of two products, and a factor of one.
enum { AS_TERM = 16, AS_ROTATION = 32 };

typedef struct {
    const ox_derivation *d;
    ox_keep keep;
    uint8_t *marks;
} survey;

static bool is_constant(const ox_graph *g, ox_id value) {
    return ox_value_at(g, value)->kind == OX_VALUE_DATA || ox_producer(g, value, OX_OP_Constant);
}

static uint8_t marks_of_input(const survey *s, const ox_node *node, uint32_t position) {
    const ox_graph *g = s->d->source;
    uint8_t marks = node->output_count ? s->marks[node->first_output] : 0;
    ox_id other = ox_input(g, node, !position);
    bool is_kept = ox_keeps(s->keep, g, node);
    if (node->schema->function) {
        const ox_id_vec *formals = &ox_body_at(g, node->schema->function)->inputs;
        return (position < formals->count ? s->marks[formals->items[position]] : 0) |
               (is_kept ? OX_AS_FLOATS : 0);
    }
    switch (node->schema->op) {
    case OX_OP_Identity:
    case OX_OP_Cast: return marks;
    case OX_OP_CastLike: return position ? 0 : marks;
    case OX_OP_Transpose: { // the rows of a table may be the columns of a stored matrix
        bool turns = ox_type_of(g, node->first_output)->rank == 2 && swaps_last_axes(g, node);
        uint8_t turned =
            (marks & OX_AS_TABLE ? OX_AS_TURNED_TABLE : 0) | (marks & OX_AS_TURNED_TABLE ? OX_AS_TABLE : 0);
        return (marks & ~(OX_AS_TABLE | OX_AS_TURNED_TABLE)) | (turns ? turned : 0);
    }
    case OX_OP_Shape:
    case OX_OP_Size: return 0;
    case OX_OP_MatMul:
    case OX_OP_Gemm: return is_kept || position == 2 ? OX_AS_FLOATS : OX_AS_MATRIX;
    case OX_OP_Gather:
        return is_kept || marks & AS_ROTATION || ox_attrs_int(node->attrs, "axis", 0) ? OX_AS_FLOATS
                                                                                      : OX_AS_TABLE;
    // Tables of cosines and sines are no embeddings: x * cos + y * sin.
    case OX_OP_Add:
    case OX_OP_Sub: return OX_AS_FLOATS | (ox_producer(g, other, OX_OP_Mul) ? AS_TERM : 0);
    case OX_OP_Mul: return OX_AS_FLOATS | (marks & AS_TERM && !is_constant(g, other) ? AS_ROTATION : 0);
    case OX_OP_RotaryEmbedding:
    case OX_OP_MsRotaryEmbedding: return OX_AS_FLOATS | (position ? AS_ROTATION : 0);
    case OX_OP_Concat:
    case OX_OP_Expand:
    case OX_OP_Reshape:
    case OX_OP_Slice:
    case OX_OP_Squeeze:
    case OX_OP_Unsqueeze: return OX_AS_FLOATS | (marks & AS_ROTATION);
    default: return OX_AS_FLOATS;
    }
}

static void mark_nodes(const survey *s, ox_id first, ox_id end) {
    const ox_graph *g = s->d->source;
    for (ox_id id = end; id-- > first;) {
        const ox_node *node = ox_node_at(g, id);
        if (ox_is_left_out(s->d, id))
            continue;
        for (uint32_t i = 0; i < node->input_count; i++)
            s->marks[ox_input(g, node, i)] |= marks_of_input(s, node, i);
    }
}

static bool is_only_looked_up(uint8_t marks) {
    return marks & (OX_AS_TABLE | OX_AS_TURNED_TABLE) && !(marks & (OX_AS_MATRIX | OX_AS_FLOATS));
}

// A lookup gets no faster, so it is quantized only for its size. The phonemes of a voice are 0.3% of it, and
// all that it says depends on them.
static void spare_slight_tables(const survey *s) {
    const ox_graph *g = s->d->source;
    double tables = 0;
    double all = 0;
    for (ox_id id = 1; id < g->values.count; id++) {
        double count = is_constant(g, id) && s->marks[id] ? (double)ox_element_count(ox_type_of(g, id)) : 0;
        tables += is_only_looked_up(s->marks[id]) ? count : 0;
        all += count;
    }
    for (ox_id id = 1; tables * SLIGHT < all && id < g->values.count; id++)
        s->marks[id] |= is_only_looked_up(s->marks[id]) ? OX_AS_FLOATS : 0;
}

uint8_t *ox_mark_readings(ox_derivation *d, ox_keep keep) {
    const ox_graph *source = d->source;
    survey s = {d, keep, ox_zeroed(&d->g->error, source->values.count, 1)};
    for (ox_id id = OX_ROOT; s.marks && id < source->bodies.count; id++) {
        const ox_body *body = ox_body_at(source, id);
        for (uint32_t i = 0; body->function != id && i < body->outputs.count; i++)
            s.marks[body->outputs.items[i]] |= OX_AS_FLOATS;
        if (body->function == id) // before its calls
            mark_nodes(&s, body->first_node, ox_body_end(source, id));
    }
    if (s.marks) {
        mark_nodes(&s, 1, source->nodes.count);
        spare_slight_tables(&s);
    }
    return s.marks;
}
