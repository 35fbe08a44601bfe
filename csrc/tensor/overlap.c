// Whether two views of one base can share elements. They cannot if their chains are alike up to a node that
// takes separate parts, as those of a query and a key that were cut from one projection are.
#include "tensor/tensor.h"

enum { LONGEST_CHAIN = 16 };

// From the view back to the link that follows the base. Empty if the chain cannot be followed.
static int read_chain(const ox_graph *g, ox_part_of_base part, ox_id *links) {
    int length = 0;
    for (ox_id link = part.view; link && !ox_tensor_is_base(g, link, part.base);) {
        if (length == LONGEST_CHAIN || !ox_value_is_visible(g, link))
            return 0;
        links[length++] = link;
        link = ox_node_inputs(g, ox_tensor_node_of(g, link))[0];
    }
    return length;
}

static bool has_same_inputs_from(const ox_graph *g, const ox_node *a, const ox_node *b, uint32_t first) {
    return first >= a->input_count || memcmp(ox_node_inputs(g, a) + first, ox_node_inputs(g, b) + first,
                                             (a->input_count - first) * sizeof(ox_id)) == 0;
}

// An element of one of the node's inputs, if it is a position that counts from the front.
static ox_sym position(ox_graph *g, const ox_node *node, uint32_t input, uint32_t index) {
    const ox_content *content = ox_value_at(g, ox_node_inputs(g, node)[input])->content;
    ox_sym item = content && index < content->count ? content->items[index].sym : OX_UNKNOWN;
    return item != OX_UNKNOWN && ox_sym_lower(&g->syms, item) >= 0 ? item : OX_UNKNOWN;
}

static bool is_at_most(ox_graph *g, ox_sym a, ox_sym b) {
    return a != OX_UNKNOWN && b != OX_UNKNOWN && ox_sym_at_most(&g->syms, a, b) == OX_YES;
}

static bool are_slices_apart(ox_graph *g, const ox_node *a, const ox_node *b) {
    enum { STARTS = 1, ENDS, AXES, STEPS };
    if (a->input_count <= AXES || !has_same_inputs_from(g, a, b, AXES))
        return false;
    for (uint32_t i = 0; position(g, a, AXES, i) != OX_UNKNOWN; i++)
        if ((a->input_count == STEPS || position(g, a, STEPS, i) != OX_UNKNOWN) &&
            (is_at_most(g, position(g, a, ENDS, i), position(g, b, STARTS, i)) ||
             is_at_most(g, position(g, b, ENDS, i), position(g, a, STARTS, i))))
            return true;
    return false;
}

static bool are_rows_apart(ox_graph *g, const ox_node *a, const ox_node *b) {
    if (ox_type_of(g, ox_node_inputs(g, a)[1])->rank || ox_type_of(g, ox_node_inputs(g, b)[1])->rank)
        return false;
    ox_sym first = position(g, a, 1, 0);
    ox_sym second = position(g, b, 1, 0);
    return first != OX_UNKNOWN && second != OX_UNKNOWN && ox_sym_equal(&g->syms, first, second) == OX_NO;
}

bool ox_tensor_may_overlap(ox_graph *g, ox_part_of_base first, ox_part_of_base second) {
    ox_id chains[2][LONGEST_CHAIN];
    int i = read_chain(g, first, chains[0]);
    int j = read_chain(g, second, chains[1]);
    while (i-- && j--) {
        const ox_node *a = ox_tensor_node_of(g, chains[0][i]);
        const ox_node *b = ox_tensor_node_of(g, chains[1][j]);
        ox_op op = a->schema->op;
        if (op == OX_OP_Expand || a->schema != b->schema || a->attrs != b->attrs ||
            a->input_count != b->input_count || a->output_count != b->output_count)
            return true;
        if (!has_same_inputs_from(g, a, b, 1))
            return !(op == OX_OP_Slice ? are_slices_apart(g, a, b)
                                       : op == OX_OP_Gather && are_rows_apart(g, a, b));
        if (chains[0][i] - a->first_output != chains[1][j] - b->first_output)
            return false;
    }
    return true;
}
