// The push constants that each include needs. A shader's block lists those of the includes that it
// takes, and then its own. An operand's <name>_pitch leads from one sample's values to the next's.

// common/view.glsl
#define VIEW_PUSH uint view_0, view_1, view_2, view_3, view_4, view_5;
// common/input.glsl and common/sum.glsl, with what they have of VIEW_PUSH
#define INPUT_PUSH uint view_0, view_1, view_2, view_3, x_at, pre_bias_at, pre_bias_pitch, residual_at, sum_at;
// common/affine.glsl
#define AFFINE_PUSH uint y_at, weight_at, weight_pitch, bias_at, bias_pitch; float eps, activation_a, activation_b;
// softmax/scores.glsl
#define SCORE_PUSH VIEW_PUSH uint x_at; float scale; BROADCAST_PUSH(mask)

// rows/traversal.glsl
#define ROW_PUSH uint first, end, row_length, segments, segment_packs;
// rows/channels.glsl
#define CHANNEL_PUSH uint groups, group_channels, plane, plane_multiplier, sample_rows, samples;
// columns/traversal.glsl
#define COLUMN_PUSH uint first, end, height, width, tile_width, slab_rows, sweep_rows, cell_width;
// and its PER_CHANNEL
#define COLUMN_CHANNEL_PUSH uint plane, sample_rows, samples;
