#version 450
// A stand-in that counts its runs. It has no push block, and leaves sets 0 and 1 empty.

layout(local_size_x = 1) in;
layout(set = 2, binding = 5) buffer Runs { uint runs; };

void main() { runs++; }
