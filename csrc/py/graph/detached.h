#ifndef OX_PY_GRAPH_DETACHED_H
#define OX_PY_GRAPH_DETACHED_H

#include "py/module.h"

extern PyMethodDef oxpy_detached_functions[];

#endif
