// Where a reduction's results go: partial statistics, or the two outputs of `moments`.
// Needs STATS_SLOT and VAR_SLOT.

layout(constant_id = 5) const bool MOMENTS = false;

layout(binding = STATS_SLOT) buffer stats4 { vec4 stats_quads[]; };
layout(binding = STATS_SLOT) buffer mean1 { float mean_words[]; };
layout(binding = VAR_SLOT) buffer var1 { float var_words[]; };

void publish(uint index, Stat s) {
    if (MOMENTS) {
        mean_words[index + p.mean_at] = s.high + s.low;
        var_words[index + p.var_at] = s.spread;
    } else {
        stats_quads[index + p.stats_at] = vec4(s.count, s.high, s.low, s.spread);
    }
}
