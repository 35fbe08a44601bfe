// The bytes of a model or of a data file, wherever the host keeps them.
#ifndef OX_IO_STORE_H
#define OX_IO_STORE_H

#include "ir/data.h"

typedef struct ox_store {
    const char *memory; // all of it; NULL if it has to be read
    // Writes the bytes that the range had when the store was made, or sets the sink's error.
    bool (*stream)(struct ox_store *store, uint64_t offset, uint64_t size, ox_sink *sink);
    void (*destroy)(struct ox_store *store);
    uint64_t size;
    uint64_t identity; // a hash that stores share only if they hold the same bytes
    size_t references;
} ox_store;

static inline void ox_store_release(ox_store *store) {
    if (store && --store->references == 0)
        store->destroy(store);
}

// For both, the range lies within the store.
bool ox_store_read(ox_store *store, uint64_t offset, size_t size, void *into, ox_error *error);
ox_source *ox_store_source(ox_store *store, uint64_t offset, uint64_t size, ox_error *error);

// Reads a few bytes from inside a source's range. False, with no error, if it is no source of a store.
bool ox_store_sample(ox_source *source, uint64_t offset, void *into, size_t size, ox_error *error);

#endif
