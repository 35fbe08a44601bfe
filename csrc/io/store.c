#include "io/store.h"

typedef struct {
    ox_source source;
    ox_store *store;
    uint64_t offset, size;
} range_source;

bool ox_store_read(ox_store *store, uint64_t offset, size_t size, void *into, ox_error *error) {
    ox_memory_sink copy = ox_memory_sink_at(into, error);
    return store->memory ? copy.sink.write(&copy.sink, store->memory + offset, size)
                         : store->stream(store, offset, size, &copy.sink);
}

static bool stream(ox_source *source, ox_sink *sink) {
    const range_source *self = (range_source *)source;
    return self->store->stream(self->store, self->offset, self->size, sink);
}

static void destroy(ox_source *source) {
    ox_store_release(((range_source *)source)->store);
    ox_free(source);
}

ox_source *ox_store_source(ox_store *store, uint64_t offset, uint64_t size, ox_error *error) {
    range_source *self = ox_resize(error, NULL, sizeof *self);
    if (!self)
        return NULL;
    store->references++;
    *self = (range_source){{.stream = stream, .destroy = destroy, .references = 1}, store, offset, size};
    return &self->source;
}

bool ox_store_sample(ox_source *source, uint64_t offset, void *into, size_t size, ox_error *error) {
    const range_source *self = (range_source *)source;
    return source->stream == stream && ox_store_read(self->store, self->offset + offset, size, into, error);
}
