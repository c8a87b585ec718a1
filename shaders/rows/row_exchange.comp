#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require
// Measures and writes long rows in one dispatch, a segment to a workgroup. Each measures its own segment, and
// then writes the one p.lag before that, which it reads again from the cache. The COHERENT variant works in place,
// where a workgroup may also have to write segments that others have handed over.
#include "common/start.glsl"

const bool MEASURE = false;

#define ROWS
#define EXCHANGE_STAGE
#define STAGE_PUSH ROW_PUSH VALUES_PUSH EPILOGUE_PUSH uint zeros_at, lag; GROUP_PUSH
#include "reductions/chosen.glsl"
#include "reductions/exchange.glsl"
#include "rows/streaming.glsl"

Segment written;

Partial measure_unit(uint unit) { return measure(with_operands(segment_at(unit))); }

float elements_of(uint number) {
    Segment s = cut(written, number, p.segment_packs, number == p.segments - 1);
    return s.packs * PACK_SIZE + s.edges;
}

vec2 scaling_for(inout Segment s) {
    Partial mine = exchanged(UNIT, s.row * p.segments, s.live ? p.segments : 0);
#ifdef COHERENT
    if (has_failed) s.live = false, s.packs = 0, s.edges = 0;
#endif
    return scaling_of(merge_received(mine, leading[0], p.row_length));
}

void write_unit(uint unit) {
    written = with_operands(segment_at(unit));
    apply(written);
}

void main() {
    uint unit = UNIT - p.lag;
#ifdef COHERENT
    do {
        write_unit(unit);
        unit = next_turn(UNIT, unit);
    } while (unit != NONE);
#else
    write_unit(unit);
#endif
}
