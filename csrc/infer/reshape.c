// Reshape. An entry of the target that is 0 copies the input's dim unless `allowzero` is set, and one that
// is -1 takes what is left, so a symbolic entry is the result's dim only if it cannot play either part.
#include "infer/content.h"
#include "infer/rule.h"

static bool is_run_of_dims(const ox_rule *r, const ox_type *data, ox_sym size) {
    for (int first = 0; first < data->rank; first++)
        if (data->dims[first] == size)
            return true;
    for (int first = 0; first < data->rank; first++) {
        ox_sym product = data->dims[first];
        for (int i = first + 1; i < data->rank; i++)
            if ((product = ox_times(r, product, data->dims[i])) == size)
                return true;
    }
    return false;
}

// A factor of the element count is not negative, and is 0 only if the tensor is empty.
static bool is_factor(const ox_rule *r, const ox_type *data, ox_sym size) {
    if (is_run_of_dims(r, data, size))
        return true;
    ox_sym count = ox_type_size(r->g, data);
    return ox_sym_mod(r->syms, count, size) == 0 &&
           (ox_sym_lower(r->syms, size) >= 0 || ox_sym_lower(r->syms, ox_over(r, count, size)) >= 0);
}

static bool is_literal(const ox_rule *r, ox_sym entry, int axis, bool has_wildcard, bool zero_copies) {
    const ox_type *data = ox_in(r, 0);
    bool may_copy = zero_copies && (data->rank == OX_NO_RANK || axis < data->rank);
    if (entry == ox_dim(data, axis))
        return true;
    if (!(may_copy && !ox_differ(r->g, entry, 0)) && (has_wildcard || ox_differ(r->g, entry, -1)))
        return true;
    return is_factor(r, data, entry);
}

// Whether the target as written has the input's element count, given that divisions such as the one in
// [h // 7, 7] leave no remainder. Then a copy or a -1 would only upset the count.
static bool counts_agree(const ox_rule *r, const ox_shape *target) {
    ox_sym have = ox_type_size(r->g, ox_in(r, 0));
    if (ox_same(have, ox_sym_product(r->syms, target->dims, (size_t)target->rank)))
        return true;
    ox_sym want = 1;
    for (int i = 0; i < target->rank; i++) {
        ox_sym entry = target->dims[i];
        const ox_expr *expr =
            ox_sym_is_const(entry) || entry == OX_UNKNOWN ? NULL : ox_sym_expr(r->syms, entry);
        if (expr && expr->kind == OX_SYM_FLOORDIV && !is_factor(r, ox_in(r, 0), entry)) {
            entry = expr->args[0];
            have = ox_times(r, have, expr->args[1]);
        }
        want = ox_times(r, want, entry);
    }
    return ox_same(have, want);
}

// The element counts of the input and of the target less one axis, without the symbolic dims they share.
static void unshared_counts(const ox_rule *r, const ox_shape *target, int skipped, ox_sym counts[2]) {
    ox_shape rest;
    ox_shape_of(&rest, ox_in(r, 0));
    counts[1] = 1;
    for (int i = 0; i < target->rank; i++) {
        if (i == skipped)
            continue;
        ox_sym dim = target->dims[i];
        int match = 0;
        while (match < rest.rank && !ox_same(rest.dims[match], dim))
            match++;
        if (match < rest.rank && (skipped >= 0 || !ox_sym_is_const(dim)))
            rest.dims[match] = 1;
        else
            counts[1] = ox_times(r, counts[1], dim);
    }
    counts[0] = ox_sym_product(r->syms, rest.dims, (size_t)rest.rank);
}

// Counts that differ only once the shared dims are left out would agree on an empty tensor alone, which no
// model is written for.
static void settle(ox_rule *r, ox_shape *target, int open_axis) {
    ox_sym counts[2];
    unshared_counts(r, target, open_axis, counts);
    if (open_axis < 0 && counts[0] == 0)
        counts[1] = ox_sym_product(r->syms, target->dims, (size_t)target->rank);
    if (open_axis < 0 ? ox_differ(r->g, counts[0], counts[1])
                      : ox_differ(r->g, ox_sym_mod(r->syms, counts[0], counts[1]), 0)) {
        if (open_axis >= 0)
            target->dims[open_axis] = -1;
        const ox_type *wanted = ox_type_tensor(r->g, ox_in(r, 0)->dtype, target->rank, target->dims);
        ox_refuse(r, "%s elements do not fit %s", ox_show(r, ox_type_size(r->g, ox_in(r, 0))),
                  strchr(ox_type_text(r->g, wanted), '['));
    } else if (open_axis >= 0) {
        target->dims[open_axis] = ox_over(r, counts[0], counts[1]);
    }
}

static int find_wildcard(ox_rule *r, const ox_shape *target) {
    int wildcard = -1;
    for (int i = 0; i < target->rank; i++) {
        if (ox_sym_is_below(r->syms, target->dims[i], -1))
            ox_refuse(r, "the shape has the negative size %s", ox_show(r, target->dims[i]));
        else if (target->dims[i] == -1 && wildcard >= 0)
            ox_refuse(r, "the shape has more than one -1");
        else if (target->dims[i] == -1)
            wildcard = i;
    }
    return wildcard;
}

static void resolve(ox_rule *r, ox_shape *target) {
    const ox_type *data = ox_in(r, 0);
    bool zero_copies = !ox_int(r, "allowzero", 0);
    int wildcard = find_wildcard(r, target);
    bool has_expressions = false;
    for (int i = 0; i < target->rank; i++)
        has_expressions |= !ox_sym_is_const(target->dims[i]);
    bool is_as_written = has_expressions && wildcard < 0 && counts_agree(r, target);
    int open_axis = wildcard;
    int open_count = wildcard >= 0;
    bool others_are_positive = true;
    bool is_opaque = false;
    for (int i = 0; i < target->rank; i++) {
        ox_sym *dim = &target->dims[i];
        if (*dim == 0 && zero_copies) {
            if (data->rank != OX_NO_RANK && i >= data->rank)
                ox_refuse(r, "the 0 at position %d of the shape has no axis to copy", i);
            *dim = ox_dim(data, i);
        } else if (i == wildcard) {
            *dim = OX_UNKNOWN;
            continue;
        } else if (*dim == OX_UNKNOWN || !(ox_sym_is_const(*dim) || is_as_written ||
                                           is_literal(r, *dim, i, wildcard >= 0, zero_copies))) {
            is_opaque |= *dim == OX_UNKNOWN;
            *dim = OX_UNKNOWN;
            open_axis = i;
            open_count++;
            continue;
        }
        if (*dim == 0 && wildcard >= 0)
            ox_refuse(r, "the -1 in the shape could be any size, since another size is 0");
        others_are_positive &= ox_sym_lower(r->syms, *dim) > 0;
    }
    // One open size follows from the element count. An entry read from data could be anything if that is 0.
    if (data->rank != OX_NO_RANK && open_count <= 1 && (!is_opaque || others_are_positive))
        settle(r, target, open_axis);
}

OX_RULE(ox_rule_reshape, Reshape) {
    ox_shape target;
    ox_in_dims(r, 1, 1);
    ox_shape_from_list(r, &target, ox_list_of(r, NULL, 1));
    if (target.rank != OX_NO_RANK)
        resolve(r, &target);
    ox_check_countable(r, ox_in(r, 0)->rank, ox_in(r, 0)->dims);
    ox_check_countable(r, target.rank, target.dims);
    ox_give_shape(r, 0, &target);
    ox_pass_content(r);
}
