#ifndef OX_PY_REWRITE_H
#define OX_PY_REWRITE_H

#include "py/module.h"

extern PyMethodDef oxpy_rewrite_functions[];

#endif
