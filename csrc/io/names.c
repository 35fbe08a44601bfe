// Names are made only when a model is written. Node 17 in a scope is "scope/Add_17", and so is its first
// output; its others are "scope/Add_17.1" and so on. Literals are "const@0" and the inputs of bodies "arg.5".
// The numbers keep these apart from one another; one that the user took gets underscores until it is free.
#include <stdlib.h>

#include "io/notes.h"
#include "io/writer.h"

static char *put_number(char *out, uint32_t number) {
    size_t digits = 1;
    for (uint64_t limit = 10; limit <= number; limit *= 10)
        digits++;
    for (size_t i = digits; i--; number /= 10)
        out[i] = (char)('0' + number % 10);
    return out + digits;
}

enum { NUMBER_ROOM = 12 };

static void add_number(ox_text *text, char separator, uint32_t number) {
    if (ox_text_reserve(text, NUMBER_ROOM)) {
        text->data[text->size] = separator;
        text->size = (size_t)(put_number(text->data + text->size + 1, number) - text->data);
    }
}

static void add_made_up_name(const ox_graph *g, ox_id id, ox_text *text) {
    const ox_node *node = ox_node_at(g, id);
    if (node->scope) {
        ox_bytes scope = ox_graph_string(g, node->scope);
        ox_text_append(text, scope.data, scope.size);
        ox_text_append(text, "/", 1);
    }
    ox_text_add(text, node->schema->name);
    add_number(text, '_', g->numbers_used + id);
}

// The nodes of a derived graph keep their names, which are among its strings. A new node avoids all of those.
static void add_node_name(const ox_graph *g, ox_id id, ox_text *text) {
    ox_bytes kept = ox_graph_string(g, ox_note_of_node(g, id).name);
    size_t start = text->size;
    if (kept.size || g->loaded) {
        ox_text_append(text, kept.data, kept.size);
        return;
    }
    add_made_up_name(g, id, text);
    while (g->notes && !g->error.status && ox_table_find(&g->strings, text->data + start, text->size - start))
        ox_text_add(text, "_");
}

void ox_node_name(ox_graph *g, ox_id node, ox_text *text) {
    if (ox_read_notes(g))
        add_node_name(g, node, text);
}

static void avoid_taken_names(const ox_graph *g, ox_text *text, size_t start) {
    while (!g->error.status) {
        const void *string = ox_table_find(&g->strings, text->data + start, text->size - start);
        if (!string || !*ox_key_payload(string, ox_id))
            return;
        ox_text_add(text, "_");
    }
}

static void add_value_name(const ox_graph *g, ox_id id, uint32_t literal_number, ox_text *text) {
    const ox_value *value = ox_value_at(g, id);
    size_t start = text->size;
    if (value->name || value->kind == OX_VALUE_NONE) {
        ox_bytes name = ox_graph_string(g, value->name);
        ox_text_append(text, name.data, name.size);
        return;
    }
    if (value->kind == OX_VALUE_NODE) {
        add_made_up_name(g, value->origin, text);
        ox_id first = ox_node_at(g, value->origin)->first_output;
        if (id != first)
            add_number(text, '.', id - first);
    } else {
        bool is_literal = value->kind == OX_VALUE_DATA;
        ox_text_add(text, is_literal ? OX_LITERAL_STEM : "arg");
        add_number(text, is_literal ? OX_LITERAL_MARK : '.', is_literal ? literal_number : id);
    }
    avoid_taken_names(g, text, start);
}

void ox_value_name(const ox_graph *g, ox_id value, ox_text *text) {
    add_value_name(g, value, ox_value_at(g, value)->origin, text);
}

uint32_t ox_number_in_name(const char *name) {
    const char *underscore = strrchr(name, '_');
    unsigned long number = underscore ? strtoul(underscore + 1, NULL, 10) : 0;
    return number < 1 << 30 ? (uint32_t)number : 0;
}

// Spares the other nodes a look-up each: a chosen name can clash only with the node whose number it ends in.
static void mark_possible_clash(ox_writer *w, ox_bytes name) {
    ox_id node = ox_number_in_name(name.data);
    if (node < w->g->nodes.count)
        w->node_marks[node] |= OX_NAME_CLASHES;
}

static void name_value(ox_writer *w, ox_id value, uint32_t literal_number) {
    size_t start = w->pieces.size;
    add_value_name(w->g, value, literal_number, &w->pieces);
    w->value_names[value] = ox_writer_end_piece(w, start);
}

void ox_writer_name(ox_writer *w) {
    const ox_graph *g = w->g;
    uint32_t literal_count = 0;
    for (ox_id id = 1; id < g->values.count; id++) {
        const ox_value *value = ox_value_at(g, id);
        if (value->name && !g->notes)
            mark_possible_clash(w, ox_graph_string(g, value->name));
        if (value->kind == OX_VALUE_INPUT || (value->kind == OX_VALUE_DATA && w->value_marks[id] & OX_LIVE)) {
            name_value(w, id, literal_count);
            literal_count += value->kind == OX_VALUE_DATA && !value->name;
        }
    }
    for (ox_id id = 1; id < g->nodes.count; id++) {
        if (!(w->node_marks[id] & OX_LIVE))
            continue;
        size_t start = w->pieces.size;
        add_node_name(g, id, &w->pieces);
        w->node_names[id] = ox_writer_end_piece(w, start);
        const ox_node *node = ox_node_at(g, id);
        const ox_value *first = ox_value_at(g, node->first_output);
        bool shares_name = first->kind == OX_VALUE_NODE && !first->name &&
                           !(w->node_marks[id] & OX_NAME_CLASHES) && !g->notes;
        if (shares_name)
            w->value_names[node->first_output] = w->node_names[id];
        for (uint32_t i = shares_name; i < node->output_count; i++)
            name_value(w, node->first_output + i, 0);
    }
}
