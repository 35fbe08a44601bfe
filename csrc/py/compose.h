// Loading a model, calling a graph, and editing its names and weights.
#ifndef OX_PY_COMPOSE_H
#define OX_PY_COMPOSE_H

#include "py/module.h"

extern PyMethodDef oxpy_load_functions[], oxpy_compose_functions[];

#endif
