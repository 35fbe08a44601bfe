#include "trace/operand.h"

#include <inttypes.h>

enum { ITEMS_SHOWN = 8, STRING_SHOWN = 40 };

ox_category ox_operand_category(const ox_graph *g, const ox_operand *operand) {
    switch (operand->kind) {
    case OX_ARG_VALUE: return ox_dtypes[ox_type_of(g, operand->id)->dtype].category;
    case OX_ARG_BOOL: return OX_IS_BOOL;
    case OX_ARG_INTEGER:
    case OX_ARG_UNSIGNED:
    case OX_ARG_HUGE:
    case OX_ARG_SYM: return OX_IS_INTEGER;
    case OX_ARG_REAL: return OX_IS_FLOAT;
    case OX_ARG_COMPLEX: return OX_IS_COMPLEX;
    case OX_ARG_STRING: return OX_IS_STRING;
    case OX_ARG_SYMS: return operand->count ? OX_IS_INTEGER : OX_IS_NOTHING;
    case OX_ARG_LIST: break;
    default: return OX_IS_NOTHING;
    }
    ox_category widest = OX_IS_NOTHING;
    for (uint32_t i = 0; i < operand->count; i++) {
        ox_category category = ox_operand_category(g, &operand->items[i]);
        if (category > widest)
            widest = category;
    }
    return widest;
}

static void print(ox_graph *g, const ox_operand *operand, ox_text *text);

static void print_items(ox_graph *g, const ox_operand *list, ox_text *text) {
    for (uint32_t i = 0; i < list->count; i++) {
        ox_text_add(text, i ? ", " : "");
        if (i == ITEMS_SHOWN || text->size > sizeof g->error.message) {
            ox_text_add(text, "...");
            return;
        }
        ox_operand item = ox_operand_item(list, i);
        if (item.name)
            ox_text_format(text, "%s=", item.name);
        print(g, &item, text);
    }
}

static void print(ox_graph *g, const ox_operand *operand, ox_text *text) {
    int shown = operand->count < STRING_SHOWN ? (int)operand->count : STRING_SHOWN;
    switch ((ox_operand_kind)operand->kind) {
    case OX_ARG_ABSENT: ox_text_add(text, "None"); break;
    case OX_ARG_VALUE: ox_text_add(text, ox_type_text(g, ox_type_of(g, operand->id))); break;
    case OX_ARG_BOOL: ox_text_add(text, operand->integer ? "True" : "False"); break;
    case OX_ARG_INTEGER: ox_text_format(text, "%" PRId64, operand->integer); break;
    case OX_ARG_UNSIGNED: ox_text_format(text, "%" PRIu64, (uint64_t)operand->integer); break;
    case OX_ARG_HUGE:
    case OX_ARG_REAL: ox_text_format(text, "%.9g", operand->real); break;
    case OX_ARG_COMPLEX: ox_text_format(text, "(%g%+gj)", operand->parts[0], operand->parts[1]); break;
    case OX_ARG_STRING: ox_text_format(text, "'%.*s'", shown, operand->string); break;
    case OX_ARG_SYM: ox_sym_print(&g->syms, operand->sym, text); break;
    case OX_ARG_BODY: ox_text_add(text, "a graph"); break;
    case OX_ARG_TYPE: ox_text_format(text, "the type %s", ox_type_text(g, operand->type)); break;
    case OX_ARG_SPARSE: ox_text_add(text, "a sparse tensor"); break;
    case OX_ARG_SYMS:
    case OX_ARG_LIST:
        ox_text_add(text, "[");
        print_items(g, operand, text);
        ox_text_add(text, "]");
    }
}

const char *ox_operand_text(ox_graph *g, const ox_operand *operand) {
    ox_text text = {.error = &g->error};
    print(g, operand, &text);
    return ox_text_finish(&text, &g->scratch);
}

bool ox_blame_call(ox_graph *g, const char *name, const ox_operand *operands, size_t count) {
    ox_text text = {.error = &g->error};
    ox_operand list = ox_arg_list(operands, count);
    print_items(g, &list, &text);
    const char *listed = ox_text_finish(&text, &g->scratch);
    if (g->scope)
        return ox_error_prefix(&g->error, "%s(%.300s) in scope '%s'", name, listed,
                               ox_graph_string(g, g->scope).data);
    return ox_error_prefix(&g->error, "%s(%.400s)", name, listed);
}

const ox_attr *ox_attrs_with(ox_graph *g, const ox_attr *old, const char *name, ox_operand operand) {
    uint32_t count = ox_attrs_count(old);
    ox_attr *attrs = ox_arena_array(&g->scratch, ox_attr, count + 1);
    if (!attrs)
        return old;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(old[i].name, name) < 0)
            attrs[kept++] = old[i];
    if (operand.kind != OX_ARG_ABSENT &&
        !ox_operand_attr(g, &operand, name, OX_ATTR_UNDEFINED, &attrs[kept++]))
        return old;
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(old[i].name, name) > 0)
            attrs[kept++] = old[i];
    return ox_attrs_intern(g, attrs, kept);
}
