// Running statistics of each lane of a stream of packs, by Welford's update.
// Values are taken about an origin near them, so that a large mean costs no precision.

struct Lanes { Pack origin, mean, squares, settled_squares; float count; };

// Lanes settle after this many values: the origin, which may be an outlier, moves to the mean, and
// the squares start afresh, so that small ones do not round away after a large one.
const uint SETTLING_COUNT = 32;

Lanes no_lanes(Pack first) { return Lanes(CENTRED ? first : splat(0), splat(0), splat(0), splat(0), 0); }

// `counts` is 1, or 0 for a pack that is only there to avoid a branch.
void take(inout Lanes lanes, Pack value, float counts) {
    lanes.count += counts;
    if (CENTRED) {
        value = centred(value, lanes.origin);
        Pack d = (value - lanes.mean) * counts;
        lanes.mean += d * (1.0 / lanes.count);
        lanes.squares += times(d, value - lanes.mean);
    } else {
        lanes.squares += deviation(value) * counts;
    }
}

void settle(inout Lanes lanes) {
    lanes.settled_squares += lanes.squares;
    lanes.squares = splat(0);
    if (CENTRED) {
        Pack origin = plus(lanes.origin, lanes.mean);
        lanes.mean = centred(lanes.mean, centred(origin, lanes.origin));
        lanes.origin = origin;
    }
}

// The statistics of lanes `first` to `first + RUN - 1` together.
Stat run_of(Lanes lanes, uint first) {
    Stat s = Stat(lanes.count * RUN, LANE(lanes.origin, first), 0, 0);
    Pack squares = lanes.settled_squares + lanes.squares;
    Pack apart = centred(lanes.origin, splat(s.high)) + lanes.mean;
    [[unroll]] for (uint i = 0; i < RUN; i++) s.low += LANE(apart, first + i) / RUN;
    [[unroll]] for (uint i = 0; i < RUN; i++) {
        float d = LANE(apart, first + i) - s.low;
        s.spread += (LANE(squares, first + i) / max(lanes.count, 1) + d * d) / RUN;
    }
    return settled(s);
}
