// Groups abreast: an invocation holds four groups, one in each component of its vectors. `held[k]` has their
// elements number MEMBER_ABREAST + k * TEAM. Neighbouring invocations take neighbouring groups, so a team is
// spread out. Needs: GROUP_LENGTH. Gives: `held`, `element_number`, `has_element` and `across_team`.

layout(constant_id = 16) const uint PACKS = 1;

const uint ACROSS = WORKGROUP / TEAM;
#define MEMBER_ABREAST (TEAM == 1 ? 0 : INVOCATION / ACROSS)

vec4 held[PACKS];

bool has_element(uint k) { return MEMBER_ABREAST + k * TEAM < GROUP_LENGTH; }

// Past the end this is the last one again.
uint element_number(uint k) { return min(MEMBER_ABREAST + k * TEAM, GROUP_LENGTH - 1); }

// The steps of a sum use the two halves in turn, so that a slow reader never meets the next step's writes.
shared vec4 posted[TEAM == 1 ? 1 : 2 * WORKGROUP];
uint half_in_use = 0;

// Like `team_sum`, for each of the four groups. Each step joins four members' values.
vec4 across_team(vec4 value, uint round) {
    [[unroll]] for (uint apart = ACROSS; apart < WORKGROUP; apart *= 4) {
        half_in_use = WORKGROUP - half_in_use;
        uint mine = half_in_use + INVOCATION;
        posted[mine] = value;
        barrier();
        value = JOINED(value, posted[mine ^ apart], round);
        if (2 * apart < WORKGROUP)
            value = JOINED(value, JOINED(posted[mine ^ 2 * apart], posted[mine ^ 3 * apart], round), round);
    }
    return value;
}
