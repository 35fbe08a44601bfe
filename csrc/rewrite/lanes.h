// Follows single features of a tensor back through the nodes that only move or negate them.
#ifndef OX_REWRITE_LANES_H
#define OX_REWRITE_LANES_H

#include "rewrite/rule.h"

// One place in the last axes of a value, for every index of the axes before them.
typedef struct {
    ox_id value;
    int axes;      // how many last axes it counts in; their sizes are fixed
    int64_t index; // row by row
    int sign;      // 1 or -1
} ox_lane;

// Where the lane's elements are first found.
ox_lane ox_lane_origin(ox_graph *g, ox_lane lane);

// 1 if the two lanes are sure to be equal, -1 if they are sure to be opposite, and else 0.
int ox_lane_ratio(ox_graph *g, ox_lane a, ox_lane b);

#endif
