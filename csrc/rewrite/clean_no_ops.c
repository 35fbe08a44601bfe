// Nodes that hand on an input as it is.
#include <math.h>

#include "rewrite/rule.h"

// A copy may bear a declared type, which a guard compares with the original's shape.
OX_REWRITE(identity, "Identity(x)") {
    return ox_type_of(g, OX_GOT(x)) == ox_type_of(g, m->root) ? OX_GOT(x) : 0;
}

// Not Sum, which the recorder puts where a runtime must not fuse.
OX_REWRITE(one_operand, "Concat|Max|Min|Mean(x)") {
    return OX_GOT(x);
}

OX_REWRITE(one_part, "Split(x, _)") {
    return ox_maker(g, m->root).output_count == 1 ? OX_GOT(x) : 0;
}

OX_REWRITE(idle_dropout, "Dropout(x, _, training?)") {
    return !OX_GOT(training) || ox_number(g, OX_GOT(training)) == 0 ? OX_GOT(x) : 0;
}

// x + 0.0 stays, since it turns -0.0 into 0.0.
OX_REWRITE(neutral_operand, "Add|Sub|Mul|Div|Pow|And|Or|Xor(x, #c)") {
    ox_id x = OX_GOT(x);
    ox_op op = ox_maker(g, m->root).schema->op;
    if (ox_rank(g, OX_GOT(c)) && !ox_have_one_type(g, x, m->root))
        return 0;
    bool was_pinned = ox_value_at(g, OX_GOT(c))->is_pinned;
    double c = ox_number(g, OX_GOT(c));
    bool needs_one = op == OX_OP_Mul || op == OX_OP_Div || op == OX_OP_Pow || op == OX_OP_And;
    bool needs_sign = op == OX_OP_Add && ox_dtype_is_float(ox_dtype_of(g, OX_GOT(c)));
    bool is_neutral = c == needs_one && !signbit(c) == !needs_sign;
    ox_value_at(g, OX_GOT(c))->is_pinned = was_pinned || is_neutral;
    return is_neutral ? x : 0;
}

static bool are_all(ox_integers list, ox_sym number) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i] != number)
            return false;
    return list.count > 0;
}

OX_REWRITE(no_padding_or_repeat, "Pad|Tile(x, ...)") {
    ox_node node = ox_maker(g, m->root);
    return are_all(ox_integers_at(g, &node, 1), node.schema->op == OX_OP_Tile) ? OX_GOT(x) : 0;
}

OX_REWRITE(undone, "(Neg(Neg(x)) | Not(Not(x)))") {
    return OX_GOT(x);
}

OX_REWRITE(done_twice, "(Relu(x: Relu(_)) | Abs(x: Abs(_)) | Floor|Ceil|Round(x: Floor|Ceil|Round(_)))") {
    return OX_GOT(x);
}

OX_REWRITE(item_of_sequence, "SequenceAt(sequence: SequenceConstruct(...), #position)") {
    ox_node sequence = ox_maker(g, OX_GOT(sequence));
    double position = ox_number(g, OX_GOT(position));
    position += position < 0 ? sequence.input_count : 0;
    return position >= 0 && position < sequence.input_count ? ox_input(g, &sequence, (uint32_t)position) : 0;
}

static bool is_all_zero(ox_graph *g, ox_id value) {
    const ox_node *part = ox_producer(g, value, OX_OP_Slice);
    value = part ? ox_input(g, part, 0) : value;
    const ox_node *expanded = ox_producer(g, value, OX_OP_Expand);
    const ox_node *filled = ox_producer(g, value, OX_OP_ConstantOfShape);
    const ox_attr *fill = filled ? ox_attrs_find(filled->attrs, "value") : NULL;
    double number = filled && !fill ? 0
                                    : ox_number(g, fill       ? fill->id
                                                   : expanded ? ox_input(g, expanded, 0)
                                                              : value);
    return number == 0 && !signbit(number);
}

// An absent state is zero. All outputs come to one new node, since equal ones are shared.
OX_REWRITE(zero_state, "RNN|GRU|LSTM.*(...)") {
    enum { HIDDEN = 5, CELL = 6 };
    ox_node node = ox_maker(g, m->root);
    ox_id inputs[CELL + 2] = {0};
    uint32_t count = 0;
    bool has_changed = false;
    for (uint32_t i = 0; i < node.input_count; i++) {
        inputs[i] = ox_input(g, &node, i);
        bool is_zero = (i == HIDDEN || i == CELL) && inputs[i] && is_all_zero(g, inputs[i]);
        has_changed |= is_zero;
        inputs[i] = is_zero ? 0 : inputs[i];
        count = inputs[i] ? i + 1 : count;
    }
    ox_node_spec spec = {node.schema, node.attrs, inputs, count, node.output_count, true};
    return has_changed ? ox_result(ox_append(g, &spec), m->root - node.first_output) : 0;
}

OX_FAMILY(ox_clean_no_ops, .stages = OX_EVERY_STAGE,
          OX_RULES(&identity, &one_operand, &one_part, &idle_dropout, &neutral_operand, &no_padding_or_repeat,
                   &undone, &done_twice, &item_of_sequence, &zero_state));
