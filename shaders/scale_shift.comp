#version 450
#extension GL_GOOGLE_include_directive : require
// y = (x - mean) / sqrt(var + eps) * weight + bias with given per-channel values, any of which may
// be absent. The mean arrives as `pre_bias`. A row is a sample, or the whole tensor.
#define APPLIES
#define NO_RESIDUAL
#define TEAMS_WITHOUT_SUMS
#include "common.glsl"
#include "rows.glsl"

layout(constant_id = 32) const uint VAR_TYPE = ABSENT;
INPUT(var, SLOT(2, 3), VAR_TYPE, restrict readonly)
PER_CHANNEL(var)

void apply(Segment s, uint index, Pack value, uint width) {
    if (PRE_BIAS_TYPE != ABSENT) value = centred(value, pre_bias_for(s, index, width));
    Pack scale = splat(1);
    if (VAR_TYPE != ABSENT) {
        Pack variance = var_for(s, index, width);
        scale = Pack(inversesqrt(variance[0] + p.eps), inversesqrt(variance[1] + p.eps));
    }
    finish(s, index, value, scale, width);
}

void main() {
    Segment s = my_segment();
    for (uint first = MEMBER; first < s.packs; first += PACKS * TEAM) {
        Pack held[PACKS];
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            if (first + k * TEAM < s.packs) held[k] = load_x(s.body + (first + k * TEAM) * WIDTH, WIDTH);
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            if (first + k * TEAM < s.packs) apply(s, s.body + (first + k * TEAM) * WIDTH, held[k], WIDTH);
    }
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM)
            apply(s, edge_index(s, edge), load_x(edge_index(s, edge), 1), 1);
    }
}
