// What a graph that was read from a model has besides. Its nodes are as the file has them: unchecked, of any
// opset, and with the declared types, in which an unnamed dim is OX_UNKNOWN. Local functions are bodies
// without a parent, from OX_ROOT + 1 on. Nothing is ever recorded into such a graph.
#ifndef OX_IR_LOADED_H
#define OX_IR_LOADED_H

#include "ir/graph.h"

// In a function: `string` names the caller's attribute that it stands for.
enum { OX_ATTR_REFERENCE = OX_ATTR_TYPES + 1 };

typedef struct {
    uint32_t offset, size; // in `encoded`; size 0 for a node that the reader added
    int version;           // of its op's domain
} ox_loaded_node;

// What the reader made of a message.
typedef struct {
    ox_id value;        // of a tensor
    uint8_t left_field; // the field of a tensor whose contents were left in the file, or 0
    bool is_external;
    ox_id sorted_body; // of a graph or function whose nodes were out of order
} ox_message_place;

struct ox_loaded {
    ox_text encoded;              // the model's own bytes, less the large data
    ox_table places;              // by the uint32 offset of a message's contents; payload: ox_message_place
    OX_VEC(ox_loaded_node) nodes; // by id
    OX_VEC(const ox_attr *) default_attrs; // of each function
    ox_id_vec renamed;                     // by a name in `encoded`: its present name; empty until a rename
    int64_t ir_version;
};

#endif
