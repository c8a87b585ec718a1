// Recording the plan's dispatches, and waiting for them.
#pragma once

#include "device.h"

static void barrier(VkCommandBuffer commands, VkPipelineStageFlags next, VkAccessFlags access) {
    VkMemoryBarrier memory = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT, .dstAccessMask = access};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, next, 0, 1, &memory, 0,
                         NULL, 0, NULL);
}

static void bind_buffers(VkDevice device, VkCommandBuffer commands, VkDescriptorPool pool,
                         const Dispatch *dispatch) {
    const Pipeline *pipeline = dispatch->pipeline;
    VkDescriptorSetAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, .descriptorPool = pool,
        .descriptorSetCount = pipeline->set_count, .pSetLayouts = pipeline->set_layouts};
    VkDescriptorSet sets[MOST_SETS];
    CHECK(vkAllocateDescriptorSets(device, &allocation, sets));
    for (uint32_t i = 0; i < pipeline->binding_count; i++) {
        Range range = dispatch->ranges[i];
        VkWriteDescriptorSet write = {
            .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
            .dstSet = sets[pipeline->places[i].set], .dstBinding = pipeline->places[i].binding,
            .descriptorCount = 1, .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
            .pBufferInfo = &(VkDescriptorBufferInfo){range.buffer->handle, range.offset, range.size}};
        vkUpdateDescriptorSets(device, 1, &write, 0, NULL);
    }
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->layout, 0,
                            pipeline->set_count, sets, 0, NULL);
}

static void record(VkDevice device, VkCommandBuffer commands, VkDescriptorPool pool,
                   const Dispatch *dispatch) {
    const Pipeline *pipeline = dispatch->pipeline;
    if (dispatch->barrier)
        barrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
    if (pipeline->set_count) bind_buffers(device, commands, pool, dispatch);
    if (pipeline->push_size)
        vkCmdPushConstants(commands, pipeline->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                           pipeline->push_size, dispatch->push);
    vkCmdDispatch(commands, dispatch->grid[0], dispatch->grid[1], dispatch->grid[2]);
}

static VkDescriptorPool create_descriptor_pool(VkDevice device, const Plan *plan) {
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};  // it may not be empty
    for (uint32_t i = 0; i < plan->dispatch_count; i++)
        size.descriptorCount += plan->dispatches[i].pipeline->binding_count;
    VkDescriptorPoolCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = MOST_SETS * plan->dispatch_count, .poolSizeCount = 1, .pPoolSizes = &size};
    VkDescriptorPool pool;
    CHECK(vkCreateDescriptorPool(device, &info, NULL, &pool));
    return pool;
}

static void run(const Device *device, const Plan *plan) {
    VkDescriptorPool descriptors = create_descriptor_pool(device->handle, plan);
    VkCommandPoolCreateInfo pool_info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = device->family};
    VkCommandPool pool;
    CHECK(vkCreateCommandPool(device->handle, &pool_info, NULL, &pool));
    VkQueue queue;
    vkGetDeviceQueue(device->handle, device->family, 0, &queue);

    for (const Dispatch *next = plan->dispatches, *end = next + plan->dispatch_count; next < end;) {
        VkCommandBufferAllocateInfo allocation = {
            .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
            .commandPool = pool, .commandBufferCount = 1};
        VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
        VkCommandBuffer commands;
        CHECK(vkAllocateCommandBuffers(device->handle, &allocation, &commands));
        CHECK(vkBeginCommandBuffer(commands, &begin));
        do record(device->handle, commands, descriptors, next++);
        while (next < end && !next->new_submission);
        if (next == end) barrier(commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
        CHECK(vkEndCommandBuffer(commands));
        VkSubmitInfo submission = {
            .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
            .commandBufferCount = 1, .pCommandBuffers = &commands};
        CHECK(vkQueueSubmit(queue, 1, &submission, VK_NULL_HANDLE));
    }
    CHECK(vkQueueWaitIdle(queue));
    vkDestroyCommandPool(device->handle, pool, NULL);
    vkDestroyDescriptorPool(device->handle, descriptors, NULL);
}
