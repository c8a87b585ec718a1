"""(problem, target) -> a plan, as plain data. No Vulkan, so any size and device can be planned."""
