// The scope of a loaded node: its `namespace` metadata, or else its name up to the last slash.
#include "io/reader.h"

enum { LONGEST_READ_SCOPE = 1024 }; // which leaves room for the scopes of whoever calls the model

static bool find_metadata(ox_graph *g, ox_bytes node, const char *key, ox_bytes *value) {
    ox_field entry;
    ox_field field;
    OX_EACH_FIELD(g, node, entry) {
        if (entry.part != OX_NODE_METADATA_PROPS)
            continue;
        ox_bytes parts[OX_ENTRY_VALUE + 1] = {0};
        OX_EACH_FIELD(g, entry.bytes, field) {
            parts[field.part < OX_COUNT(parts) ? field.part : 0] = field.bytes;
        }
        if (ox_bytes_equal(parts[OX_ENTRY_KEY], ox_wire_text(key))) {
            *value = parts[OX_ENTRY_VALUE];
            return true;
        }
    }
    return false;
}

static ox_bytes before_last_slash(ox_bytes text) {
    while (text.size && text.data[text.size - 1] != '/')
        text.size--;
    text.size -= text.size > 0;
    return text;
}

// PyTorch's exporter writes each part as "whole.path: class". This gives what it adds to the one before.
static ox_bytes torch_part(ox_bytes part, ox_bytes *outer) {
    const char *colon = memchr(part.data, ':', part.size);
    ox_bytes path = {part.data, colon ? (size_t)(colon - part.data) : part.size};
    bool extends = path.size > outer->size && path.data[outer->size] == '.' &&
                   ox_bytes_equal(*outer, (ox_bytes){path.data, outer->size});
    size_t known = extends ? outer->size + 1 : 0;
    *outer = path;
    return (ox_bytes){path.data + known, path.size - known};
}

static ox_id intern_path(ox_reader *r, ox_bytes rest, bool is_torch) {
    if (rest.size > LONGEST_READ_SCOPE || memchr(rest.data, '\0', rest.size))
        return 0;
    char path[LONGEST_READ_SCOPE + 1];
    size_t size = 0;
    ox_bytes outer = {0};
    while (rest.size) {
        const char *slash = memchr(rest.data, '/', rest.size);
        ox_bytes part = {rest.data, slash ? (size_t)(slash - rest.data) : rest.size};
        size_t taken = part.size + (slash != NULL);
        rest = (ox_bytes){rest.data + taken, rest.size - taken};
        part = is_torch ? torch_part(part, &outer) : part;
        memcpy(path + size, part.data, part.size);
        path[size + part.size] = '/';
        size += part.size + (part.size > 0);
    }
    return size ? ox_reader_string(r, (ox_bytes){path, size - 1}) : 0;
}

ox_id ox_read_scope(ox_reader *r, ox_bytes node, ox_bytes name, bool has_metadata) {
    ox_bytes text;
    ox_bytes unused;
    bool has_namespace = has_metadata && find_metadata(r->g, node, "namespace", &text);
    bool is_torch = has_namespace && find_metadata(r->g, node, "pkg.torch.onnx.name_scopes", &unused);
    if (!has_namespace || is_torch) // these end with the node itself
        text = before_last_slash(has_namespace ? text : name);
    return text.size ? intern_path(r, text, is_torch) : 0;
}
