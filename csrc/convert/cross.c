// The part of a step that needs no rule: attributes that move to inputs or back, and those that fall away.
#include <math.h>

#include "convert/draft.h"

#define ANY NAN

// Values at which an attribute means what the versions without it do. A list must hold nothing else.
static const struct {
    const char *name;
    double number;
    const char *string;
} neutral[] = {
    {"allowzero", 0, NULL},
    {"antialias", 0, NULL},
    {"batch_dims", 0, NULL},
    {"block_size", 0, NULL},
    {"ceil_mode", 0, NULL},
    {"coordinate_transformation_mode", 0, "output_half_pixel"},
    {"dilation", 1, NULL},
    {"dilations", 1, NULL},
    {"epsilon", 1e-9F, NULL},
    {"keep_aspect_ratio_policy", 0, "stretch"},
    {"largest", 1, NULL},
    {"layout", 0, NULL},
    {"left_window_size", -1, NULL},
    {"mode", 0, "DCR"},
    {"noop_with_empty_axes", 0, NULL},
    {"output_dtype", 0, NULL},
    {"precision", 0, NULL},
    {"reduction", 0, "none"},
    {"right_window_size", -1, NULL},
    {"select_last_index", 0, NULL},
    {"spatial", 1, NULL},
    {"training_mode", 0, NULL},
    {"v_num_heads", 0, NULL},
    // These only bear on types, inputs or outputs that came with them, and which are refused on their own.
    {"round_mode", ANY, NULL},
    {"saturate", ANY, NULL},
    {"seed", ANY, NULL},
    {"stash_type", ANY, NULL},
    {"storage_order", ANY, NULL},
    // Sorted is one of the orders that an unsorted result may have.
    {"sorted", ANY, NULL},
};

static bool is_neutral(const ox_attr *attr) {
    for (uint32_t row = 0; row < OX_COUNT(neutral); row++) {
        if (strcmp(neutral[row].name, attr->name) != 0)
            continue;
        double number = neutral[row].number;
        if (isnan(number))
            return true;
        if (attr->kind == OX_ATTR_STRING)
            return neutral[row].string && strcmp(neutral[row].string, attr->string) == 0;
        if (attr->kind != OX_ATTR_INTS)
            return number == (attr->kind == OX_ATTR_FLOAT ? attr->real : (double)attr->integer);
        uint32_t same = 0;
        while (same < attr->count && (double)attr->integers[same] == number)
            same++;
        return same == attr->count;
    }
    return false;
}

static void move_to_input(ox_draft *d, const ox_schema *next, const ox_attr *attr, uint32_t position) {
    const ox_formal *formal = &next->inputs[position];
    ox_operand item = ox_draft_operand(d, attr);
    ox_operand operand = item;
    if (attr->kind == OX_ATTR_FLOAT && formal->variable == next->inputs[0].variable)
        operand = ox_arg(ox_draft_number(d, attr->real, d->inputs[0]));
    else if (attr->kind == OX_ATTR_INT && formal->flags & OX_VECTOR)
        operand = ox_arg_list(&item, 1);
    ox_draft_set_input(d, position, operand);
}

static void move_to_attr(ox_draft *d, const ox_attr_formal *formal) {
    bool is_list = formal->kind == OX_ATTR_INTS || formal->kind == OX_ATTR_FLOATS;
    if (ox_draft_is_empty(d, formal->position) && !formal->is_required) {
        d->inputs[formal->position] = 0;
        return;
    }
    const ox_content *content = ox_draft_require(d, formal->position);
    ox_operand *items = content ? ox_arena_array(&d->g->scratch, ox_operand, content->count) : NULL;
    if (!items)
        return;
    for (uint32_t i = 0; i < content->count; i++) {
        double real = content->items[i].real;
        items[i] = content->is_real ? ox_arg_real(real) : ox_arg_int(content->items[i].sym);
        if (content->is_real && (float)real != real && !isnan(real))
            OX_REFUSE(d, "'%s' would be rounded to float32", formal->name);
    }
    if (!is_list && content->count != 1)
        OX_REFUSE(d, "'%s' is not a single number", formal->name);
    else
        ox_draft_set(d, formal->name, is_list ? ox_arg_list(items, content->count) : items[0]);
    d->inputs[formal->position] = 0;
}

void ox_draft_cross(ox_draft *d) {
    const ox_schema *next = d->schema + (d->target > d->schema->until ? 1 : -1);
    const ox_attr *attrs = d->attrs;
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++) {
        if (ox_schema_attr(next, attrs[i].name))
            continue;
        const ox_attr_formal *formal = ox_schema_attr(d->schema, attrs[i].name);
        if (formal && formal->position && formal->position < next->input_count) {
            move_to_input(d, next, &attrs[i], formal->position);
        } else if (!is_neutral(&attrs[i])) {
            ox_operand value = ox_draft_operand(d, &attrs[i]);
            OX_REFUSE(d, "'%s' cannot be %s", attrs[i].name,
                      value.kind == OX_ARG_ABSENT ? "given" : ox_operand_text(d->g, &value));
        }
        ox_draft_drop(d, attrs[i].name);
    }
    for (uint32_t i = 0; i < next->attr_count; i++)
        if (next->attrs[i].position >= next->input_count && d->inputs[next->attrs[i].position])
            move_to_attr(d, &next->attrs[i]);
    while (d->input_count > next->min_inputs && !d->inputs[d->input_count - 1])
        d->input_count--;
    if (d->input_count && !ox_formal_at(next->inputs, next->input_count, d->input_count - 1))
        OX_REFUSE(d, "'%s' cannot be given", d->schema->inputs[d->input_count - 1].name);
    d->schema = next;
}
