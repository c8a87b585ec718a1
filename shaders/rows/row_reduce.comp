#version 450
#extension GL_GOOGLE_include_directive : require
// Reads x and writes one partial for each segment of a row; a group's partials are neighbours.
// One team to a segment.
#include "common/start.glsl"

layout(push_constant) uniform Push { ROW_PUSH CHANNEL_PUSH INPUT_PUSH PUBLISH_PUSH uint parts, group_rows; } p;

const bool ONE_ROUND = false;
#include "rows/traversal.glsl"
#include "rows/channels.glsl"
#include "rows/input.glsl"
#include "statistics/stat.glsl"
#define STATS_SLOT SLOT(3, 4)
#define VAR_SLOT 1
#include "statistics/publish.glsl"
#include "statistics/team_merge.glsl"
#include "rows/measure.glsl"

void main() {
    Segment s = with_channels(my_segment());
    Stat stat = measure(s);
    uint part = s.row / p.groups % p.group_rows * p.segments + s.number;
    if (s.live && MEMBER == 0) publish(group_of(s) * p.parts + part, stat);
}
