#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes rows in one pass, so x is read once. When the rows are too few to fill the device,
// several teams hold the same row, and each writes one segment of it.
#include "common/start.glsl"

layout(push_constant) uniform Push { ROW_PUSH CHANNEL_PUSH INPUT_PUSH AFFINE_PUSH uint sum_at, gate_at; } p;

#include "rows/traversal.glsl"
#include "rows/channels.glsl"
#include "rows/input.glsl"
#include "statistics/stat.glsl"
#include "rows/epilogue.glsl"
#include "rows/registers.glsl"
#include "rows/measure_held.glsl"

void main() {
    Segment own = with_channels(my_segment()), s = whole_row(own);
    load_row(s);
    store_row(s, own, mean_and_scale(measure_held(s), p.eps));
}
