// The state of one reading, shared by the files that read. While it lasts, the holder of each of the graph's
// strings is the value that the name stands for in the body being read.
#ifndef OX_IO_READER_H
#define OX_IO_READER_H

#include "io/read.h"
#include "io/scan.h"
#include "ir/loaded.h"
#include "schema/schema.h"
#include "target/facts.h"

// Data that was left in the model's file.
typedef struct {
    uint64_t offset, size;
} ox_extent;

// An operator in one function or in the main graph.
typedef struct {
    const ox_schema *schema;
    int version;
} ox_known_op;

typedef struct {
    ox_id name;
    ox_id id; // the value that it hides; or the operand that waits for it
} ox_name_use;

typedef struct {
    ox_graph *g;
    struct ox_loaded *loaded;
    ox_model_files *files;
    ox_arena arena;     // holds the tables
    ox_table extents;   // by the uint32 offset of an emptied field's contents; payload: ox_extent
    ox_table stores;    // by location; payload: a pointer that holds a reference
    ox_table types;     // by their encoding; payload: a pointer
    ox_table attrs;     // by their encoding; payload: ox_attr
    ox_table versions;  // by {function, domain}; payload: int
    ox_table functions; // by {domain, name, overload}; payload: a pointer to the schema
    ox_table ops;       // by {function, domain, name, overload}; payload: ox_known_op
    OX_VEC(ox_name_use) hidden, waiting;
    ox_id function;         // the body of the one being read, or OX_ROOT
    uint32_t extents_taken; // by tensors
    uint64_t sparse_room;   // sparse tensors are held in memory, so they may take no more than the files do
    bool implies_opset;     // it uses the default domain without importing it
    bool is_ours;           // oxtrace traced it
} ox_reader;

static inline uint32_t ox_reader_offset(const ox_reader *r, ox_bytes contents) {
    return (uint32_t)(contents.data - r->loaded->encoded.data);
}

static inline ox_id ox_reader_string(ox_reader *r, ox_bytes text) {
    return ox_graph_intern(r->g, text.data, text.size);
}

static inline const char *ox_reader_text(const ox_reader *r, ox_id string) {
    return ox_graph_string(r->g, string).data;
}

// Adds an entry that remembers where a message lies in the model's bytes. NULL if memory runs out.
static inline ox_message_place *ox_reader_place(ox_reader *r, ox_bytes message) {
    uint32_t offset = ox_reader_offset(r, message);
    const void *key = ox_table_intern(&r->loaded->places, &offset, sizeof offset);
    return key ? ox_key_payload(key, ox_message_place) : NULL;
}

#define ox_refuse_model(r, ...) ox_fail(&(r)->g->error, OX_E_MODEL, __VA_ARGS__)

// read_skim.c: fills `encoded` and `extents`.
bool ox_read_skim(ox_reader *r);

// read_model.c
ox_known_op ox_read_op(ox_reader *r, ox_bytes domain, ox_bytes name, ox_bytes overload);

// read_graph.c
ox_id ox_read_subgraph(ox_reader *r, ox_bytes message);
// Reads a GraphProto or a FunctionProto into a body that has been added.
void ox_read_body(ox_reader *r, ox_id body, ox_part part, ox_bytes message);
// Gives a value of the present body its name, if it has one.
void ox_read_define(ox_reader *r, ox_id name, ox_id value);

// read_node.c
void ox_read_node(ox_reader *r, ox_bytes message);
// Adds a node that the file lacks, with one output and at most one input. Returns the output.
ox_id ox_read_implied_node(ox_reader *r, ox_op op, const ox_attr *attrs, ox_id input_name);

// read_scope.c
ox_id ox_read_scope(ox_reader *r, ox_bytes node, ox_bytes name, bool has_metadata);

// read_order.c: puts the nodes of a body that has just ended in execution order. The bodies inside it are
// those from `first_inner` on.
void ox_read_sort(ox_reader *r, ox_id body, ox_id first_inner);

// read_attr.c
bool ox_read_attr(ox_reader *r, ox_bytes message, ox_attr *attr);
// The attribute `sparse_value`, and the name of the tensor.
ox_attr ox_read_sparse(ox_reader *r, ox_bytes message, ox_id *name);

// read_type.c
const ox_type *ox_read_type(ox_reader *r, ox_bytes message);

// read_tensor.c: a new value without a name; the tensor's own goes to `name`.
ox_id ox_read_tensor(ox_reader *r, ox_bytes message, ox_id *name);
// Reads the tensors of a part that is otherwise only kept.
void ox_read_tensors_in(ox_reader *r, ox_part part, ox_bytes message, int depth);

// read_external.c: where the data of an external tensor is. `extent->size` comes in as what its type needs.
ox_store *ox_read_external(ox_reader *r, ox_bytes tensor, bool knows_size, ox_extent *extent);

#endif
