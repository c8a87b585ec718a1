// The scores of a tile, and the partial of each of an invocation's columns. A group is one column, so a run is
// one element. Needs: columns/traversal.glsl and softmax/scores.glsl. Gives: `column_operands`, `hold`, `measure_runs`.

Pack column_operands(Tile t) { return splat(0); }

Pack held[PACKS];

void hold(Tile t, uint index, Pack operands) {
    [[unroll]] for (uint k = 0; k < PACKS; k++) held[k] = load_scores(sweep_index(t, index, k), PACK_SIZE);
}

Partial measured[RUNS];

void measure_runs(Tile t, Pack operands) {
    [[unroll]] for (uint r = 0; r < RUNS; r++) measured[r] = NOTHING;
    for (uint index = t.index; index < t.end; index += PACKS * t.step) {
        hold(t, index, operands);
        vec4 top = vec4(LOWEST), rest = vec4(0), ties = vec4(0), distances = vec4(0);
        [[unroll]] for (uint r = 0; r < RUNS; r++) top[r] = measured[r].x;
        [[unroll]] for (uint k = 0; k < PACKS; k++) top = max(top, held[k][0]);
        [[unroll]] for (uint k = 0; k < PACKS; k++) {
            vec4 d = held[k][0] - top;
            distances += d;
            if (index + k * t.step < t.end) rest += rest_of(d, exponential(d)), ties += ties_of(d);
        }
        [[unroll]] for (uint r = 0; r < RUNS; r++) {
            vec2 sum = checked(vec2(rest[r], ties[r]), distances[r]);
            measured[r] = vec3(top[r], ONE_ROUND ? sum : sum_under(measured[r], top[r]) + sum);
        }
        if (ONE_ROUND) break;
    }
}
