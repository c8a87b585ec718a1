"""Shaders: compiling GLSL, and reading what a module declares. No Vulkan here."""
