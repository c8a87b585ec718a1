// The plan's buffers, and the files that fill and receive them.
#pragma once

#include "device.h"

// Every device has memory that is mapped and coherent. On a discrete GPU, an engine would keep
// its tensors in device-local memory instead.
static void create_buffer(const Device *device, Buffer *buffer) {
    if (!buffer->size) fail("%s has a size of 0", buffer->name);
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = buffer->size, .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    CHECK(vkCreateBuffer(device->handle, &info, NULL, &buffer->handle));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(device->physical, &memory);
    VkFlags wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) ||
           (memory.memoryTypes[type].propertyFlags & wanted) != wanted ||
           memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size < buffer->size)
        if (++type == memory.memoryTypeCount)
            fail("the device cannot map %" PRIu64 " bytes for %s", buffer->size, buffer->name);
    VkMemoryAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .allocationSize = needs.size, .memoryTypeIndex = type};
    CHECK(vkAllocateMemory(device->handle, &allocation, NULL, &buffer->memory));
    CHECK(vkBindBufferMemory(device->handle, buffer->handle, buffer->memory, 0));
    CHECK(vkMapMemory(device->handle, buffer->memory, 0, VK_WHOLE_SIZE, 0, &buffer->mapped));
    // No plan needs this. All ones is NaN in each float, so an element left unwritten shows.
    memset(buffer->mapped, 0xff, buffer->size);
}

static void load(const Buffer *buffer) {
    if (has_role(buffer, "output") || has_role(buffer, "scratch")) return;
    const char *path = buffer->input ? buffer->input : buffer->stored;
    if (!path) fail("the plan needs -i %s FILE", buffer->name);
    size_t size;
    void *content = read_file(path, &size);
    if (size != buffer->bytes)
        fail("%s has %zu bytes, and %s needs %" PRIu64, path, size, buffer->name, buffer->bytes);
    memcpy(buffer->mapped, content, size);
    free(content);
}

static void save(const Buffer *buffer) {
    if (!buffer->output) return;
    FILE *file = fopen(buffer->output, "wb");
    if (!file || fwrite(buffer->mapped, 1, buffer->bytes, file) != buffer->bytes || fclose(file))
        fail("cannot write %s", buffer->output);
}

static void destroy_buffer(VkDevice device, const Buffer *buffer) {
    vkDestroyBuffer(device, buffer->handle, NULL);
    vkFreeMemory(device, buffer->memory, NULL);
}
