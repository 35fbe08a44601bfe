// Finds the rule of a step among those of rules.def.
#include "convert/rules.h"

// Steps into later versions have not been compared with their predecessors, and are refused.
enum { REVIEWED_OPSET = 29, REVIEWED_ML_OPSET = 5 };

static void refuse_unreviewed(ox_draft *d) {
    OX_REFUSE(d, "the op changed in a way that this version of oxtrace does not know");
}

ox_convert_rule *ox_convert_rule_for(const ox_schema *schema, int target) {
    bool is_up = target > schema->until;
    int version = is_up ? schema->until + 1 : schema->since;
    if (version > (schema->domain[0] ? REVIEWED_ML_OPSET : REVIEWED_OPSET))
        return refuse_unreviewed;
#define STEP(op, version, is_up) (((op) * (REVIEWED_OPSET + 1) + (version)) * 2 + (is_up))
#define RULE(op, version, is_up, rule) \
    case STEP(OX_OP_##op, version, is_up): return rule;
    switch (STEP((int)schema->op, version, is_up)) {
#include "convert/rules.def"
    default: return NULL;
    }
}
