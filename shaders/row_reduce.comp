#version 450
#extension GL_GOOGLE_include_directive : require
// Reads x and writes one partial for each segment of a row; a group's partials are neighbours.
// One team to a segment.
#include "common.glsl"
#include "rows.glsl"
#define STATS_SLOT 3
#define VAR_SLOT 1
#include "publish.glsl"
#include "team_merge.glsl"
#include "row_measure.glsl"

void main() {
    Segment s = my_segment();
    Stat stat = measure(s);
    uint part = s.row / p.groups % p.group_rows * p.segments + s.number;
    if (s.live && MEMBER == 0) publish(group_of(s) * p.parts + part, stat);
}
