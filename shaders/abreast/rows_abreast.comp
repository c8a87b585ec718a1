#version 450
#extension GL_GOOGLE_include_directive : require
// Measures and writes rows of only PACKS elements, in one pass. A unit is four rows, which are PACKS packs of four.
// A workgroup moves its packs in the order of memory, and hands each invocation its rows through shared memory.
#include "common/start.glsl"

layout(constant_id = 17) const bool RAGGED = false;  // whether the tensor ends inside a pack

#define ABREAST
#define GROUP_LENGTH PACKS
#define STAGE_PUSH uint first, end, elements; VALUES_PUSH EPILOGUE_PUSH
#include "reductions/chosen.glsl"

// Any pack is whole rows of 2 or of 4, so those can stay with the invocation that has loaded them.
const bool USES_TRAY = 4 % PACKS != 0;
shared vec4 tray[USES_TRAY ? WORKGROUP * PACKS : 1];

vec4 packs[PACKS];

// Before, neighbouring invocations have neighbouring packs. After, each has a run of them.
void to_runs() {
    [[unroll]] for (uint k = 0; k < PACKS; k++) tray[k * WORKGROUP + INVOCATION] = packs[k];
    barrier();
    [[unroll]] for (uint k = 0; k < PACKS; k++) packs[k] = tray[INVOCATION * PACKS + k];
}

void from_runs() {
    [[unroll]] for (uint k = 0; k < PACKS; k++) tray[INVOCATION * PACKS + k] = packs[k];
    barrier();
    [[unroll]] for (uint k = 0; k < PACKS; k++) packs[k] = tray[k * WORKGROUP + INVOCATION];
}

void normalize_packs() {
    if (USES_TRAY) to_runs();
    [[unroll]] for (uint i = 0; i < 4 * PACKS; i++) held[i % PACKS][i / PACKS] = ELEMENT(packs, i);
    normalize_held();
    [[unroll]] for (uint i = 0; i < 4 * PACKS; i++) ELEMENT(packs, i) = held[i % PACKS][i / PACKS];
    if (USES_TRAY) from_runs();
}

void main() {
    const uint STEP = 4 * WORKGROUP;
    uint first = (p.first + gl_WorkGroupID.x * WORKGROUP) * 4 * PACKS + 4 * INVOCATION;
    uint stop = min(p.end * 4 * PACKS, p.elements), tail = stop / 4 * 4;
    // The tail is the tensor's last pack, if that is not whole. The invocation that has it moves it element by element.
    bool has_tail = RAGGED && first <= tail && tail - first < PACKS * STEP && (tail - first) % STEP == 0;

    // Past the end an invocation loads its first pack again, so that no load waits on a condition.
    vec4 loaded[PACKS], tail_loaded = vec4(0), tail_result = vec4(0);
    [[unroll]] for (uint k = 0; k < PACKS; k++) loaded[k] = vec4(0);
    if (first < tail) {
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            loaded[k] = load_values(first + k * STEP < tail ? first + k * STEP : first, 4)[0];
    }
    if (has_tail) {
        [[unroll]] for (uint i = 0; i < 3; i++) if (tail + i < stop) tail_loaded[i] = load_values(tail + i, 1)[0].x;
    }
    [[unroll]] for (uint k = 0; k < PACKS; k++) packs[k] = RAGGED && first + k * STEP == tail ? tail_loaded : loaded[k];

    normalize_packs();

    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        if (first + k * STEP < tail) write_result(first + k * STEP, loaded[k], packs[k], 4);
        if (first + k * STEP == tail) tail_result = packs[k];
    }
    if (has_tail) {
        for (uint index = tail; index < stop; index++) {
            write_result(index, tail_loaded, tail_result, 1);
            tail_loaded = tail_loaded.yzww;
            tail_result = tail_result.yzww;
        }
    }
}
