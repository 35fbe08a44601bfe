// Keeps the runtime from fusions of its own that are slower than the nodes that they replace.
#include "rewrite/rule.h"

enum { FARTHEST_NORM = 64 }; // nodes

// Of the source's node that is being derived. Elsewhere an Add is better: it takes less time to start.
static bool feeds_layer_norm(const ox_derivation *d) {
    ox_id sum = ox_node_at(d->source, d->node)->first_output;
    for (ox_id id = d->node + 1; id < d->source->nodes.count && id <= d->node + FARTHEST_NORM; id++) {
        const ox_node *node = ox_node_at(d->source, id);
        ox_op op = node->schema->op;
        if ((op == OX_OP_LayerNormalization || op == OX_OP_SimplifiedLayerNormalization) &&
            ox_input(d->source, node, 0) == sum)
            return true;
    }
    return false;
}

OX_REWRITE(residual_as_sum, "Add(a, b)") {
    OX_BECAUSE(skip_norm_is_slow);
    bool is_residual = ox_dtype_of(g, m->root) == OX_FLOAT32 && ox_rank(g, m->root) == 3 &&
                       ox_rank(g, OX_GOT(a)) == 3 && ox_rank(g, OX_GOT(b)) == 3 &&
                       !ox_is_constant(g, OX_GOT(a)) && !ox_is_constant(g, OX_GOT(b)) &&
                       feeds_layer_norm(ox_derivation_of(m));
    return is_residual ? OX_EMIT(g, Sum, ox_arg(OX_GOT(a)), ox_arg(OX_GOT(b))) : 0;
}

// After a float product, the fusion costs no time that can be measured.
OX_REWRITE(bias_as_row, "Gelu(sum: Add(product: MsMatMulIntegerToFloat(...), #bias))") {
    OX_BECAUSE(bias_gelu_is_slow);
    if (ox_rank(g, OX_GOT(bias)) != 1 || ox_rank(g, OX_GOT(product)) < 2 || !ox_is_read_once(m, OX_GOT(sum)))
        return 0;
    ox_id row = OX_MAKE(Unsqueeze, ox_arg(OX_GOT(bias)), ox_named("axes", ox_arg_syms(&(ox_sym){0}, 1)));
    return ox_remake(m, m->root, 0, OX_MAKE(Add, ox_arg(OX_GOT(product)), ox_arg(row)),
                     ox_maker(g, m->root).attrs);
}

OX_FAMILY(ox_runtime_residuals, .stages = OX_FINISHING, .is_for_runtime = true,
          OX_RULES(&residual_as_sum, &bias_as_row));
