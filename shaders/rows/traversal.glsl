// Rows: runs of p.row_length neighbouring elements with the same statistics. A row is cut into
// segments, one to a team. Its aligned body moves in packs; a RAGGED row's head and tail, one by one.
// Needs: ROW_PUSH. Gives: `Segment`, and the indices of its packs and edges.

#include "common/team.glsl"

layout(constant_id = 16) const uint PACKS = 1;  // that an invocation holds at once
layout(constant_id = 17) const bool RAGGED = false;
layout(constant_id = 18) const bool SEGMENTED = false;
// Starts at the end, which the pass before left in the cache.
layout(constant_id = 22) const bool BACKWARDS = false;
// Every member has PACKS packs of every segment, so none needs a mask.
layout(constant_id = 82) const bool FULL_SEGMENTS = false;

// A shader that has a quicker way defines this first.
#ifndef row_of
#define row_of(unit) ((unit) / p.segments)
#endif

// The p.group_rows rows of a group lie p.groups rows apart. These are macros, since a shader that does not use
// them lacks those push constants. A reduction whose groups are single rows defines all three first.
#ifndef group_of
#define group_of(s) (s.row / (p.groups * p.group_rows) * p.groups + s.row % p.groups)
#define row_in_group(s) (s.row / p.groups % p.group_rows)
#define partial_index(s, number) (group_of(s) * p.partial_count + number)
#endif

// The head and the tail have fewer than PACK_SIZE elements each.
const uint EDGES = RAGGED ? (2 * PACK_SIZE - 3 + TEAM) / TEAM : 0;

struct Segment {
    bool live;
    uint row, number;
    uint start;  // of the row
    uint channel, sample_index;  // set by with_operands
    uint body, packs;
    uint head, edges, tail;  // elements in the head, in head and tail; where the tail starts
};

// Part `number` of a row, when its packs are dealt out `most` to a part.
Segment cut(Segment s, uint number, uint most, bool last) {
    uint head = RAGGED ? min(-s.start % PACK_SIZE, p.row_length) : 0;
    uint packs = (p.row_length - head) / PACK_SIZE;
    uint skipped = FULL_SEGMENTS ? number * most : min(number * most, packs);
    s.number = number;
    s.body = s.start + head + skipped * PACK_SIZE;
    s.packs = !s.live ? 0 : FULL_SEGMENTS ? most : min(packs - skipped, most);
    s.tail = s.start + head + packs * PACK_SIZE;
    s.head = number == 0 ? head : 0;
    s.edges = s.live ? s.head + (last ? s.start + p.row_length - s.tail : 0) : 0;
    return s;
}

Segment whole_row(Segment s) { return SEGMENTED ? cut(s, 0, p.row_length, true) : s; }

// Idle teams take the last unit's indices, which are safe to read, and have no elements.
Segment segment_at(uint unit) {
    Segment s;
    s.live = unit - p.first < p.end - p.first;
    if (!s.live) unit = p.end - 1;
    if (BACKWARDS) unit = p.first + (p.end - 1 - unit);
    s.row = SEGMENTED ? row_of(unit) : unit;
    s.start = s.row * p.row_length;
    uint number = SEGMENTED ? unit - s.row * p.segments : 0;
    return cut(s, number, p.segment_packs, !SEGMENTED || number == p.segments - 1);
}

Segment my_segment() { return segment_at(UNIT); }

// Past the end this is the last pack again. A load under a condition would wait for the one
// before it; these are all in flight together. The segment must have a pack.
uint pack_index(Segment s, uint pack) { return s.body + (FULL_SEGMENTS ? pack : min(pack, s.packs - 1)) * PACK_SIZE; }

// The same for a pass that writes, where `first` is the first of the packs that a member loads together.
// In place it repeats that one, and so loads nothing unless that exists.
uint held_index(Segment s, uint first, uint pack) {
    return pack_index(s, IN_PLACE && !FULL_SEGMENTS && pack >= s.packs ? first : pack);
}

bool may_hold(Segment s) { return IN_PLACE ? MEMBER < s.packs : s.packs > 0; }

bool has_pack(Segment s, uint pack) { return FULL_SEGMENTS ? s.live : pack < s.packs; }

uint edge_index(Segment s, uint edge) { return edge < s.head ? s.start + edge : s.tail + edge - s.head; }
