#version 450
#extension GL_GOOGLE_include_directive : require
// Merges each group's p.parts partials into p.pieces of them, in a fixed order. One team to a piece.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    uint first, end;
    uint parts, pieces, piece_parts;
    uint partials_at;
    PUBLISH_PUSH
} p;

#include "common/team.glsl"
#include "statistics/stat.glsl"
STATS_INPUT(partials, 0)
#define STATS_SLOT 1
#define VAR_SLOT 2
#include "statistics/publish.glsl"
#define PARTS load_partials
#include "statistics/team_merge.glsl"

void main() {
    uint unit = min(UNIT, p.end - 1);
    uint skipped = unit % p.pieces * p.piece_parts;
    Stat stat = merge_parts(unit / p.pieces * p.parts + skipped, min(p.piece_parts, p.parts - skipped));
    if (UNIT < p.end && MEMBER == 0) publish(unit, stat);
}
