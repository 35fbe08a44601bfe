// Reading and checking a node's inputs and attributes.
#include <inttypes.h>

#include "infer/rule.h"

#define FOUR(x) x, x, x, x
static const ox_sym unknown_dims[OX_MAX_RANK] = {FOUR(FOUR(FOUR(OX_UNKNOWN)))};

const char *ox_input_name(const ox_rule *r, uint32_t input) {
    const ox_schema *schema = r->call->schema;
    return ox_formal_at(schema->inputs, schema->input_count, input)->name;
}

void ox_refuse_rank(ox_rule *r, uint32_t input, int min, int max) {
    int rank = ox_in(r, input)->rank;
    const char *bound = min == max ? "" : rank < min ? "at least " : "at most ";
    ox_refuse(r, "'%s' must have rank %s%d, not %d", ox_input_name(r, input), bound, rank < min ? min : max,
              rank);
}

const ox_sym *ox_in_dims(ox_rule *r, uint32_t input, int rank) {
    return ox_in_rank(r, input, rank, rank) ? ox_in(r, input)->dims : unknown_dims;
}

static OX_COLD void refuse_dim(ox_rule *r, uint32_t input, int axis, const char *allowance, ox_sym wanted) {
    ox_refuse(r, "axis %d of '%s' must have size %s%s, not %s", axis, ox_input_name(r, input), allowance,
              ox_show(r, wanted), ox_show(r, ox_in(r, input)->dims[axis]));
}

void ox_expect(ox_rule *r, uint32_t input, int rank, const ox_sym *dims) {
    if (rank == OX_NO_RANK || !ox_in_rank(r, input, rank, rank))
        return;
    for (int i = 0; i < rank; i++)
        if (ox_differ(r->g, ox_in(r, input)->dims[i], dims[i]))
            refuse_dim(r, input, i, "", dims[i]);
}

void ox_expect_broadcast(ox_rule *r, uint32_t input, int rank, const ox_sym *dims) {
    if (rank == OX_NO_RANK || !ox_in_rank(r, input, 0, rank))
        return;
    const ox_type *type = ox_in(r, input);
    dims += rank - type->rank;
    for (int i = 0; i < type->rank; i++)
        if (ox_differ(r->g, type->dims[i], dims[i]) && ox_differ(r->g, type->dims[i], 1))
            refuse_dim(r, input, i, dims[i] == 1 ? "" : "1 or ", dims[i]);
}

ox_sym ox_in_scalar(ox_rule *r, uint32_t input) {
    if (ox_in_rank(r, input, 0, 1) && ox_differ(r->g, ox_dim(ox_in(r, input), 0), 1))
        ox_refuse(r, "'%s' must be a single number", ox_input_name(r, input));
    const ox_content *content = ox_in_content(r, input);
    return content && content->count == 1 && !content->is_real ? content->items[0].sym : OX_UNKNOWN;
}

// The few numbers that look like an expression are all far below zero, and as an axis, a size or a bound they
// mean what any other such number does.
static const ox_sym *as_numbers(ox_rule *r, const int64_t *items, size_t count) {
    size_t first = 0;
    while (first < count && ox_sym_is_const(items[first]))
        first++;
    if (first == count)
        return items;
    ox_sym *numbers = ox_arena_array(&r->g->scratch, ox_sym, count);
    for (size_t i = 0; numbers && i < count; i++)
        numbers[i] = ox_sym_is_const(items[i]) ? items[i] : OX_UNKNOWN - 1;
    return numbers;
}

ox_list ox_list_of(ox_rule *r, const char *attribute, uint32_t input) {
    const ox_attr *attr = attribute ? ox_attrs_find(r->attrs, attribute) : NULL;
    if (attr && attr->kind == OX_ATTR_INTS)
        return (ox_list){attr->count, as_numbers(r, attr->integers, attr->count)};
    if (!ox_has(r, input))
        return (ox_list){OX_LIST_ABSENT, NULL};
    const ox_type *type = ox_in(r, input);
    const ox_content *content = ox_in_content(r, input);
    OX_BECAUSE(ranks_are_loose); // exporters write a scalar for a list of one
    ox_sym count = ox_in_rank(r, input, 0, 1) && type->rank == 0 ? 1 : ox_dim(type, 0);
    if (ox_failed(r) || !ox_sym_is_const(count))
        return (ox_list){OX_LIST_UNKNOWN, NULL};
    const ox_sym *items = content && !content->is_real ? ox_content_syms(content) : NULL;
    bool is_stored =
        type->dtype == OX_INT64 && ox_value_at(r->g, ox_input_id(r, input))->kind == OX_VALUE_DATA;
    return (ox_list){count, items && is_stored ? as_numbers(r, items, content->count) : items};
}

int64_t ox_int_from(ox_rule *r, const char *name, int64_t fallback, int64_t min) {
    const ox_attr *attr = ox_attrs_find(r->attrs, name);
    if (!attr || attr->integer >= min)
        return attr ? attr->integer : fallback;
    ox_refuse_as(r, OX_E_VALUE, "'%s' must be at least %" PRId64 ", not %" PRId64, name, min, attr->integer);
    return min;
}

uint32_t ox_attr_length(const ox_rule *r, const char *name) {
    const ox_attr *attr = ox_attrs_find(r->attrs, name);
    return attr ? attr->count : 0;
}

bool ox_attr_is(const ox_rule *r, const char *name, const char *value) {
    return strcmp(ox_attrs_string(r->attrs, name, ""), value) == 0;
}

void ox_refuse_axis(ox_rule *r, int64_t axis, int rank) {
    ox_refuse_as(r, OX_E_INDEX, "axis %" PRId64 " is out of range for rank %d", axis, rank);
}

bool ox_axes(ox_rule *r, ox_list list, int rank, int *axes) {
    uint64_t seen = 0;
    for (int64_t i = 0; i < list.count; i++) {
        ox_sym item = ox_list_item(list, i);
        if (!ox_sym_is_const(item))
            return false;
        int axis = ox_axis(r, item, rank);
        if (ox_failed(r))
            return false;
        if (seen >> axis & 1)
            return ox_refuse(r, "axis %d is named twice", axis);
        seen |= (uint64_t)1 << axis;
        axes[i] = axis;
    }
    return list.count >= 0;
}

int ox_chosen_axes(ox_rule *r, ox_list list, int rank, int *axes) {
    for (int i = 0; i < rank; i++)
        axes[i] = i;
    return list.count == OX_LIST_ABSENT ? rank : ox_axes(r, list, rank, axes) ? (int)list.count : -1;
}
