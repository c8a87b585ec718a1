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

struct Channel { Pack mean, scale; Affine affine; };

Channel channel_for(Segment s, uint index, uint width) {
    Channel c = Channel(splat(0), splat(1), affine_for(s, index, width));
    if (PRE_BIAS_TYPE != ABSENT) c.mean = pre_bias_for(s, index, width);
    if (VAR_TYPE != ABSENT) {
        Pack variance = var_for(s, index, width);
        c.scale = Pack(inversesqrt(variance[0] + p.eps), inversesqrt(variance[1] + p.eps));
    }
    return c;
}

void apply(uint index, Channel c, uint width) {
    Pack value = load_x(index, width);
    finish(index, PRE_BIAS_TYPE != ABSENT ? centred(value, c.mean) : value, c.scale, c.affine, width);
}

void main() {
    Segment s = my_segment();
    uint end = s.body + s.packs * WIDTH;
    for (uint index = s.body + MEMBER * WIDTH; index < end;) {
        Channel c = channel_for(s, index, WIDTH);
        // A team of one, as on a software driver, loads each channel's values once.
        uint until = TEAM == 1 ? steady_until(s, index, end) : index + 1;
        do {
            apply(index, c, WIDTH);
            index += TEAM * WIDTH;
        } while (TEAM == 1 && index < until);
    }
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM)
            apply(edge_index(s, edge), channel_for(s, edge_index(s, edge), 1), 1);
    }
}
