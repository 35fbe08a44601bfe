// The end of a derivation: what is live gets the names and notes of what it stands for.
#include "io/encoding.h"
#include "io/notes.h"
#include "rewrite/derive.h"
#include "trace/assumptions.h"
#include "trace/guard.h"
#include "trace/interface.h"
#include "trace/live.h"

static ox_id same_string(ox_derivation *d, ox_id string) {
    ox_bytes text = ox_graph_string(d->source, string);
    return ox_graph_intern(d->g, text.data, text.size);
}

ox_id ox_derive_name(ox_derivation *d, ox_id original) {
    if (ox_value_at(d->source, original)->name)
        return same_string(d, ox_value_at(d->source, original)->name);
    d->text.size = 0;
    ox_value_name(d->source, original, &d->text);
    return ox_graph_intern(d->g, d->text.data, d->text.size);
}

const char *ox_derive_node_name(ox_derivation *d, ox_id node) {
    ox_text text = {.error = &d->source->error};
    ox_node_name(d->source, node, &text);
    if (!text.size && ox_node_at(d->source, node)->output_count)
        ox_value_name(d->source, ox_node_at(d->source, node)->first_output, &text);
    return ox_text_finish(&text, &d->g->scratch);
}

ox_id ox_derive_weight(ox_derivation *d, ox_id weight, const char *suffix, const ox_type *type,
                       ox_data data) {
    ox_graph *g = d->g;
    ox_id name = ox_value_at(g, weight)->name;
    if (g->error.status)
        return 0;
    if (!name && !data.source)
        return ox_graph_constant(g, type, data.bytes, data.size);
    data = (ox_data){.bytes = data.source ? NULL : ox_arena_copy(&g->arena, data.bytes, data.size),
                     .source = data.source,
                     .size = data.size,
                     .layout = data.layout};
    ox_id heir = ox_graph_add_data(g, type, data);
    if (!heir || !name)
        return heir;
    d->text.size = 0;
    ox_text_add(&d->text, ox_graph_string(g, name).data);
    ox_text_add(&d->text, suffix);
    if (ox_vec_push(&g->error, &d->heirs, (ox_heir){weight, heir}) && !g->error.status)
        ox_borrow_name(g, heir, (ox_bytes){d->text.data, d->text.size});
    return g->error.status ? 0 : heir;
}

// The end of a trace guards what it relied on, and a guard of the source may say the same. That one stays,
// unless the inputs are others.
static void guard_assumptions_once(ox_graph *g, bool has_other_inputs) {
    ox_id end = g->nodes.count;
    ox_guard_assumptions(g);
    g->is_recording = false;
    for (ox_id added = end; added < g->nodes.count; added++)
        for (ox_id id = 1; ox_node_at(g, added)->flags & OX_NODE_GUARD && id < end; id++) {
            ox_node *node = ox_node_at(g, id);
            if (node->scope == ox_node_at(g, added)->scope && node->body == OX_ROOT && ox_guard_need(g, node))
                ox_node_at(g, has_other_inputs ? id : added)->flags &= ~OX_NODE_GUARD;
        }
}

static void take_name(ox_graph *g, ox_id value) {
    ox_id name = ox_value_at(g, value)->name;
    if (name && *ox_graph_holder(g, name) == value)
        *ox_graph_holder(g, name) = 0;
    ox_value_at(g, value)->name = 0;
}

static void give_name(ox_graph *g, ox_id value, ox_id name) {
    ox_value_at(g, value)->name = name;
    *ox_graph_holder(g, name) = value;
}

// A dead heir hands the name on to its own heirs, so live ones look back for the first weight of their line.
static void name_weights(ox_derivation *d, const uint8_t *marks, ox_id *ancestors) {
    ox_graph *g = d->g;
    for (uint32_t i = 0; i < d->heirs.count; i++) {
        ox_heir pair = d->heirs.items[i];
        bool skips = !(marks[pair.weight] & OX_LIVE) && ancestors[pair.weight];
        ancestors[pair.heir] = skips ? ancestors[pair.weight] : pair.weight;
        ox_id name = ox_value_at(g, ancestors[pair.heir])->name;
        ox_id own_name = ox_value_at(g, pair.heir)->name; // that of an input, if it is its default
        if (!(marks[pair.heir] & OX_LIVE) || *ox_graph_holder(g, own_name) != pair.heir ||
            marks[ancestors[pair.heir]] & OX_LIVE || !name ||
            *ox_graph_holder(g, name) != ancestors[pair.heir] || ox_value_at(g, pair.heir)->is_output)
            continue;
        take_name(g, ancestors[pair.heir]);
        take_name(g, pair.heir);
        give_name(g, pair.heir, name);
    }
    for (ox_id id = 1; id < g->values.count; id++) {
        ox_value_at(g, id)->has_borrowed_name = false;
        if (ox_value_at(g, id)->kind == OX_VALUE_DATA && !(marks[id] & OX_LIVE))
            take_name(g, id);
    }
}

static ox_bytes same_bytes(ox_graph *g, ox_bytes bytes) {
    const char *copy = bytes.size ? ox_arena_copy(&g->arena, bytes.data, bytes.size) : NULL;
    return (ox_bytes){copy, copy ? bytes.size : 0};
}

// A function has names of its own, and one body for many calls.
static bool is_in_function(const ox_graph *g, ox_id body) {
    while (ox_body_at(g, body)->parent && !ox_body_at(g, body)->function)
        body = ox_body_at(g, body)->parent;
    return body != OX_ROOT;
}

static void name_values(ox_derivation *d) {
    ox_graph *g = d->g;
    for (ox_id original = 1; original < d->source->values.count && !g->error.status; original++) {
        const ox_value *old = ox_value_at(d->source, original);
        ox_id id = d->in.values[original];
        ox_value *value = ox_value_at(g, id);
        if (!id || (old->body != OX_ROOT && is_in_function(d->source, old->body)))
            continue;
        value->is_pinned |= old->is_pinned;
        if (value->kind == old->kind && ox_note_of_value(d->source, original).size)
            g->notes->values.items[id] = same_bytes(g, ox_note_of_value(d->source, original));
        bool has_own_name =
            old->kind == OX_VALUE_NODE ? old->name || !d->source->loaded : old->kind == OX_VALUE_INPUT;
        if (value->name || !has_own_name || (value->kind != OX_VALUE_NODE && value->kind != old->kind))
            continue;
        ox_id name = ox_derive_name(d, original);
        if (name && !*ox_graph_holder(g, name))
            give_name(g, id, name);
    }
}

// The node that stands for one of the source and is of its op, or 0.
static ox_id surviving_node(const ox_derivation *d, const ox_node *old) {
    for (uint32_t i = 0; i < old->output_count; i++) {
        const ox_value *value = ox_value_at(d->g, d->in.values[old->first_output + i]);
        const ox_schema *schema = ox_node_at(d->g, value->kind == OX_VALUE_NODE ? value->origin : 0)->schema;
        if (schema && schema->op == old->schema->op &&
            (schema->op != OX_OP_COUNT || old->schema->function ||
             strcmp(schema->name, old->schema->name) == 0))
            return value->origin;
    }
    return 0;
}

static void name_nodes(ox_derivation *d) {
    ox_graph *g = d->g;
    // A string is added for each node at most. Names are unique only within a body, and bodies may have
    // merged.
    uint8_t *is_taken = ox_zeroed(&g->error, (size_t)g->strings.keys.count + d->source->nodes.count + 1, 1);
    for (ox_id original = 1; is_taken && original < d->source->nodes.count && !g->error.status; original++) {
        const ox_node *old = ox_node_at(d->source, original);
        ox_id id = old->body == OX_ROOT || !is_in_function(d->source, old->body) ? surviving_node(d, old) : 0;
        ox_node_note *note = &g->notes->nodes.items[id];
        if (!id || note->name || note->fields.size)
            continue;
        d->text.size = 0;
        ox_node_name(d->source, original, &d->text);
        ox_id name = ox_graph_intern(g, d->text.data, d->text.size);
        *note = (ox_node_note){is_taken[name] ? 0 : name,
                               same_bytes(g, ox_note_of_node(d->source, original).fields)};
        is_taken[name] = true;
    }
    ox_free(is_taken);
}

static bool is_fresh(const ox_graph *g, ox_sym size) {
    return ox_sym_is_expr(size) && ox_sym_info(&g->syms, size)->is_fresh;
}

static ox_sym shown_size(ox_derivation *d, ox_sym declared, ox_sym inferred) {
    if (ox_sym_is_const(inferred) || declared == OX_UNKNOWN || is_fresh(d->source, declared))
        return inferred;
    if (ox_sym_is_const(declared))
        return is_fresh(d->g, inferred) && !d->in.doubts_sizes ? declared : inferred;
    bool is_plain = !ox_sym_info(&d->source->syms, declared)->depth;
    if (d->in.doubts_sizes && !(is_fresh(d->g, inferred) && is_plain))
        return inferred;
    if (is_plain && d->in.sizes[(ox_id)declared].is_bound)
        return d->in.sizes[(ox_id)declared].size;
    const char *text = ox_sym_text(d->source, declared);
    return ox_sym_symbol(&d->g->syms, text, strlen(text));
}

// What a loaded model says of an output's sizes is shown again, now that no node can rely on it.
static void show_declared(ox_derivation *d, ox_id original, ox_id output) {
    const ox_type *declared = ox_type_of(d->source, original);
    ox_value *value = ox_value_at(d->g, output);
    const ox_type *type = value->type;
    if (value->kind != OX_VALUE_NODE || type->kind != OX_TYPE_TENSOR || type->rank != declared->rank ||
        !(d->source->loaded || ox_value_at(d->source, original)->is_declared))
        return;
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++) {
        dims[i] = shown_size(d, declared->dims[i], type->dims[i]);
        dims[i] = dims[i] == OX_UNKNOWN ? type->dims[i] : dims[i];
    }
    value->type = ox_type_tensor(d->g, type->dtype, type->rank, dims);
    value->is_declared = value->type != type;
}

static void note_outputs(ox_derivation *d) {
    ox_graph *g = d->g;
    const ox_id_vec *originals = &ox_body_at(d->source, OX_ROOT)->outputs;
    const ox_id_vec *outputs = &ox_body_at(g, OX_ROOT)->outputs;
    for (uint32_t i = 0; i < originals->count && !g->error.status; i++) {
        ox_id name = ox_derive_name(d, originals->items[i]);
        ox_id output = name ? *ox_graph_holder(g, name) : 0;
        if (!ox_value_at(g, output)->is_output)
            continue;
        show_declared(d, originals->items[i], output);
        ox_bytes note = ox_note_of_output(d->source, i);
        for (uint32_t position = 0; note.size && position < outputs->count; position++)
            if (outputs->items[position] == output)
                g->notes->outputs.items[position] = same_bytes(g, note);
    }
}

// A new value must not get the name of one that is gone: `compare` would take it for that one.
static uint32_t numbers_used(const ox_graph *source) {
    uint32_t most = source->loaded ? 0 : source->numbers_used + source->nodes.count;
    for (ox_id id = 1; id < source->values.count; id++) {
        const ox_value *value = ox_value_at(source, id);
        bool is_named = value->kind == OX_VALUE_NODE && value->name;
        uint32_t number = is_named ? ox_number_in_name(ox_graph_string(source, value->name).data) : 0;
        most = number > most ? number : most;
    }
    return most;
}

void ox_derive_finish(ox_derivation *d) {
    ox_graph *g = d->g;
    g->numbers_used = numbers_used(d->source);
    guard_assumptions_once(g, d->outputs.count || d->hooks->input_type);
    ox_id *ancestors = ox_zeroed(&g->error, g->values.count, sizeof(ox_id));
    uint8_t *marks = ox_zeroed(&g->error, (size_t)g->values.count + g->nodes.count, 1);
    if (ancestors && marks && ox_read_notes(d->source) && ox_graph_add_notes(g)) {
        for (uint32_t i = 0; i < g->defaults.count; i++)
            marks[g->defaults.items[i]] = OX_LIVE;
        ox_mark_live(g, OX_ROOT, (ox_marks){marks, marks + g->values.count, 0, 0});
        name_weights(d, marks, ancestors);
        name_values(d);
        name_nodes(d);
        note_outputs(d);
        if (d->source->notes) {
            g->notes->model = same_bytes(g, d->source->notes->model);
            g->notes->graph = same_bytes(g, d->source->notes->graph);
            g->notes->ir_version = d->source->notes->ir_version;
        }
    }
    ox_free(ancestors);
    ox_free(marks);
}
