// A reduction includes this once it has named its push constants.
// Needs: the stage's STAGE_PUSH, and ROWS, COLUMNS or ABREAST if it reads a tensor.
// Gives: the push block `p`, the teams, and the stage's traversal.

layout(push_constant) uniform Push { STAGE_PUSH } p;

#ifdef ABREAST
#define TEAMS_WITHOUT_SUMS  // It has its own.
#endif
#include "common/team.glsl"
#if defined(ROWS)
#include "rows/traversal.glsl"
#elif defined(COLUMNS)
#include "columns/traversal.glsl"
#elif defined(ABREAST)
#include "abreast/traversal.glsl"
#endif

// In an exchange, no member has more than PACKS packs to measure.
#ifdef EXCHANGE_STAGE
const bool ONE_ROUND = true;
#else
const bool ONE_ROUND = false;
#endif
