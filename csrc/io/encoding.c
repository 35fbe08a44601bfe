#include "io/wire.h"

static void free_splices(ox_splices *splices) {
    for (uint32_t i = 0; i < splices->count; i++)
        ox_source_release(splices->items[i].data.source);
    ox_free(splices->items);
}

void ox_encoding_free(ox_encoding *encoding) {
    ox_free(encoding->bytes.data);
    ox_arena_free(&encoding->copies);
    free_splices(&encoding->spliced);
    free_splices(&encoding->external);
}

bool ox_encoding_stream_model(const ox_encoding *encoding, ox_sink *sink) {
    size_t written = 0;
    for (uint32_t i = 0; i < encoding->spliced.count; i++) {
        const ox_splice *splice = &encoding->spliced.items[i];
        if (!sink->write(sink, encoding->bytes.data + written, splice->offset - written) ||
            !ox_data_stream(&splice->data, sink))
            return false;
        written = splice->offset;
    }
    size_t rest = encoding->bytes.size - written;
    return !rest || sink->write(sink, encoding->bytes.data + written, rest);
}

bool ox_encoding_stream_external(const ox_encoding *encoding, ox_sink *sink) {
    static const char zeros[4096];
    uint64_t written = 0;
    for (uint32_t i = 0; i < encoding->external.count; i++) {
        const ox_splice *splice = &encoding->external.items[i];
        while (written < splice->offset) {
            size_t gap = splice->offset - written < sizeof zeros ? splice->offset - written : sizeof zeros;
            if (!sink->write(sink, zeros, gap))
                return false;
            written += gap;
        }
        if (!ox_data_stream(&splice->data, sink))
            return false;
        written += splice->data.size;
    }
    return true;
}
