// The exchange in place, where a workgroup is one team. No workgroup may measure for another here, since a third
// could be overwriting that segment. So one whose wait fails does not write: it hands its segment over to the
// workgroup that is the last to measure that group. Needs: reductions/exchange.glsl, p.segments and `row_of`.
// Gives: `exchanged`, `has_failed` and `next_turn`.
//
// The state of a group's first unit counts the measured segments. Each workgroup releases its loads as it counts
// itself, and acquires the full count before it stores. So no store meets another workgroup's load.
// No loop of a single invocation acquires or releases: lavapipe 22 takes each for a barrier, and falls out of step.

const uint COUNT = 0xffff;  // The planner's `most_partials` keeps a group's segments far below this.
const uint ANY_HANDED_OVER = 1 << 16;  // in the state of a group's first unit
const uint HANDED_OVER = 1 << 17;  // in the state of that very unit

#define STATE(unit) zeros_words[word_of(unit, 3)]
#define ORDERED(semantics) gl_ScopeDevice, gl_StorageSemanticsBuffer, semantics

// This invocation does all that touches the states. It is the least likely to have a partial to look for.
#define IS_KEEPER (INVOCATION == WORKGROUP - 1)
uint counted = 0;  // the keeper's: the state just after it has counted this workgroup
uint searched = 0;  // the keeper's: how many units of the group it has searched for one that was handed over
vec3 measured = vec3(0);
bool is_first_turn = true, has_failed = false;
shared uint next_unit;

// A barrier that orders the accesses to buffers too.
void full_barrier() {
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

bool is_complete(uint state) { return (state & COUNT) == p.segments; }
uint first_of_group(uint unit) { return row_of(unit) * p.segments; }

// The keeper publishes the unit `own`, if there is one. It returns the state of the unit `first` before that:
// a fence is slow, so one serves both to acquire that state and to release this workgroup's loads.
uint count_in(uint own, uint first) {
    uint state = atomicLoad(STATE(first), RELAXED);
    if (own < p.end) announce(own, measured);
    memoryBarrier(ORDERED(gl_SemanticsAcquireRelease));
    if (own < p.end) counted = atomicAdd(STATE(first_of_group(own)), 1, RELAXED) + 1;
    return state;
}

// A unit that is handed over bears a mark. Whoever clears the mark writes the segment.
bool takes(uint unit) { return (atomicAnd(STATE(unit), ~HANDED_OVER, RELAXED) & HANDED_OVER) != 0; }

// Returns false if the group's last segment has been measured meanwhile, so that none might come to take this one.
bool hands_over(uint unit) {
    atomicOr(STATE(unit), HANDED_OVER, ORDERED(gl_SemanticsRelease));
    uint state = atomicOr(STATE(first_of_group(unit)), ANY_HANDED_OVER, ORDERED(gl_SemanticsAcquireRelease));
    return !is_complete(state) || !takes(unit);
}

// `state` is the last that was acquired of the group's first unit.
bool is_measured_in_time(uint first, uint state) {
    if (!is_complete(state)) {
        for (uint patience = PATIENCE; patience > 0 && !is_complete(state); patience--)
            state = atomicLoad(STATE(first), RELAXED);
        state = atomicLoad(STATE(first), ORDERED(gl_SemanticsAcquire));
    }
    return is_complete(state);
}

// Returns this member's share of the `count` partials from unit `first`, and sets `has_failed`.
// The first time, it measures the unit `own` before that.
Partial exchanged(uint own, uint first, uint count) {
    if (is_first_turn) measured = to_send(measure_unit(own));
    if (INVOCATION == 0) missing = NONE;
    full_barrier();
    uint state = IS_KEEPER && is_first_turn && !WITHHELD ? count_in(own, first) : 0;
    Partial mine = gathered(first, count, PATIENCE);
    if (IS_KEEPER && is_first_turn && count > 0) {
        if (WITHHELD || !is_measured_in_time(first, state)) atomicMin(missing, first);
    }
    full_barrier();
    has_failed = missing != NONE;
    return mine;
}

// One more unit of the group that starts at `first` that was handed over, or NONE.
uint take_another(uint first) {
    memoryBarrier(ORDERED(gl_SemanticsAcquire));  // For the count, after which every mark shows.
    for (; searched < p.segments; searched++) {
        if (takes(first + searched)) break;
    }
    memoryBarrier(ORDERED(gl_SemanticsAcquire));  // For the loads of the workgroup that has handed it over.
    return searched < p.segments ? first + searched : NONE;
}

// What this workgroup must write after its turn with `unit`, or NONE. All of that one's partials have arrived.
uint next_turn(uint own, uint unit) {
    if (IS_KEEPER) {
        uint found = has_failed && !hands_over(unit) ? unit : NONE;
        if (WITHHELD && is_first_turn) count_in(own, p.first);
        bool is_last = is_complete(counted) && (counted & ANY_HANDED_OVER) != 0;
        next_unit = found == NONE && is_last ? take_another(first_of_group(own)) : found;
    }
    is_first_turn = false;
    barrier();
    if (next_unit != NONE) full_barrier();
    return next_unit;
}
