// The plan's pipelines, from their SPIR-V files.
#pragma once

#include "reading.h"

// From the specification of SPIR-V.
enum { MAGIC = 0x07230203, HEADER_WORDS = 5, OP_ENTRY_POINT = 15, OP_FUNCTION_END = 56 };

// Drivers trust what they get, so a file that was cut short must not reach one.
static uint32_t *read_module(const Pipeline *pipeline, size_t *size) {
    uint32_t *code = read_file(pipeline->module, size), opcode = 0;
    if (*size < 4 * HEADER_WORDS || *size % 4 || code[0] != MAGIC)
        fail("%s is not SPIR-V", pipeline->module);
    size_t at = HEADER_WORDS, end = *size / 4;
    bool has_entry = false;
    for (size_t words; at < end && (words = code[at] >> 16) && words <= end - at; at += words)
        if ((opcode = code[at] & 0xffff) == OP_ENTRY_POINT && words > 3)
            has_entry |= same((const char *)&code[at + 3], pipeline->entry);
    if (at != end || opcode != OP_FUNCTION_END) fail("%s is damaged", pipeline->module);
    if (!has_entry) fail("%s has no entry point called %s", pipeline->module, pipeline->entry);
    return code;
}

static void create_layouts(VkDevice device, Pipeline *pipeline) {
    VkDescriptorSetLayoutBinding *bindings = zeros(pipeline->binding_count, sizeof *bindings);
    for (uint32_t set = 0; set < pipeline->set_count; set++) {
        VkDescriptorSetLayoutCreateInfo info = {
            .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .pBindings = bindings};
        for (uint32_t i = 0; i < pipeline->binding_count; i++)
            if (pipeline->places[i].set == set)
                bindings[info.bindingCount++] = (VkDescriptorSetLayoutBinding){
                    pipeline->places[i].binding, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                    VK_SHADER_STAGE_COMPUTE_BIT, NULL};
        CHECK(vkCreateDescriptorSetLayout(device, &info, NULL, &pipeline->set_layouts[set]));
    }
    free(bindings);
    VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0, pipeline->push_size};
    VkPipelineLayoutCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = pipeline->set_count, .pSetLayouts = pipeline->set_layouts,
        .pushConstantRangeCount = push.size > 0, .pPushConstantRanges = &push};
    CHECK(vkCreatePipelineLayout(device, &info, NULL, &pipeline->layout));
}

static void create_pipeline(VkDevice device, Pipeline *pipeline) {
    size_t size;
    uint32_t *code = read_module(pipeline, &size), count = pipeline->constant_count;
    VkShaderModuleCreateInfo source = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = code};
    VkShaderModule module;
    CHECK(vkCreateShaderModule(device, &source, NULL, &module));
    create_layouts(device, pipeline);

    VkSpecializationMapEntry *entries = zeros(count, sizeof *entries);
    for (uint32_t id = 0; id < count; id++) entries[id] = (VkSpecializationMapEntry){id, 4 * id, 4};
    VkSpecializationInfo specialization = {count, entries, 4 * count, pipeline->constants};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = pipeline->entry,
                  .pSpecializationInfo = &specialization},
        .layout = pipeline->layout};
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline->handle));
    vkDestroyShaderModule(device, module, NULL);
    free(entries);
    free(code);
}

static void destroy_pipeline(VkDevice device, const Pipeline *pipeline) {
    vkDestroyPipeline(device, pipeline->handle, NULL);
    vkDestroyPipelineLayout(device, pipeline->layout, NULL);
    for (uint32_t set = 0; set < pipeline->set_count; set++)
        vkDestroyDescriptorSetLayout(device, pipeline->set_layouts[set], NULL);
}
