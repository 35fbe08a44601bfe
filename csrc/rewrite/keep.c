#include "rewrite/keep.h"

static bool has_parts(const char *path, const char *parts) {
    size_t size = strlen(parts);
    for (const char *found = size ? strstr(path, parts) : NULL; found; found = strstr(found + 1, parts))
        if ((found == path || found[-1] == '/') && (!found[size] || found[size] == '/'))
            return true;
    return false;
}

bool ox_keeps(ox_keep keep, const ox_graph *g, const ox_node *node) {
    for (uint32_t i = 0; i < keep.count; i++)
        if (strcmp(node->schema->name, keep.names[i]) == 0 ||
            has_parts(ox_graph_string(g, node->scope).data, keep.names[i]))
            return true;
    return false;
}

uint32_t ox_keep_first_unknown(ox_keep keep, const ox_graph *g) {
    for (uint32_t i = 0; i < keep.count; i++) {
        bool is_known = ox_op_find("", keep.names[i]) != OX_OP_COUNT;
        for (ox_id id = 1; !is_known && id < g->nodes.count; id++)
            is_known = ox_keeps((ox_keep){keep.names + i, 1}, g, ox_node_at(g, id));
        if (!is_known)
            return i;
    }
    return keep.count;
}
