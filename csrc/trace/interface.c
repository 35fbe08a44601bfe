#include "trace/interface.h"

#include "infer/infer.h"
#include "trace/fed_bools.h"

enum { LONGEST_SCOPE = 1 << 14 };

bool ox_check_name(ox_graph *g, ox_bytes name) {
    return (name.size && !memchr(name.data, '\0', name.size)) ||
           ox_fail(&g->error, OX_E_VALUE, "a name must not be empty or hold a NUL character");
}

ox_id ox_unused_name(ox_graph *g, ox_id name) {
    const void *entry = ox_table_intern(&g->borrowed, &name, sizeof name);
    ox_text text = {.error = &g->error};
    while (entry && !g->error.status && (!text.size || ox_table_find(&g->strings, text.data, text.size))) {
        text.size = 0;
        ox_text_format(&text, "%s__%u", ox_graph_string(g, name).data, ++*ox_key_payload(entry, ox_id) + 1);
    }
    ox_id unused = g->error.status ? 0 : ox_graph_intern(g, text.data, text.size);
    ox_free(text.data);
    return unused;
}

ox_id ox_claim_name(ox_graph *g, ox_bytes name) {
    ox_id string = ox_check_name(g, name) ? ox_graph_intern(g, name.data, name.size) : 0;
    if (!string || !*ox_graph_holder(g, string) ||
        ox_value_at(g, *ox_graph_holder(g, string))->has_borrowed_name)
        return string;
    uint8_t kind = ox_value_at(g, *ox_graph_holder(g, string))->kind;
    return ox_fail(&g->error, OX_E_VALUE, "the name '%s' is already taken by %s",
                   ox_graph_string(g, string).data,
                   kind == OX_VALUE_INPUT  ? "an input"
                   : kind == OX_VALUE_DATA ? "a weight with other data"
                                           : "an output");
}

static ox_id give_name(ox_graph *g, ox_id value, ox_id name) {
    ox_id borrower = g->error.status ? 0 : *ox_graph_holder(g, name);
    if (borrower)
        give_name(g, borrower, ox_unused_name(g, name));
    if (g->error.status)
        return 0;
    ox_value_at(g, value)->name = name;
    return *ox_graph_holder(g, name) = value;
}

void ox_borrow_name(ox_graph *g, ox_id weight, ox_bytes name) {
    ox_id string = ox_graph_intern(g, name.data, name.size);
    ox_value_at(g, weight)->has_borrowed_name = true;
    give_name(g, weight, string && *ox_graph_holder(g, string) ? ox_unused_name(g, string) : string);
}

void ox_return_borrowed_names(ox_graph *g, ox_id first_value) {
    for (ox_id id = first_value; id < g->values.count; id++) {
        ox_value *value = ox_value_at(g, id);
        if (!value->has_borrowed_name)
            continue;
        if (value->name)
            *ox_graph_holder(g, value->name) = 0;
        value->name = 0;
        ox_data_of(g, id)->identity = 0;
    }
}

ox_id ox_add_input(ox_graph *g, ox_bytes name, const ox_type *type) {
    ox_id string = ox_claim_name(g, name);
    ox_id_vec *inputs = &ox_body_at(g, OX_ROOT)->inputs;
    if (!string || !ox_vec_reserve(&g->error, inputs, 1))
        return 0;
    ox_value input = {.type = ox_type_with_symbols(g, type),
                      .origin = inputs->count,
                      .body = OX_ROOT,
                      .kind = OX_VALUE_INPUT};
    ox_id value = give_name(g, ox_graph_add_value(g, input), string);
    if (value) {
        inputs->items[inputs->count++] = value;
        ox_mark_fed(g, value);
        if (ox_op_takes(g, OX_OP_Shape, value)) // else a later input may show the same sizes
            ox_graph_offer_dims(g, value);
    }
    return value;
}

ox_id ox_add_weight(ox_graph *g, ox_bytes name, const ox_type *type, ox_data data) {
    ox_id string = ox_claim_name(g, name);
    if (!string || (!data.source && !(data.bytes = ox_arena_stow(&g->arena, data.bytes, data.size))))
        return 0;
    return give_name(g, ox_graph_add_data(g, type, data), string);
}

// A value of the root that equals `value` and has no name yet.
static ox_id nameless(ox_graph *g, ox_id id) {
    ox_value value = *ox_value_at(g, id);
    if (value.kind == OX_VALUE_NODE && !value.name)
        return id;
    // Identity lags behind the dtypes, and a constant can be an output as it is.
    if (value.kind == OX_VALUE_DATA && !ox_op_takes(g, OX_OP_Identity, id))
        return ox_graph_add_data(g, value.type, *ox_data_of(g, id));
    return ox_identity(g, id);
}

ox_id ox_add_output(ox_graph *g, ox_bytes name, ox_id value) {
    if (g->body != OX_ROOT)
        return ox_fail(
            &g->error, OX_E_TRACE,
            "an output cannot be declared inside a branch, loop or function body; return the value");
    const ox_type *type = ox_type_of(g, value);
    if (!ox_check_visible(g, value))
        return 0;
    if (type->kind == OX_TYPE_UNKNOWN || (type->kind == OX_TYPE_TENSOR && !type->dtype))
        return ox_fail(&g->error, OX_E_DTYPE,
                       "the type of the output '%.*s' is not known; declare it with "
                       "oxtrace.annotate or oxtrace.register_op",
                       (int)name.size, name.data);
    ox_id_vec *outputs = &ox_body_at(g, OX_ROOT)->outputs;
    if (!ox_vec_reserve(&g->error, outputs, 1))
        return 0;
    ox_id own_name = ox_value_at(g, value)->name;
    bool passes_through = own_name && own_name == ox_graph_intern(g, name.data, name.size);
    if (passes_through && ox_value_at(g, value)->is_output)
        return ox_fail(&g->error, OX_E_VALUE, "there is already an output named '%s'",
                       ox_graph_string(g, own_name).data);
    if (!passes_through) {
        ox_id string = ox_claim_name(g, name);
        value = string ? give_name(g, nameless(g, value), string) : 0;
    }
    if (value) {
        outputs->items[outputs->count++] = value;
        ox_value_at(g, value)->has_borrowed_name = false;
        ox_value_at(g, value)->is_output = true;
    }
    return value;
}

ox_id ox_annotate(ox_graph *g, ox_id value, const ox_type *declared) {
    if (g->error.status || !ox_check_visible(g, value))
        return 0;
    const ox_type *known = ox_type_of(g, value);
    const ox_type *type = ox_type_with_symbols(g, ox_type_both(g, declared, known));
    if (g->error.status)
        return ox_error_prefix(&g->error, "a %s value cannot be declared %s", ox_type_text(g, known),
                               ox_type_text(g, declared));
    if (type == known)
        return value;
    // A declaration holds only where it is made, and leaves the graph's own interface alone.
    const ox_value *old = ox_value_at(g, value);
    if (old->kind != OX_VALUE_NODE || old->body != g->body || old->name)
        value = ox_identity(g, value);
    if (value) {
        ox_value_at(g, value)->type = type;
        ox_graph_offer_dims(g, value);
    }
    return value;
}

ox_id ox_inner_scope(ox_graph *g, ox_bytes name) {
    ox_bytes outer = ox_graph_string(g, g->scope);
    if (!name.size)
        return g->scope;
    if (memchr(name.data, '\0', name.size) || outer.size + name.size >= LONGEST_SCOPE)
        return ox_fail(&g->error, OX_E_VALUE,
                       "a scope's path must hold no NUL character and be under %d bytes", LONGEST_SCOPE);
    size_t start = outer.size + (outer.size > 0);
    char *path = ox_arena_alloc(&g->scratch, start + name.size);
    if (!path)
        return 0;
    memcpy(path, outer.data, outer.size);
    path[outer.size] = '/';
    memcpy(path + start, name.data, name.size);
    return ox_graph_intern(g, path, start + name.size);
}

const char *ox_scope_name(const ox_graph *g, ox_id scope) {
    const char *path = ox_graph_string(g, scope).data;
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
