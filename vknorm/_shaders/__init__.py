"""Compiling the GLSL, and reading what the compiled modules declare. No Vulkan here."""
