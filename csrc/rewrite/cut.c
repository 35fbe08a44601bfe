// Which nodes of the source belong to the part between some values and others.
//
// The part is what its outputs need. It keeps each guard that can be computed from the part's own values and
// sizes, but none that would bring back another input or the layers that were cut away.
#include "rewrite/derive.h"
#include "rewrite/shapes.h"
#include "trace/assumptions.h"
#include "trace/guard.h"
#include "trace/live.h"
#include "trace/tie.h"

enum {
    IS_AT_HAND = 8,   // a guard may read it
    IS_MEASURED = 64, // the Shape of a value outside, all of whose sizes the part's inputs have too
};

static ox_marks marks_in(const ox_graph *source, uint8_t *nodes) {
    return (ox_marks){nodes + source->nodes.count, nodes, 0, 0};
}

// A saved model's outputs wait for all of its guards, which is no reason to keep those.
static void mark_needed(const ox_graph *source, ox_marks marks, const ox_id_vec *outputs) {
    for (uint32_t i = 0; i < outputs->count; i++)
        marks.values[outputs->items[i]] |= OX_LIVE;
    for (ox_id id = 1; source->loaded && id < source->nodes.count; id++) {
        const ox_node *node = ox_node_at(source, id);
        if (node->body == OX_ROOT && ox_body_at(source, OX_ROOT)->has_guards && ox_is_tie(source, node) &&
            !(marks.values[ox_node_inputs(source, node)[1]] & OX_LIVE))
            marks.values[ox_node_inputs(source, node)[1]] |= OX_IS_GIVEN;
    }
    ox_mark_needed(source, OX_ROOT, marks);
}

// Whether an input of the part has this size of the source. Once that is declared, gives its own size.
static bool find_size(const ox_derivation *d, ox_sym size, ox_sym *own) {
    const ox_graph *source = d->source;
    const ox_id_vec *lists[] = {&d->inputs, &ox_body_at(source, OX_ROOT)->inputs};
    const ox_expr_info *info = size == OX_UNKNOWN ? NULL : ox_sym_info(&source->syms, size);
    ox_sym named = info && source->loaded && info->name
                       ? ox_sym_named(&d->g->syms, info->name, strlen(info->name))
                       : OX_UNKNOWN;
    for (uint32_t list = 0; list < OX_COUNT(lists) && info; list++) {
        for (uint32_t i = 0; i < lists[list]->count; i++) {
            ox_id input = lists[list]->items[i];
            const ox_type *declared = ox_type_of(d->g, d->in.values[input]);
            bool is_inferred = !list && source->loaded; // its type is not what the file says
            const ox_type *type = is_inferred ? declared : ox_type_of(source, input);
            bool is_kept = !list || (d->in.value_marks[input] & OX_LIVE && !ox_input_default(source, i));
            for (int axis = 0; is_kept && axis < type->rank; axis++) {
                *own = axis < declared->rank ? declared->dims[axis] : OX_UNKNOWN;
                if (type->dims[axis] == (is_inferred ? named : size))
                    return true;
            }
        }
    }
    return false;
}

static int clamped_axis(int64_t axis, int rank) {
    axis += axis < 0 ? rank : 0;
    return axis < 0 ? 0 : axis > rank ? rank : (int)axis;
}

// The sizes that a Shape node gives, as those of the new graph once it has its inputs.
static bool find_sizes(const ox_derivation *d, const ox_node *node, ox_shape *sizes) {
    if (node->schema->op != OX_OP_Shape || node->input_count != 1 || node->output_count != 1)
        return false;
    const ox_value *value = ox_value_at(d->source, ox_node_inputs(d->source, node)[0]);
    const ox_type *type = value->type;
    // Only a model of ours has guards, and what it declares is proved.
    bool is_credible = d->source->loaded
                           ? ox_body_at(d->source, OX_ROOT)->has_guards ||
                                 (value->kind == OX_VALUE_INPUT && type->rank && d->inputs.count)
                           : !value->is_declared && !d->in.doubts_sizes;
    int end = clamped_axis(ox_attrs_int(node->attrs, "end", type->rank), type->rank);
    sizes->rank = 0;
    for (int i = clamped_axis(ox_attrs_int(node->attrs, "start", 0), type->rank); 0 <= i && i < end; i++) {
        ox_sym *size = &sizes->dims[sizes->rank++];
        if (!ox_sym_is_const(*size = type->dims[i]) && !find_size(d, type->dims[i], size))
            return false;
    }
    return is_credible && type->rank != OX_NO_RANK;
}

static bool reads_only_what_is_at_hand(const ox_graph *source, const uint8_t *marks, ox_id id) {
    const ox_node *node = ox_node_at(source, id);
    ox_id first = id;
    for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++)
        if (node->attrs[i].kind == OX_ATTR_GRAPH && ox_body_at(source, node->attrs[i].id)->first_node < first)
            first = ox_body_at(source, node->attrs[i].id)->first_node;
    for (; first <= id; first++) {
        const ox_node *reader = ox_node_at(source, first);
        for (uint32_t i = 0; i < reader->input_count; i++) {
            ox_id input = ox_node_inputs(source, reader)[i];
            const ox_value *value = ox_value_at(source, input);
            if (value->body == OX_ROOT && value->kind != OX_VALUE_DATA && !(marks[input] & IS_AT_HAND))
                return false;
        }
    }
    return true;
}

// Besides the nodes that are there for guards alone, those that compute with sizes and indices are cheap.
static void mark_at_hand(ox_derivation *d, ox_marks part, ox_marks whole) {
    const ox_graph *source = d->source;
    for (ox_id id = 1; id < source->values.count; id++)
        if (ox_value_at(source, id)->kind == OX_VALUE_INPUT && part.values[id] & OX_LIVE)
            part.values[id] |= IS_AT_HAND;
    for (uint32_t i = 0; i < d->inputs.count; i++)
        part.values[d->inputs.items[i]] |= IS_AT_HAND;
    for (ox_id id = 1; id < source->nodes.count; id++) {
        const ox_node *node = ox_node_at(source, id);
        if (node->body != OX_ROOT || !node->output_count)
            continue;
        ox_dtype dtype = ox_type_of(source, node->first_output)->dtype;
        bool is_cheap = !whole.nodes[id] || ox_dtype_is_integer(dtype) || dtype == OX_BOOL;
        ox_shape sizes;
        if (part.nodes[id] || (is_cheap && reads_only_what_is_at_hand(source, part.values, id)))
            for (uint32_t i = 0; i < node->output_count; i++)
                part.values[node->first_output + i] |= IS_AT_HAND;
        else if (ox_is_tie(source, node))
            part.values[node->first_output] |= part.values[ox_node_inputs(source, node)[0]] & IS_AT_HAND;
        else if (!(part.values[node->first_output] & IS_AT_HAND) && find_sizes(d, node, &sizes))
            part.values[node->first_output] |= IS_AT_HAND | IS_MEASURED | OX_IS_GIVEN;
    }
}

static void mark_guards(ox_derivation *d, ox_marks part) {
    const ox_graph *source = d->source;
    uint8_t *room = ox_zeroed(&d->g->error, (size_t)source->nodes.count + source->values.count, 1);
    if (!room)
        return;
    mark_needed(source, marks_in(source, room), &ox_body_at(source, OX_ROOT)->outputs);
    mark_at_hand(d, part, marks_in(source, room));
    ox_free(room);
    for (ox_id id = 1; id < source->nodes.count; id++) {
        const ox_node *node = ox_node_at(source, id);
        if (node->body != OX_ROOT || !(node->flags & OX_NODE_GUARD))
            continue;
        if (!reads_only_what_is_at_hand(source, part.values, id)) {
            d->drops_guards = true;
        } else if (ox_guard_need(source, node)) {
            part.nodes[id] |= OX_LIVE;
            part.values[ox_node_inputs(source, node)[1]] |= OX_LIVE;
        } else if (part.values[node->first_output] & IS_AT_HAND) {
            part.values[node->first_output] |= OX_LIVE;
        }
    }
    ox_mark_needed(source, OX_ROOT, part);
}

static bool lists_name(const char *names, const char *name) {
    size_t size = strlen(name);
    for (const char *at = names; at; at = strstr(at, ", "), at = at ? at + 2 : NULL)
        if (strncmp(at, name, size) == 0 && (!at[size] || at[size] == ','))
            return true;
    return false;
}

static bool is_guarded(ox_graph *source, ox_sym size) {
    for (ox_id id = 1; ox_body_at(source, OX_ROOT)->has_guards && id < source->nodes.count; id++) {
        const ox_node *node = ox_node_at(source, id);
        const char *need = node->flags & OX_NODE_GUARD ? ox_guard_need(source, node) : NULL;
        if (need && strncmp(need, OX_INPUTS_AGREE, strlen(OX_INPUTS_AGREE)) == 0 &&
            lists_name(need + strlen(OX_INPUTS_AGREE), ox_sym_text(source, size)))
            return true;
    }
    return false;
}

typedef OX_VEC(ox_sym) size_vec;

// The sizes that the source's inputs have more than once, with no guard that they agree.
static size_vec loose_sizes(ox_derivation *d) {
    OX_BECAUSE(declared_shapes_are_loose);
    const ox_id_vec *inputs = &ox_body_at(d->source, OX_ROOT)->inputs;
    uint32_t *counts = ox_zeroed(&d->g->error, d->source->syms.exprs.keys.count + 1, sizeof *counts);
    size_vec loose = {0};
    for (uint32_t i = 0; counts && !d->source->omits_guards && i < inputs->count; i++) {
        const ox_type *type = ox_type_of(d->source, inputs->items[i]);
        for (int axis = 0; axis < type->rank; axis++) {
            ox_sym size = type->dims[axis];
            if (ox_sym_is_expr(size) && ++counts[(ox_id)size] == 2 && !is_guarded(d->source, size))
                (void)ox_vec_push(&d->g->error, &loose, size);
        }
    }
    ox_free(counts);
    return loose;
}

static bool can_measure(const ox_derivation *d, const ox_node *node, size_vec loose) {
    const ox_type *type = ox_type_of(d->source, ox_node_inputs(d->source, node)[0]);
    int end = clamped_axis(ox_attrs_int(node->attrs, "end", type->rank), type->rank);
    for (int i = clamped_axis(ox_attrs_int(node->attrs, "start", 0), type->rank); 0 <= i && i < end; i++)
        if (ox_sym_mentions(d->source, type->dims[i], loose.items, loose.count))
            return false;
    ox_shape sizes;
    return find_sizes(d, node, &sizes);
}

// A Shape brings its operand into the part only if the part's inputs do not have those sizes. So all are held
// back at first, and are let in until the rest can be measured.
static void mark_part(ox_derivation *d, ox_marks part) {
    const ox_graph *source = d->source;
    ox_id_vec held = {0};
    size_vec loose = loose_sizes(d);
    for (ox_id id = 1; id < source->nodes.count; id++) {
        const ox_node *node = ox_node_at(source, id);
        if (node->schema->op == OX_OP_Shape && node->body == OX_ROOT && node->input_count == 1 &&
            node->output_count == 1 && !part.values[node->first_output] &&
            ox_vec_push(&d->g->error, &held, id))
            part.values[node->first_output] = IS_MEASURED | OX_IS_GIVEN;
    }
    mark_needed(source, part, &d->outputs);
    for (int round = 0, has_changed = true; has_changed; round++) {
        enum { MOST_ROUNDS = 8 };
        has_changed = false;
        for (uint32_t i = 0; i < held.count; i++) {
            const ox_node *node = ox_node_at(source, held.items[i]);
            uint8_t *marks = &part.values[node->first_output];
            if (*marks & IS_MEASURED &&
                (round == MOST_ROUNDS || part.values[ox_node_inputs(source, node)[0]] & OX_LIVE ||
                 (*marks & OX_LIVE && !can_measure(d, node, loose)))) {
                *marks &= (uint8_t)~(IS_MEASURED | OX_IS_GIVEN);
                has_changed |= *marks & OX_LIVE;
            }
        }
        if (has_changed)
            ox_mark_needed(source, OX_ROOT, part);
    }
    for (uint32_t i = 0; i < held.count; i++) {
        uint8_t *marks = &part.values[ox_node_at(source, held.items[i])->first_output];
        *marks = !(*marks & OX_LIVE) ? 0 : *marks & IS_MEASURED ? *marks | IS_AT_HAND : *marks;
    }
    ox_free(held.items);
    ox_free(loose.items);
}

void ox_derive_mark_cut(ox_derivation *d) {
    ox_marks part = marks_in(d->source, d->in.node_marks);
    for (uint32_t i = 0; i < d->inputs.count; i++) {
        const ox_value *value = ox_value_at(d->source, d->inputs.items[i]);
        part.values[d->inputs.items[i]] |= OX_IS_GIVEN;
        d->in.doubts_sizes |= value->content != NULL; // they may have been worked out from it
        if (value->kind == OX_VALUE_DATA && value->is_pinned)
            ox_fail(&d->g->error, OX_E_VALUE,
                    "'%s' cannot become an input: nodes of the graph were worked out from its values",
                    ox_graph_string(d->g, ox_derive_name(d, d->inputs.items[i])).data);
    }
    mark_part(d, part);
    if (ox_body_at(d->source, OX_ROOT)->has_guards)
        mark_guards(d, part);
}

void ox_derive_measure_outside(ox_derivation *d) {
    ox_graph *g = d->g;
    for (ox_id id = 1; id < d->source->nodes.count; id++) {
        const ox_node *node = ox_node_at(d->source, id);
        uint8_t marks = node->output_count ? d->in.value_marks[node->first_output] : 0;
        ox_shape sizes;
        if (marks & IS_MEASURED && marks & OX_LIVE && find_sizes(d, node, &sizes)) {
            ox_operand list = ox_arg_syms(sizes.dims, (size_t)sizes.rank);
            d->in.values[node->first_output] = ox_operand_value(g, &list, OX_INT64);
        }
    }
    // The guard that all inputs agree may have gone with one of them. This makes it again for the others.
    if (d->drops_guards)
        ox_derive_rely_on_names(d);
}
