// A box of up to four axes, in which each operand has its own strides. Negative ones wrap round.

#define BOX_PUSH uint first, end, length_1, length_2, length_3;
#define STRIDES(name) uint name##_at, name##_0, name##_1, name##_2, name##_3;
#define INDEX(name, i) (i.x * p.name##_0 + i.y * p.name##_1 + i.z * p.name##_2 + i.w * p.name##_3)

// Where a unit starts that takes `together` neighbours along the last axis.
uvec4 place_of(uint unit, uint together, uvec3 lengths) {
    uint across = (lengths.z + together - 1) / together, line = unit / across, sheet = line / lengths.y;
    return uvec4(sheet / lengths.x, sheet % lengths.x, line % lengths.y, unit % across * together);
}
