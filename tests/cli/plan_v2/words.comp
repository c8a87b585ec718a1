#version 450
// A stand-in, beside those of plan_v1. It writes its push words out.

layout(local_size_x = 9) in;
layout(binding = 3) writeonly buffer Y { uint y[]; };
layout(push_constant) uniform Push { uint words[9]; };

void main() { y[gl_LocalInvocationIndex] = words[gl_LocalInvocationIndex]; }
