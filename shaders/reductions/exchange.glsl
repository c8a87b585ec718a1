// Workgroups of one dispatch hand each other their partials, through memory that starts as zeros.
// Needs: the reduction, p.zeros_at, and the two functions that are declared below. Gives: `exchanged`.
//
// Vulkan does not promise that another workgroup makes progress, so a wait is bounded. The two includes at the
// end differ in what follows then. Each word says for itself that it has arrived, by not being 0.

Partial measure_unit(uint unit);  // It must give all members of a team the same.
float elements_of(uint number);  // How many elements the group's partial of that number stands for.

layout(constant_id = 38) const uint PATIENCE = 2000;  // looks, in all
layout(constant_id = 39) const bool WITHHELD = false;  // makes every wait fail, for tests
layout(constant_id = 84) const bool ONE_EACH = false;  // no member has several partials to look for
layout(binding = PARTIALS_SLOT) coherent buffer zeros1 { uint zeros_words[]; };

#ifdef COHERENT
const uint WORDS = 4;  // of a team: its partial, and a state
#else
const uint WORDS = 3;
#endif
const uint AHEAD = ONE_EACH ? 1 : 2;  // partials that a member looks for at once
const uint NONE = ~0u;
#define RELAXED gl_ScopeDevice, 0, 0
shared uint missing;
shared float leading[WORKGROUP / TEAM];  // the first value of each team's first partial

uint word_of(uint unit, uint k) {
    return ((unit - p.first) * (WORKGROUP / TEAM) + TEAM_NUMBER) * WORDS + k + p.zeros_at;
}

void announce(uint unit, vec3 values) {
    uvec3 words = max(~floatBitsToUint(values), 1);  // which leaves a NaN a NaN
    [[unroll]] for (uint k = 0; k < 3; k++) atomicStore(zeros_words[word_of(unit, k)], words[k], RELAXED);
}

uvec3 look_for(uint unit) {
    uvec3 words;
    [[unroll]] for (uint k = 0; k < 3; k++) words[k] = atomicLoad(zeros_words[word_of(unit, k)], RELAXED);
    return words;
}

// This member's share of the `count` partials from unit `first`. One that does not come is noted in `missing`.
Partial gathered(uint first, uint count, uint patience) {
    Partial mine = NOTHING;
    for (uint start = MEMBER; start < count; start += AHEAD * TEAM) {
        uvec3 words[AHEAD];
        uint absent;
        for (;; patience--) {
            absent = NONE;
            [[unroll]] for (uint k = 0; k < AHEAD; k++) {
                uint wanted = first + min(start + k * TEAM, count - 1);
                words[k] = look_for(wanted);
                if (any(equal(words[k], uvec3(0)))) absent = wanted;
            }
            if (absent == NONE || patience == 0) break;
        }
        if (start == 0) leading[TEAM_NUMBER] = uintBitsToFloat(~words[0].x);
        if (absent != NONE) atomicMin(missing, absent);
        [[unroll]] for (uint k = 0; k < AHEAD; k++) {
            uint number = start + k * TEAM;
            Partial part = received(uintBitsToFloat(~words[k]), elements_of(number));
            if (number < count) mine = ONE_EACH ? part : merged(mine, part);
        }
        if (ONE_EACH) break;
    }
    return mine;
}

#ifdef COHERENT
#include "reductions/handing_over.glsl"
#else
#include "reductions/measuring_again.glsl"
#endif
