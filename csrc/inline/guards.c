// The guards of a callee become guards of the trace, whichever of its outputs are used.
#include "inline/inliner.h"
#include "trace/guard.h"

ox_id ox_inline_guard(ox_inliner *in, const ox_node *node, ox_id violations) {
    ox_graph *g = in->g;
    const char *need = ox_guard_need(in->callee, node);
    ox_value *count = ox_value_at(g, violations);
    if (!ox_dtype_is_integer(count->type->dtype) || count->type->rank > 0)
        return ox_fail(&g->error, OX_E_MODEL, "it is named like a guard, but its index is no integer scalar");
    ox_proof holds = count->content ? ox_sym_equal(&g->syms, count->content->items[0].sym, 0) : OX_MAYBE;
    if (holds == OX_YES)
        count->is_pinned = true;
    else if (holds == OX_NO && g->body == in->body) // a body of the callee need not run
        ox_fail(&g->error, OX_E_SHAPE, "it needs that %s, which is false", need);
    else
        ox_guard_zero(g, violations, need);
    ox_operand one = ox_arg_int(1);
    return ox_operand_value(g, &one, OX_INT32);
}
