// RNN, GRU and LSTM.
#include "infer/rule.h"

enum { X, WEIGHT, RECURRENCE, BIAS, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };

OX_RULE(ox_rule_recurrent, GRU, LSTM, RNN) {
    int gates = r->op == OX_OP_LSTM ? 4 : r->op == OX_OP_GRU ? 3 : 1;
    ox_sym directions = ox_attr_is(r, "direction", "bidirectional") ? 2 : 1;
    bool batch_first = ox_int(r, "layout", 0);
    const ox_sym *x = ox_in_dims(r, X, 3);
    ox_sym steps = x[batch_first];
    ox_sym batch = x[!batch_first];
    ox_sym hidden = ox_agree(r, ox_int_from(r, "hidden_size", OX_UNKNOWN, 1), ox_in_dims(r, RECURRENCE, 3)[2],
                             "'hidden_size' and the last axis of 'R'");
    ox_sym rows = ox_times(r, hidden, gates);
    ox_sym state[] = {batch_first ? batch : directions, batch_first ? directions : batch, hidden};
    ox_expect(r, WEIGHT, OX_DIMS(directions, rows, x[2]));
    ox_expect(r, RECURRENCE, OX_DIMS(directions, rows, hidden));
    ox_expect(r, BIAS, OX_DIMS(directions, ox_times(r, rows, 2)));
    ox_expect(r, LENGTHS, 1, &batch);
    ox_expect(r, INITIAL_H, 3, state);
    ox_expect(r, INITIAL_C, 3, state);
    ox_expect(r, PEEPHOLES, OX_DIMS(directions, ox_times(r, hidden, 3)));
    if (batch_first)
        ox_give(r, 0, OX_DIMS(batch, steps, directions, hidden));
    else
        ox_give(r, 0, OX_DIMS(steps, directions, batch, hidden));
    ox_give(r, 1, 3, state);
    ox_give(r, 2, 3, state);
}
