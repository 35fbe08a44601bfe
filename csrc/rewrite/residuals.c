// Keeps the runtime from a fusion of its own that is slower than the nodes that it replaces.
#include "rewrite/rule.h"

OX_REWRITE(residual_as_sum, "Add(a, b)") {
    OX_BECAUSE(skip_norm_is_slow);
    bool is_residual = ox_dtype_of(g, m->root) == OX_FLOAT32 && ox_rank(g, m->root) == 3 &&
                       ox_rank(g, OX_GOT(a)) == 3 && ox_rank(g, OX_GOT(b)) == 3 &&
                       !ox_is_constant(g, OX_GOT(a)) && !ox_is_constant(g, OX_GOT(b));
    return is_residual ? OX_EMIT(g, Sum, ox_arg(OX_GOT(a)), ox_arg(OX_GOT(b))) : 0;
}

OX_FAMILY(ox_runtime_residuals, .stages = OX_FINISHING, .is_for_runtime = true, OX_RULES(&residual_as_sum));
