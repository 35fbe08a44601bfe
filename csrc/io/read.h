// Reads a model. It is checked for what makes a graph a graph, and no further: see ir/loaded.h.
#ifndef OX_IO_READ_H
#define OX_IO_READ_H

#include "io/encoding.h"
#include "io/store.h"

typedef struct ox_model_files {
    ox_store *model;
    // A new reference to the external data file at a location, or NULL with an error.
    ox_store *(*open)(struct ox_model_files *files, ox_bytes location, ox_error *error);
} ox_model_files;

typedef OX_VEC(ox_metadata_entry) ox_metadata;

// `g` is new. The caller frees the metadata's items, whose strings are the graph's.
bool ox_read_model(ox_graph *g, ox_model_files *files, ox_metadata *metadata);

#endif
