#version 450
#extension GL_GOOGLE_include_directive : require
// Measures and writes groups that are single columns of p.height, in one pass. A unit is a pack of up to four
// columns, which a team holds in registers.
#include "common/start.glsl"

#define ABREAST
#define GROUP_LENGTH p.height
#define STAGE_PUSH uint first, end, height, width; VALUES_PUSH EPILOGUE_PUSH
#include "reductions/chosen.glsl"

void main() {
    uint own = p.first + gl_WorkGroupID.x * ACROSS + INVOCATION % ACROSS;
    // With no barrier ahead, a repeated load could meet the store of the last unit.
    if (IN_PLACE && TEAM == 1 && own >= p.end) return;
    // `column` counts through all samples, and `top` is the index of its first element.
    uint column = min(own, p.end - 1) * PACK_SIZE, top = column + column / p.width * (p.height - 1) * p.width;

    vec4 loaded[PACKS];
    [[unroll]] for (uint k = 0; k < PACKS; k++)
        held[k] = loaded[k] = load_values(top + element_number(k) * p.width, PACK_SIZE)[0];
    normalize_held();
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        if (own < p.end && has_element(k))
            write_result(top + element_number(k) * p.width, loaded[k], held[k], PACK_SIZE);
    }
}
