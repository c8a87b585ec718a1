// Softmax of groups abreast.
// Needs: abreast/traversal.glsl and softmax/scores.glsl. Gives: `load_values`, `normalize_held` and `write_result`.

VIEW_OUTPUT(y, 1, Y_TYPE, Y_VIEW)

#define load_values load_scores

void normalize_held() {
    vec4 top = vec4(LOWEST), rest = vec4(0), ties = vec4(0), distances = vec4(0);
    [[unroll]] for (uint k = 0; k < PACKS; k++) top = max(top, held[k]);
    top = across_team(top, 0);
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        vec4 d = held[k] - top, e = exponential(d);
        if (has_element(k)) rest += rest_of(d, e), ties += ties_of(d), distances += d;
        held[k] = NORM == LOG_SOFTMAX ? d : e;
    }
    if (NORM == LOG_SOFTMAX) ties = across_team(ties, 1);
    vec4 by = finisher(across_team(mix(rest, distances, is_nan(distances)), 1), ties);
    [[unroll]] for (uint k = 0; k < PACKS; k++) held[k] = finished(as_pack(held[k]), as_pack(by))[0];
}

void write_result(uint index, vec4 loaded, vec4 normalized, uint size) { store_y(index, as_pack(normalized), size); }
