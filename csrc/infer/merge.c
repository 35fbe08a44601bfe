// Combining what two types say.
#include "infer/rule.h"

static bool has_fresh_symbol(const ox_syms *syms, ox_sym sym) {
    if (ox_sym_is_const(sym))
        return false;
    const ox_expr *expr = ox_sym_expr(syms, sym);
    if (expr->kind == OX_SYM_SYMBOL)
        return ox_sym_info(syms, sym)->is_fresh;
    for (uint32_t i = 0; i < expr->count; i++)
        if (has_fresh_symbol(syms, expr->args[i]))
            return true;
    return false;
}

static int telling(const ox_syms *syms, ox_sym size) {
    return size == OX_UNKNOWN ? 0 : ox_sym_is_const(size) ? 3 : has_fresh_symbol(syms, size) ? 1 : 2;
}

ox_sym ox_more_telling(ox_graph *g, ox_sym preferred, ox_sym other) {
    return telling(&g->syms, other) > telling(&g->syms, preferred) ? other : preferred;
}

static ox_type_kind dense_kind(const ox_type *type) {
    return type->kind == OX_TYPE_SPARSE ? OX_TYPE_TENSOR : type->kind;
}

static OX_COLD const ox_type *refuse(ox_graph *g, ox_status status, const ox_type *a, const ox_type *b) {
    ox_fail(&g->error, status, "%s and %s do not agree", ox_type_text(g, a), ox_type_text(g, b));
    return g->unknown_type;
}

static bool is_other_sort(const ox_type *a, const ox_type *b) {
    return dense_kind(a) != dense_kind(b) || (a->dtype && b->dtype && a->dtype != b->dtype);
}

const ox_type *ox_type_either(ox_graph *g, const ox_type *a, const ox_type *b) {
    if (a == b)
        return a;
    // Two values that stand in for each other differ at most in shape, so one tells the other's dtype.
    if (a->kind == OX_TYPE_UNKNOWN || b->kind == OX_TYPE_UNKNOWN) {
        const ox_type *known = a->kind == OX_TYPE_UNKNOWN ? b : a;
        if (!known->element)
            return ox_type_tensor(g, known->dtype, OX_NO_RANK, NULL);
        const ox_type *element = ox_type_either(g, known->element, g->unknown_type);
        return ox_type_container(g, known->kind, known->dtype, element);
    }
    if (is_other_sort(a, b))
        return refuse(g, OX_E_DTYPE, a, b);
    ox_dtype dtype = a->dtype ? a->dtype : b->dtype;
    if (a->element)
        return ox_type_container(g, a->kind, dtype, ox_type_either(g, a->element, b->element));
    ox_sym dims[OX_MAX_RANK];
    int rank = a->rank == b->rank ? a->rank : OX_NO_RANK;
    for (int i = 0; i < rank; i++)
        dims[i] = a->dims[i] == b->dims[i] ? a->dims[i] : OX_UNKNOWN;
    return ox_type_tensor(g, dtype, rank, dims);
}

const ox_type *ox_type_both(ox_graph *g, const ox_type *preferred, const ox_type *other) {
    if (preferred == other || other->kind == OX_TYPE_UNKNOWN)
        return preferred;
    if (preferred->kind == OX_TYPE_UNKNOWN)
        return other;
    if (is_other_sort(preferred, other))
        return refuse(g, OX_E_DTYPE, preferred, other);
    ox_dtype dtype = preferred->dtype ? preferred->dtype : other->dtype;
    if (preferred->element)
        return ox_type_container(g, preferred->kind, dtype,
                                 ox_type_both(g, preferred->element, other->element));
    int rank = preferred->rank == OX_NO_RANK ? other->rank : preferred->rank;
    if (other->rank != OX_NO_RANK && other->rank != rank)
        return refuse(g, OX_E_SHAPE, preferred, other);
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        if (ox_differ(g, ox_dim(preferred, i), ox_dim(other, i)))
            return refuse(g, OX_E_SHAPE, preferred, other);
        dims[i] = ox_more_telling(g, ox_dim(preferred, i), ox_dim(other, i));
    }
    bool is_sparse = preferred->kind == OX_TYPE_SPARSE && other->kind == OX_TYPE_SPARSE;
    return (is_sparse ? ox_type_sparse : ox_type_tensor)(g, dtype, rank, dims);
}
