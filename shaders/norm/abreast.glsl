// A norm of groups abreast. The weight and the bias vary along a group, and are the same for all groups.
// Needs: abreast/traversal.glsl and norm/partial.glsl. Gives: `load_values`, `normalize_held` and `write_result`.

#include "common/input.glsl"
#include "common/affine.glsl"
#include "common/sum.glsl"
#include "common/gate.glsl"

#define load_values load_input

Pack held_less(uint k, vec4 mean) { return CENTRED ? centred(as_pack(held[k]), as_pack(mean)) : as_pack(held[k]); }

// It finds the mean, and then the deviations.
void measure_held(out vec4 mean, out vec4 scale) {
    float share = 1.0 / GROUP_LENGTH;
    vec4 estimate = vec4(0);
    if (CENTRED) {
        [[unroll]] for (uint k = 0; k < PACKS; k++) if (has_element(k)) estimate += held[k];
        estimate = across_team(estimate, 0) * share;
    }

    vec4 offset = vec4(0), spread = vec4(0), zoomed_spread = vec4(0);
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        Pack d = held_less(k, estimate);
        if (has_element(k)) {
            offset += d[0];
            spread += deviation(d)[0];
            zoomed_spread += deviation(zoomed(d))[0];
        }
    }
    offset = CENTRED ? across_team(offset, 1) * share : vec4(0);
    spread = across_team(spread, 1) * share;
    if (ZOOMS) zoomed_spread = across_team(zoomed_spread, 1) * share;

    mean = scale = vec4(0);
    [[unroll]] for (uint i = 0; i < PACK_SIZE; i++) {
        Partial whole = ZOOMS ? corrected(GROUP_LENGTH, estimate[i], offset[i], vec2(spread[i], zoomed_spread[i]))
                              : corrected(GROUP_LENGTH, estimate[i], offset[i], spread[i]);
        vec2 by = mean_and_scale(whole, p.eps);
        mean[i] = by.x;
        scale[i] = by.y;
    }
}

void normalize_held() {
    // These loads are under way while the team sums.
    float weight[PACKS], bias[PACKS];
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        weight[k] = WEIGHT_TYPE == ABSENT ? 1 : load_weight(element_number(k), 1)[0].x;
        bias[k] = BIAS_TYPE == ABSENT ? 0 : load_bias(element_number(k), 1)[0].x;
    }
    vec4 mean, scale;
    measure_held(mean, scale);
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        held[k] = resolved(held_less(k, mean), as_pack(scale))[0] * (scale * weight[k]);
        if (BIAS_TYPE != ABSENT) held[k] += bias[k];
    }
}

void write_result(uint index, vec4 loaded, vec4 normalized, uint size) {
    KEEP_SUM(index, as_pack(loaded), size);
    store_y(index, gated(activate(as_pack(normalized)), gate_for(index, size)), size);
}
