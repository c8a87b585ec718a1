// Softmax's reduction: a group's largest score, and its sum of exponentials. It serves every stage.

#include "common/broadcast.glsl"
#define VALUES_PUSH SCORE_PUSH
#define EPILOGUE_PUSH uint y_at;
#define PUBLISH_PUSH uint stats_at;
#define GROUP_PUSH
#ifdef ROWS
// A group is one row, so the partials lie in the order of the units.
#define group_of(s) s.row
#define row_in_group(s) 0
#define partial_index(s, number) UNIT
#endif
#include "softmax/joining.glsl"
#include "reductions/stage.glsl"

#include "softmax/partial.glsl"
#define PARTIALS_SLOT 3

#ifndef MERGE_STAGE
#include "softmax/scores.glsl"
#endif
#if defined(ROWS)
#include "softmax/row_measure.glsl"
#elif defined(COLUMNS)
#include "softmax/column_measure.glsl"
#endif

#if defined(REDUCE_STAGE) || defined(MERGE_STAGE)
layout(binding = 1) writeonly buffer stats4 { vec4 stats_quads[]; };
void publish(uint index, Partial partial) { stats_quads[index + p.stats_at] = partial.xyzz; }
#elif defined(ROWS)
#include "softmax/row_epilogue.glsl"
#elif defined(COLUMNS)
#include "softmax/column_epilogue.glsl"
#else
#include "softmax/abreast.glsl"
#endif

#if defined(ONE_PASS_STAGE)
#include "softmax/row_measure_held.glsl"
#elif defined(MERGE_STAGE)
PARTIALS_INPUT(partials, 0)
Partial partial_at(uint index) { return load_partials(index); }
#elif defined(APPLY_STAGE)
PARTIALS_INPUT(stats, PARTIALS_SLOT)
#ifdef ROWS
Partial partial_at(uint index) { return load_stats(index); }
#endif
#endif
