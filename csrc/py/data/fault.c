#include "py/data/fault.h"

#include "py/gil.h"

static size_t readers; // the GIL guards it

// The process is watched only while some thread reads.
bool oxpy_try_reading(void (*read)(void *), void *context, size_t size) {
    if (readers++ == 0)
        ox_watch_for_faults(true);
    PyThreadState *thread = oxpy_release_gil_for(size);
    bool ok = ox_survives_faults(read, context);
    oxpy_take_gil_back(thread);
    if (--readers == 0)
        ox_watch_for_faults(false);
    return ok;
}
