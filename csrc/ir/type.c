#include "ir/graph.h"

// A type's bytes: the header, as two words, then the dims.
enum { HEADER_WORDS = sizeof(ox_type) / sizeof(ox_sym) };

static const ox_type *intern(ox_graph *g, const ox_type *header, const ox_sym *dims) {
    if (header->rank > OX_MAX_RANK) {
        ox_fail(&g->error, OX_E_SHAPE, "rank %d is past the limit of %d", header->rank, OX_MAX_RANK);
        return g->unknown_type;
    }
    ox_sym key[HEADER_WORDS + OX_MAX_RANK];
    memcpy(key, header, sizeof *header);
    size_t words = HEADER_WORDS;
    for (int i = 0; i < header->rank; i++)
        key[words++] = dims[i];
    const ox_type *type = ox_table_intern(&g->types, key, words * sizeof(ox_sym));
    return type ? type : g->unknown_type;
}

const ox_type *ox_type_tensor(ox_graph *g, ox_dtype dtype, int rank, const ox_sym *dims) {
    return intern(g, &(ox_type){NULL, OX_TYPE_TENSOR, (uint16_t)dtype, rank}, dims);
}

const ox_type *ox_type_sparse(ox_graph *g, ox_dtype dtype, int rank, const ox_sym *dims) {
    return intern(g, &(ox_type){NULL, OX_TYPE_SPARSE, (uint16_t)dtype, rank}, dims);
}

const ox_type *ox_type_container(ox_graph *g, ox_type_kind kind, ox_dtype key, const ox_type *element) {
    return intern(g, &(ox_type){element, (uint16_t)kind, (uint16_t)key, OX_NO_RANK}, NULL);
}

const ox_type *ox_type_with_symbols(ox_graph *g, const ox_type *type) {
    ox_sym dims[OX_MAX_RANK];
    bool changed = false;
    for (int i = 0; i < type->rank; i++) {
        changed |= type->dims[i] == OX_UNKNOWN;
        dims[i] = type->dims[i] == OX_UNKNOWN ? ox_sym_fresh(&g->syms, 0, OX_NO_MAX) : type->dims[i];
    }
    return changed ? intern(g, type, dims) : type;
}

ox_sym ox_type_size(ox_graph *g, const ox_type *type) {
    return type->rank == OX_NO_RANK ? OX_UNKNOWN : ox_sym_product(&g->syms, type->dims, (size_t)type->rank);
}

static void print(const ox_graph *g, const ox_type *type, ox_text *text) {
    const char *dtype = ox_dtypes[type->dtype].name;
    if (type->kind == OX_TYPE_UNKNOWN) {
        ox_text_add(text, "unknown");
    } else if (type->element) {
        if (type->kind == OX_TYPE_MAP)
            ox_text_format(text, "map(%s, ", dtype);
        else
            ox_text_add(text, type->kind == OX_TYPE_SEQUENCE ? "sequence(" : "optional(");
        print(g, type->element, text);
        ox_text_add(text, ")");
    } else {
        ox_text_format(text, "%s%s[", type->kind == OX_TYPE_SPARSE ? "sparse " : "", dtype);
        for (int i = 0; i < type->rank; i++) {
            ox_text_add(text, i ? ", " : "");
            ox_sym_print(&g->syms, type->dims[i], text);
        }
        ox_text_add(text, type->rank == OX_NO_RANK ? "...]" : "]");
    }
}

const char *ox_type_text(ox_graph *g, const ox_type *type) {
    ox_text text = {.error = &g->error};
    print(g, type, &text);
    return ox_text_finish(&text, &g->scratch);
}

const char *ox_sym_text(ox_graph *g, ox_sym sym) {
    ox_text text = {.error = &g->error};
    ox_sym_print(&g->syms, sym, &text);
    return ox_text_finish(&text, &g->scratch);
}

static const ox_content *intern_content(ox_graph *g, const void *items, size_t count, bool is_real) {
    if (count > (is_real ? OX_MAX_TRACKED_REALS : OX_MAX_TRACKED_INTEGERS))
        return NULL;
    uint64_t key[1 + OX_MAX_TRACKED_INTEGERS];
    memcpy(key, &(ox_content){(uint32_t)count, is_real}, sizeof(ox_content));
    if (count)
        memcpy(key + 1, items, count * sizeof key[0]);
    return ox_table_intern(&g->blobs, key, (1 + count) * sizeof key[0]);
}

const ox_content *ox_content_of_syms(ox_graph *g, const ox_sym *items, size_t count) {
    return intern_content(g, items, count, false);
}

const ox_content *ox_content_of_reals(ox_graph *g, const double *items, size_t count) {
    return intern_content(g, items, count, true);
}
