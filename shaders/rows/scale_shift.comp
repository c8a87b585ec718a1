#version 450
#extension GL_GOOGLE_include_directive : require
// y = (x - mean) / sqrt(var + eps) * weight + bias with given per-channel values, any of which may
// be absent. A row is a sample, or the whole tensor.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    ROW_PUSH CHANNEL_PUSH AFFINE_PUSH VIEW_PUSH
    uint x_at, mean_at, mean_pitch, var_at, var_pitch, channels_multiplier, channels_shift;
} p;

uint wrap(uint c) { return c - divide(c, p.channels_multiplier, p.channels_shift) * p.group_channels; }
#define wrapped wrap
#define TEAMS_WITHOUT_SUMS
#include "rows/traversal.glsl"
#include "rows/channels.glsl"
#include "rows/affine.glsl"
#include "norm/given.glsl"

layout(constant_id = 7) const uint X_TYPE = FLOAT32;
layout(constant_id = 32) const uint VAR_TYPE = ABSENT;
layout(constant_id = 33) const uint MEAN_TYPE = ABSENT;
VIEW_INPUT(x, 0, X_TYPE, MAY_ALIAS, X_VIEW)
INPUT(mean, 2, MEAN_TYPE, restrict readonly)
INPUT(var, SLOT(2, 3), VAR_TYPE, restrict readonly)
PER_CHANNEL(mean)
PER_CHANNEL(var)

struct Channel { Pack mean, scale; WeightAndBias weight_and_bias; };

Channel channel_for(Segment s, uint index, uint size) {
    Channel c = Channel(splat(0), splat(1), weight_and_bias_for(s, index, size));
    if (MEAN_TYPE != ABSENT) c.mean = mean_for(s, index, size);
    if (VAR_TYPE != ABSENT) {
        Pack variance = var_for(s, index, size);
        c.scale = Pack(inverse_deviation(variance[0]), inverse_deviation(variance[1]));
    }
    return c;
}

void apply(uint index, Channel c, uint size) {
    Pack value = load_x(index, size);
    Pack d = MEAN_TYPE != ABSENT ? centred(value, c.mean) : value;
    store_y(index, finished(d, c.scale, c.weight_and_bias), size);
}

void main() {
    Segment s = with_operands(my_segment());
    uint end = s.body + s.packs * PACK_SIZE;
    for (uint index = s.body + MEMBER * PACK_SIZE; index < end;) {
        Channel c = channel_for(s, index, PACK_SIZE);
        // A team of one, as on a software driver, loads each channel's values once.
        uint until = TEAM == 1 ? steady_until(s, index, end) : index + 1;
        do {
            apply(index, c, PACK_SIZE);
            index += TEAM * PACK_SIZE;
        } while (TEAM == 1 && index < until);
    }
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM)
            apply(edge_index(s, edge), channel_for(s, edge_index(s, edge), 1), 1);
    }
}
