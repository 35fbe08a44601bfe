#include "io/writer.h"

#include "ir/notes.h"
#include "trace/record.h"
#include "trace/verify.h"

static void write_opset(ox_writer *w, uint32_t field, const char *domain, int version) {
    Pb__OperatorSetIdProto opset = PB__OPERATOR_SET_ID_PROTO__INIT;
    OX_WIRE_SET(opset, domain, ox_wire_binary(ox_wire_text(domain)));
    OX_WIRE_SET(opset, version, version);
    ox_wire_pack(&w->out->bytes, field, &opset.base);
}

static void mark_used_domains(ox_writer *w) {
    ox_graph *g = w->g;
    for (uint32_t i = 0; i < g->domains.count; i++)
        g->domains.items[i].is_used = false;
    for (ox_id node = 1; g->domains.count && node < g->nodes.count; node++) {
        const char *name = ox_node_at(g, node)->schema->domain;
        ox_domain *domain = name[0] && w->node_marks[node] & OX_LIVE ? ox_find_domain(g, name) : NULL;
        if (domain)
            domain->is_used = true;
    }
}

void ox_write_opsets(ox_writer *w, uint32_t field) {
    const ox_graph *g = w->g;
    write_opset(w, field, "", g->opset);
    ox_writer_needs_ir(w, ox_releases[g->opset].ir_version);
    for (uint32_t i = 0; i < g->domains.count; i++) {
        const ox_domain *domain = &g->domains.items[i];
        if (!domain->is_used)
            continue;
        write_opset(w, field, domain->name, domain->min_version);
        int opset = 0;
        while (opset < OX_NEWEST_OPSET && ox_releases[opset].ml_opset < domain->min_version)
            opset++;
        if (strcmp(domain->name, OX_ML_DOMAIN) == 0)
            ox_writer_needs_ir(w, ox_releases[opset].ir_version);
    }
}

static void write_model(ox_writer *w) {
    ox_text *bytes = &w->out->bytes;
    // The IR version comes first, where tools that sniff a file look for it, but is known only at the end.
    Pb__ModelProto header = PB__MODEL_PROTO__INIT;
    OX_WIRE_SET(header, ir_version, 0);
    OX_WIRE_SET(header, producer_name, ox_wire_binary(ox_wire_text(OX_PRODUCER)));
    ox_wire_pack(bytes, 0, &header.base);
    if (w->g->notes) {
        ox_text_append(bytes, w->g->notes->model.data, w->g->notes->model.size);
        ox_writer_needs_ir(w, w->g->notes->ir_version);
    }
    ox_write_graph(w, OX_MODEL_GRAPH, OX_ROOT, ox_graph_string(w->g, w->g->name));
    mark_used_domains(w);
    ox_write_opsets(w, OX_MODEL_OPSET_IMPORT);
    ox_write_functions(w);
    for (size_t i = 0; i < w->options->metadata_count; i++)
        ox_wire_entry(bytes, OX_MODEL_METADATA_PROPS, w->options->metadata[i]);
    header.ir_version = w->ir_version;
    if (!w->g->error.status)
        protobuf_c_message_pack(&header.base, (uint8_t *)bytes->data);
}

bool ox_encode_model(ox_graph *g, const ox_encode_options *options, ox_encoding *encoding) {
    ox_verify(g);
    if (options->location.data)
        ox_mark_inside(g);
    if (g->loaded)
        return ox_encode_loaded(g, options, encoding);
    ox_ties ties = {.first_node = g->nodes.count};
    if (!options->keeps_unused)
        ox_tie_root(g, &ties);
    size_t values = g->values.count;
    size_t nodes = g->nodes.count;
    size_t types = 2 * ((size_t)g->types.keys.count + 1);
    size_t spans = values + nodes + types + g->attr_sets.keys.count + 1;
    ox_span *tables = ox_zeroed(&g->error, 1, spans * sizeof(ox_span) + values + nodes);
    ox_writer w = {.g = g, .options = options, .out = encoding, .ties = &ties, .pieces.error = &g->error};
    // Growing would touch the memory twice, and room that stays unused costs nothing.
    size_t usual_size = (nodes + g->data.count / 2) * OX_USUAL_NODE_SIZE;
    if (tables && ox_text_reserve(&w.pieces, spans * 16 + OX_WIRE_SLACK) &&
        ox_text_reserve(&encoding->bytes, usual_size + usual_size / 2)) {
        ox_will_fill(encoding->bytes.data, usual_size / 2);
        w.value_names = tables;
        w.node_names = w.value_names + values;
        w.types = w.node_names + nodes;
        w.attrs = w.types + types;
        w.value_marks = (uint8_t *)(tables + spans);
        w.node_marks = w.value_marks + values;
        ox_writer_mark(&w);
        ox_writer_name(&w);
        if (!g->error.status)
            write_model(&w);
    }
    ox_untie_root(g, &ties);
    ox_free(tables);
    ox_free(w.pieces.data);
    return !g->error.status;
}
