// The scores of a row, and a team's partial of its segment, of any length.
// Needs: softmax/scores.glsl and softmax/partial.glsl. Gives: `with_operands`, `load_values`, `values_of`, `measure`.

Segment with_operands(Segment s) { return s; }
Pack load_values(Segment s, uint index, uint size) { return load_scores(index, size); }
Pack values_of(Segment s, Pack x, uint index, uint size) { return scores_of(x, index, size); }

#ifdef SERIAL
// Terms that are summed on their own, so that small ones do not round away after a large one.
const uint BLOCK = 32;

Partial measure_packs(Segment s) {
    float top = LOWEST, distances = 0;
    vec2 sum = vec2(0);
    uint index, end = s.body + s.packs * PACK_SIZE;
    for (index = s.body; index < end; index += PACK_SIZE) top = max(top, largest(load_scores(index, PACK_SIZE)));
    for (index = s.body; index < end;) {
        vec2 block = vec2(0);
        for (uint until = min(index + BLOCK * PACK_SIZE, end); index < until; index += PACK_SIZE) {
            Pack d = centred(load_scores(index, PACK_SIZE), splat(top));
            distances += total(d);
            block += sum_of(d, exponential(d));
        }
        sum += block;
    }
    return vec3(top, checked(sum, distances));
}
#else
Partial measure_packs(Segment s) {
    Partial mine = NOTHING;
    for (uint first = MEMBER; first < s.packs; first += PACKS * TEAM) {
        Pack held[PACKS];
        [[unroll]] for (uint k = 0; k < PACKS; k++) held[k] = load_scores(pack_index(s, first + k * TEAM), PACK_SIZE);
        float top = mine.x, distances = 0;
        vec2 sum = vec2(0);
        [[unroll]] for (uint k = 0; k < PACKS; k++) top = max(top, largest(held[k]));
        [[unroll]] for (uint k = 0; k < PACKS; k++) {
            Pack d = centred(held[k], splat(top));
            distances += total(d);
            if (first + k * TEAM < s.packs) sum += sum_of(d, exponential(d));
        }
        mine = vec3(top, sum_under(mine, top) + checked(sum, distances));
    }
    return mine;
}
#endif

Partial measure(Segment s) {
    Partial mine = measure_packs(s);
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM) {
            float value = load_scores(edge_index(s, edge), 1)[0].x, top = max(value, LOWEST);
            mine = merged(mine, vec3(top, checked(sum_of(value - top, float(value == top)), value - top)));
        }
    }
    return team_merge(mine);
}
