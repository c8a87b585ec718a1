// The reduction of the norms and of `moments`: a group's mean and spread. It serves every stage.

#ifdef ROWS
#define VALUES_PUSH CHANNEL_PUSH INPUT_PUSH
#elif defined(COLUMNS)
#define VALUES_PUSH COLUMN_CHANNEL_PUSH INPUT_PUSH
#else
#define VALUES_PUSH INPUT_PUSH
#endif
#define EPILOGUE_PUSH AFFINE_PUSH uint gate_at;
#define PUBLISH_PUSH uint stats_at, mean_at, var_at;
#if defined(ROWS) && defined(REDUCE_STAGE)
#define GROUP_PUSH uint partial_count, group_rows;
#elif defined(ROWS) && defined(EXCHANGE_STAGE)
#define GROUP_PUSH uint segments_multiplier;
#define row_of(unit) divide(unit, p.segments_multiplier, shift_for(p.segments))
#else
#define GROUP_PUSH uint group_rows;
#endif
#include "reductions/stage.glsl"

#include "norm/partial.glsl"
#include "norm/team_merge.glsl"
#define PARTIALS_SLOT SLOT(3, 7)

#if defined(ROWS)
#include "rows/channels.glsl"
#include "norm/row_input.glsl"
#include "norm/row_measure.glsl"
#elif defined(COLUMNS)
#include "norm/column_input.glsl"
#include "norm/column_measure.glsl"
#endif

#if defined(REDUCE_STAGE)
#define STATS_SLOT SLOT(3, 4)
#define VAR_SLOT 1
#include "norm/publish.glsl"
#elif defined(MERGE_STAGE)
PARTIALS_INPUT(partials, 0)
Partial partial_at(uint index) { return load_partials(index); }
#define STATS_SLOT 1
#define VAR_SLOT 2
#include "norm/publish.glsl"
#elif defined(ROWS)
#include "norm/row_epilogue.glsl"
#elif defined(COLUMNS)
#include "norm/column_epilogue.glsl"
#else
#include "norm/abreast.glsl"
#endif

#ifdef ONE_PASS_STAGE
#include "norm/row_measure_held.glsl"
#endif

#ifdef APPLY_STAGE
PARTIALS_INPUT(stats, PARTIALS_SLOT)
#ifdef ROWS
Partial partial_at(uint index) { return load_stats(index); }
#endif
#endif
