// Renaming maps names to names one to one, so at every depth each name keeps standing for the same value.
#include "ir/loaded.h"
#include "trace/edit.h"
#include "trace/interface.h"

typedef struct {
    ox_id to; // 0 if the name stays
    bool is_port, is_wanted;
} change;

static void mark_ports(const ox_graph *g, const ox_id_vec *values, change *changes) {
    for (uint32_t i = 0; i < values->count; i++)
        changes[ox_value_at(g, values->items[i])->name].is_port = true;
}

static ox_id string_of(ox_graph *g, ox_bytes name) {
    return ox_graph_intern(g, name.data, name.size);
}

static void make_way(ox_graph *g, ox_id name, change *changes) {
    const ox_value *holder = ox_value_at(g, *ox_graph_holder(g, name));
    if (changes[name].is_port || (holder->kind == OX_VALUE_DATA && !holder->has_borrowed_name))
        ox_fail(&g->error, OX_E_VALUE, "the name '%s' is already taken by %s", ox_graph_string(g, name).data,
                changes[name].is_port ? "an input or an output" : "a weight");
    else
        changes[name].to = ox_unused_name(g, name);
}

static void plan(ox_graph *g, const ox_renaming *renamings, size_t count, change *changes, ox_id first_new) {
    mark_ports(g, &ox_body_at(g, OX_ROOT)->inputs, changes);
    mark_ports(g, &ox_body_at(g, OX_ROOT)->outputs, changes);
    for (size_t i = 0; i < count && !g->error.status; i++) {
        ox_id from = string_of(g, renamings[i].from);
        ox_id to = string_of(g, renamings[i].to);
        if (!changes[from].is_port)
            ox_fail(&g->error, OX_E_VALUE, "the graph has no input or output '%s'",
                    ox_graph_string(g, from).data);
        if (changes[to].is_wanted)
            ox_fail(&g->error, OX_E_VALUE, "two values cannot both be named '%s'",
                    ox_graph_string(g, to).data);
        changes[from].to = to;
        changes[to].is_wanted = true;
    }
    for (size_t i = 0; i < count && !g->error.status; i++) {
        ox_id to = string_of(g, renamings[i].to);
        if (to < first_new && !changes[to].to && (g->loaded || *ox_graph_holder(g, to)))
            make_way(g, to, changes);
    }
}

static void apply(ox_graph *g, const change *changes, ox_id string_count) {
    for (ox_id name = 1; name < string_count; name++)
        if (changes[name].to)
            *ox_graph_holder(g, name) = 0;
    for (ox_id id = 1; id < g->values.count; id++) {
        ox_value *value = ox_value_at(g, id);
        if (!changes[value->name].to)
            continue;
        value->name = changes[value->name].to;
        if (value->body == OX_ROOT)
            *ox_graph_holder(g, value->name) = id;
    }
    if (!g->loaded)
        return;
    ox_id_vec *renamed = &g->loaded->renamed;
    for (uint32_t i = 0; i < renamed->count; i++)
        if (changes[renamed->items[i]].to)
            renamed->items[i] = changes[renamed->items[i]].to;
}

static bool start_renaming_loaded(ox_graph *g) {
    ox_id_vec *renamed = &g->loaded->renamed;
    if (renamed->count || !ox_vec_reserve(&g->error, renamed, g->strings.keys.count + (size_t)1))
        return !g->error.status;
    for (; renamed->count <= g->strings.keys.count; renamed->count++)
        renamed->items[renamed->count] = renamed->count;
    return true;
}

bool ox_rename(ox_graph *g, const ox_renaming *renamings, size_t count) {
    ox_id first_new = g->strings.keys.count + 1;
    if (!count || (g->loaded && !start_renaming_loaded(g)))
        return !g->error.status;
    for (size_t i = 0; i < count && ox_check_name(g, renamings[i].to); i++) {
        string_of(g, renamings[i].from);
        string_of(g, renamings[i].to);
    }
    ox_id string_count = g->strings.keys.count + 1;
    change *changes = g->error.status ? NULL : ox_zeroed(&g->error, string_count, sizeof *changes);
    if (changes)
        plan(g, renamings, count, changes, first_new);
    if (changes && !g->error.status)
        apply(g, changes, string_count);
    ox_free(changes);
    return !g->error.status;
}
