// What can be proved of the bias that attention adds to its scores.
#ifndef OX_REWRITE_MASKS_H
#define OX_REWRITE_MASKS_H

#include "rewrite/heads.h"

// The bias, changed so that Attention treats it as Softmax would: the lowest float as a number, and with
// `spoils_blind_rows`, a row of nothing but -inf as NaN.
ox_id ox_bias_for_attention(ox_graph *g, ox_match *m, ox_id bias, bool spoils_blind_rows);

// The bias without its NaN for blind rows, if `sees` is true for just the rows that are not blind; else 0.
ox_id ox_bias_with_zero_rows(ox_graph *g, ox_match *m, ox_id bias, ox_id sees);

// Whether the bias is sure to be -inf for each key after the query's own. The queries follow `past` keys.
bool ox_hides_later_keys(ox_graph *g, ox_id bias, ox_sym past);

#endif
