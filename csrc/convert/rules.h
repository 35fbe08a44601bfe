// The rules of conversion, which rules.def lists.
#ifndef OX_CONVERT_RULES_H
#define OX_CONVERT_RULES_H

#include "convert/draft.h"

typedef void ox_convert_rule(ox_draft *d);

// The rule for the step from this version toward the target, or NULL.
ox_convert_rule *ox_convert_rule_for(const ox_schema *schema, int target);

// The version of ai.onnx.ml at which the node fits in. It may move earlier nodes to a newer one.
int ox_convert_ml_target(ox_graph *g, const ox_node_spec *spec);

#define RULE(op, version, is_up, rule) ox_convert_rule rule;
#include "convert/rules.def"

// The part of Resize's step to 13 that is for `tf_half_pixel_for_nn`.
ox_convert_rule ox_up_tf_half_pixel;

// Follows the rule of any step down: 16-bit floats that the older version lacks are computed in float32.
ox_convert_rule ox_down_short_floats;

// These ops, or for float64 their formulas.
ox_id ox_draft_erf(const ox_draft *d, ox_id x);
ox_id ox_draft_sigmoid(const ox_draft *d, ox_id x);
ox_id ox_draft_softplus(const ox_draft *d, ox_id x);
ox_id ox_draft_hard_sigmoid(const ox_draft *d, ox_id x);

// A TreeEnsemble's attributes as those of a TreeEnsembleRegressor of version 3, or NULL.
const ox_attr *ox_regressor_attrs(ox_graph *g, const ox_attr *attrs, ox_id input);

#endif
