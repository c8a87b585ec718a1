#version 450
#extension GL_GOOGLE_include_directive : require
// Writes channels-first x as channels-last y, or the reverse, and on the way applies the group's
// statistics or a given mean and variance, a weight and a bias; any of them may be absent.
// An invocation turns DEPTH channels of PACK_SIZE pixels in registers, and a team is ACROSS such blocks
// of channels wide, so that it reads and writes whole sectors in both layouts.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    AFFINE_PUSH VIEW_PUSH
    uint first, end, x_at, channels, pixels, group_channels, groups, tiles, bands;
    uint pre_bias_at, pre_bias_pitch, mean_at, mean_pitch, var_at, var_pitch, stats_at;
} p;

#define TEAMS_WITHOUT_SUMS
#include "common/team.glsl"
#include "common/affine.glsl"
#include "norm/partial.glsl"
#include "norm/given.glsl"

layout(constant_id = 7) const uint X_TYPE = FLOAT32;
layout(constant_id = 8) const uint PRE_BIAS_TYPE = ABSENT;
layout(constant_id = 32) const uint VAR_TYPE = ABSENT;
layout(constant_id = 33) const uint MEAN_TYPE = ABSENT;
layout(constant_id = 34) const uint DEPTH = 1;
layout(constant_id = 35) const uint ACROSS = 1;
layout(constant_id = 36) const bool FROM_PLANES = false;
layout(constant_id = 37) const bool MEASURED = false;
INPUT(x, 0, X_TYPE, restrict readonly)
INPUT(pre_bias, 2, PRE_BIAS_TYPE, restrict readonly)
INPUT(mean, 2, MEAN_TYPE, restrict readonly)
INPUT(var, 3, VAR_TYPE, restrict readonly)
PARTIALS_INPUT(stats, 3)

#define OF_CHANNEL(name) load_##name(n * p.name##_pitch + channel, 1)

Pack finished(Pack d, uint n, uint channel) {
    Pack scale = splat(1);
    if (PRE_BIAS_TYPE != ABSENT) d = plus(d, OF_CHANNEL(pre_bias));
    if (MEAN_TYPE != ABSENT) d = centred(d, OF_CHANNEL(mean));
    if (VAR_TYPE != ABSENT) scale = splat(inverse_deviation(OF_CHANNEL(var)[0]).x);
    if (MEASURED) {
        vec2 by = mean_and_scale(load_stats(n * p.groups + channel / p.group_channels), p.eps);
        scale = splat(by.y);
        d = resolved(centred(d, splat(by.x)), scale);
    }
    if (WEIGHT_TYPE != ABSENT) scale = times(scale, OF_CHANNEL(weight));
    if (MEASURED || VAR_TYPE != ABSENT || WEIGHT_TYPE != ABSENT) d = times(d, scale);
    if (BIAS_TYPE != ABSENT) d += OF_CHANNEL(bias);
    return activate(d);
}

void main() {
    uint band = UNIT / p.tiles, n = band / p.bands;
    uint channel = ((UNIT - band * p.tiles) * ACROSS + MEMBER % ACROSS) * DEPTH;
    uint pixel = ((band - n * p.bands) * (TEAM / ACROSS) + MEMBER / ACROSS) * PACK_SIZE;
    if (UNIT >= p.end || channel >= p.channels || pixel >= p.pixels) return;
    uint planar = (n * p.channels + channel) * p.pixels + pixel, last = (n * p.pixels + pixel) * p.channels + channel;

    Pack held[DEPTH];
    [[unroll]] for (uint i = 0; i < DEPTH; i++)
        held[i] = FROM_PLANES ? load_x(planar + i * p.pixels, PACK_SIZE) : splat(0);
    [[unroll]] for (uint j = 0; j < (FROM_PLANES ? 0 : PACK_SIZE); j++) {
        vec4 values = load_x(last + j * p.channels, DEPTH)[0];
        [[unroll]] for (uint i = 0; i < DEPTH; i++) ELEMENT(held[i], j) = values[i];
    }
    [[unroll]] for (uint i = 0; i < DEPTH; i++) {
        held[i] = finished(held[i], n, channel + i);
        if (!FROM_PLANES) store_y(planar + i * p.pixels, held[i], PACK_SIZE);
    }
    [[unroll]] for (uint j = 0; j < (FROM_PLANES ? PACK_SIZE : 0); j++) {
        Pack values = splat(0);
        [[unroll]] for (uint i = 0; i < DEPTH; i++) values[0][i] = ELEMENT(held[i], j);
        store_y(last + j * p.channels, values, DEPTH);
    }
}
