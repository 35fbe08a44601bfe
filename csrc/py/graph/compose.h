// Loading a model, calling a graph, and editing its names and weights.
#ifndef OX_PY_COMPOSE_H
#define OX_PY_COMPOSE_H

#include "py/module.h"

extern PyMethodDef oxpy_load_functions[], oxpy_compose_functions[];

// An ox_inline_options.type_custom_op, whose context is the trace's oxpy_graph.
void oxpy_apply_custom_rule(void *trace, const ox_node_spec *spec, ox_results results);

#endif
