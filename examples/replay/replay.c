// Replays a folder that `vknorm export` wrote, with nothing but Vulkan and cJSON.
//
//     cc -O2 replay.c -o replay -lvulkan -lcjson
//     ./replay exported -i x x.bin -i weight weight.bin -o out y.bin
//
// A .bin file holds a tensor's elements and nothing else, as NumPy's `tofile` writes them.
// An engine would create everything once, and then only submit.

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cjson/cJSON.h>
#include <vulkan/vulkan.h>

#define USAGE "usage: replay DIR [-d PART_OF_DEVICE_NAME] [-i BUFFER FILE]... [-o BUFFER FILE]..."
#define CHECK(call) check(call, #call)

typedef struct {
    const cJSON *json;
    const char *input, *output;  // paths
    VkBuffer handle;
    VkDeviceMemory memory;
    void *mapped;
} Buffer;

typedef struct {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline handle;
} Pipeline;

typedef struct {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    uint32_t family;
    Buffer *buffers;
    Pipeline *pipelines;
    uint32_t buffer_count, pipeline_count;
} Engine;

// ---- Errors, files and JSON

static _Noreturn void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("replay: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static void check(VkResult result, const char *call) {
    if (result < 0) fail("%.*s gave VkResult %d", (int)strcspn(call, "("), call, result);
}

static void *zeros(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);  // one more, to end a string
    if (!memory) fail("out of memory");
    return memory;
}

static void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    bool readable = file && (fgetc(file) != EOF || !ferror(file));  // a folder opens too
    long end = readable && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    if (end < 0) fail("cannot read %s", path);
    *size = (size_t)end;
    void *content = zeros(*size, 1);
    rewind(file);
    if (fread(content, 1, *size, file) != *size) fail("cannot read %s", path);
    fclose(file);
    return content;
}

static void *read_from(const char *folder, const char *name, size_t *size) {
    size_t length = strlen(folder) + strlen(name) + 2;
    char *path = zeros(length, 1);
    snprintf(path, length, "%s/%s", folder, name);
    void *content = read_file(path, size);
    free(path);
    return content;
}

static const cJSON *field(const cJSON *object, const char *key) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(object, key);
    if (!value) fail("plan.json lacks \"%s\"", key);
    return value;
}

static bool is(const cJSON *object, const char *key, const char *text) {
    const char *value = cJSON_GetStringValue(field(object, key));
    return value && !strcmp(value, text);
}

static const char *text(const cJSON *object, const char *key) {
    if (!cJSON_IsString(field(object, key))) fail("\"%s\" must be a string", key);
    return field(object, key)->valuestring;
}

// cJSON's `valueint` stops at 2^31 - 1, and push words and sizes go beyond.
static uint64_t integer(const cJSON *value) {
    if (!cJSON_IsNumber(value) || value->valuedouble < 0 || value->valuedouble > 0x1p53)
        fail("plan.json has something else where a count belongs");
    return (uint64_t)value->valuedouble;
}

static uint64_t number(const cJSON *object, const char *key) { return integer(field(object, key)); }

static uint32_t element(const cJSON *object, const char *key, int index) {
    return (uint32_t)integer(cJSON_GetArrayItem(field(object, key), index));
}

static uint32_t length(const cJSON *object, const char *key) {
    return (uint32_t)cJSON_GetArraySize(field(object, key));
}

static uint32_t index_below(const cJSON *object, const char *key, uint32_t count) {
    if (number(object, key) >= count) fail("plan.json refers to a %s that it lacks", key);
    return (uint32_t)number(object, key);
}

static uint32_t *words(const cJSON *object, const char *key) {
    uint32_t *result = zeros(length(object, key), sizeof *result);
    for (uint32_t i = 0; i < length(object, key); i++) result[i] = element(object, key, (int)i);
    return result;
}

static cJSON *read_plan(const char *folder) {
    size_t size;
    char *content = read_from(folder, "plan.json", &size);
    cJSON *plan = cJSON_Parse(content);
    free(content);
    if (!cJSON_HasObjectItem(plan, "format") || !is(plan, "format", "vknorm-plan"))
        fail("%s/plan.json is not a vknorm plan", folder);
    if (number(plan, "version") != 1)
        fail("the plan has version %u, and this program reads only 1",
             (unsigned)number(plan, "version"));
    return plan;
}

// ---- The device

static bool lists(const VkExtensionProperties *extensions, uint32_t count, const char *name) {
    for (uint32_t i = 0; i < count; i++)
        if (!strcmp(extensions[i].extensionName, name)) return true;
    return false;
}

static uint32_t vulkan_version(const cJSON *needs) {
    return VK_MAKE_API_VERSION(0, element(needs, "vulkan_version", 0),
                               element(needs, "vulkan_version", 1), 0);
}

// Returns the first requirement that the device does not meet, or NULL.
static const char *unmet(VkInstance instance, VkPhysicalDevice device, const cJSON *needs) {
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(device, &properties);
    const VkPhysicalDeviceLimits *limits = &properties.limits;
    const struct { const char *key; uint32_t most; } offered[] = {
        {"workgroup_size", limits->maxComputeWorkGroupInvocations},
        {"workgroup_size", limits->maxComputeWorkGroupSize[0]},
        {"workgroup_count", limits->maxComputeWorkGroupCount[0]},
        {"shared_memory_size", limits->maxComputeSharedMemorySize},
        {"push_size", limits->maxPushConstantsSize},
        {"binding_count", limits->maxPerStageDescriptorStorageBuffers},
        {"binding_range", limits->maxStorageBufferRange},
    };
    if (properties.apiVersion < vulkan_version(needs)) return "vulkan_version";
    for (size_t i = 0; i < sizeof offered / sizeof *offered; i++)
        if (number(needs, offered[i].key) > offered[i].most) return offered[i].key;
    if (number(needs, "offset_alignment") % limits->minStorageBufferOffsetAlignment)
        return "offset_alignment";

    uint64_t operations = number(needs, "subgroup_operations");
    if (!operations) return NULL;
    VkPhysicalDeviceSubgroupProperties subgroups = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceProperties2 chain = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
    // Looked up, so that the program also starts with a Vulkan 1.0 loader.
    PFN_vkGetPhysicalDeviceProperties2 query = (PFN_vkGetPhysicalDeviceProperties2)
        vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceProperties2");
    if (query) query(device, &chain);
    bool met = (subgroups.supportedOperations & operations) == operations &&
               (subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT);
    return met ? NULL : "subgroup_operations";
}

static void create_instance(Engine *engine, const cJSON *needs) {
    uint32_t count;
    CHECK(vkEnumerateInstanceExtensionProperties(NULL, &count, NULL));
    VkExtensionProperties *extensions = zeros(count, sizeof *extensions);
    CHECK(vkEnumerateInstanceExtensionProperties(NULL, &count, extensions));
    // Without these the loader hides MoltenVK.
    const char *portability[] = {VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME,
                                 VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME};
    bool portable = lists(extensions, count, portability[0]) &&
                    lists(extensions, count, portability[1]);
    free(extensions);
    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = vulkan_version(needs)};
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = portable ? VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR : 0,
        .pApplicationInfo = &application,
        .enabledExtensionCount = portable ? 2 : 0,
        .ppEnabledExtensionNames = portability};
    CHECK(vkCreateInstance(&info, NULL, &engine->instance));
}

static void choose_device(Engine *engine, const cJSON *needs, const char *name) {
    VkPhysicalDevice devices[16];
    uint32_t count = 16;
    const char *lacking = NULL;
    CHECK(vkEnumeratePhysicalDevices(engine->instance, &count, devices));
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties properties;
        vkGetPhysicalDeviceProperties(devices[i], &properties);
        if (!strstr(properties.deviceName, name)) continue;
        if ((lacking = unmet(engine->instance, devices[i], needs))) continue;
        printf("device: %s\n", properties.deviceName);
        engine->physical = devices[i];
        return;
    }
    if (lacking) fail("no device meets the plan's %s", lacking);
    fail("no device has \"%s\" in its name", name);
}

static void create_device(Engine *engine) {
    VkQueueFamilyProperties families[16];
    uint32_t count = 16;
    vkGetPhysicalDeviceQueueFamilyProperties(engine->physical, &count, families);
    while (!(families[engine->family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        if (++engine->family == count) fail("the device has no compute queue");

    CHECK(vkEnumerateDeviceExtensionProperties(engine->physical, NULL, &count, NULL));
    VkExtensionProperties *extensions = zeros(count, sizeof *extensions);
    CHECK(vkEnumerateDeviceExtensionProperties(engine->physical, NULL, &count, extensions));
    const char *subset = "VK_KHR_portability_subset";
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = engine->family, .queueCount = 1, .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
        .enabledExtensionCount = lists(extensions, count, subset),
        .ppEnabledExtensionNames = &subset};
    free(extensions);
    CHECK(vkCreateDevice(engine->physical, &info, NULL, &engine->device));
}

// ---- Buffers

static Buffer *tensor_named(Engine *engine, const char *name, const char *role) {
    for (Buffer *b = engine->buffers; b < engine->buffers + engine->buffer_count; b++)
        if (is(b->json, "name", name) && (is(b->json, "role", role) || is(b->json, "role", "inout")))
            return b;
    fail("the plan has no %s called %s", role, name);
}

// The bytes of a tensor's elements, without the buffer's padding.
static size_t tensor_bytes(const cJSON *json) {
    size_t bytes = is(json, "dtype", "float32") ? 4 : is(json, "dtype", "bool") ? 1 : 2;
    for (uint32_t i = 0; i < length(json, "shape"); i++) bytes *= element(json, "shape", (int)i);
    if (bytes > number(json, "size")) fail("%s does not fit its buffer", text(json, "name"));
    return bytes;
}

// Every device has memory that is mapped and coherent. On a discrete GPU, an engine would keep
// its tensors in device-local memory instead.
static void create_buffer(const Engine *engine, Buffer *buffer) {
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = number(buffer->json, "size"), .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    CHECK(vkCreateBuffer(engine->device, &info, NULL, &buffer->handle));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(engine->device, buffer->handle, &needs);
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(engine->physical, &memory);
    VkFlags wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) ||
           (memory.memoryTypes[type].propertyFlags & wanted) != wanted)
        if (++type == memory.memoryTypeCount) fail("the device has no memory to map");
    VkMemoryAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .allocationSize = needs.size, .memoryTypeIndex = type};
    CHECK(vkAllocateMemory(engine->device, &allocation, NULL, &buffer->memory));
    CHECK(vkBindBufferMemory(engine->device, buffer->handle, buffer->memory, 0));
    CHECK(vkMapMemory(engine->device, buffer->memory, 0, VK_WHOLE_SIZE, 0, &buffer->mapped));
    // No plan needs this. All ones is NaN in each dtype, so an element left unwritten shows.
    memset(buffer->mapped, 0xff, info.size);
}

static void load(const Buffer *buffer) {
    const cJSON *json = buffer->json;
    if (!is(json, "role", "input") && !is(json, "role", "inout")) return;
    if (!buffer->input) fail("the plan needs -i %s FILE", text(json, "name"));
    size_t size;
    void *content = read_file(buffer->input, &size);
    if (size != tensor_bytes(json))
        fail("%s has %zu bytes, and %s needs %zu", buffer->input, size, text(json, "name"),
             tensor_bytes(json));
    memcpy(buffer->mapped, content, size);
    free(content);
}

static void save(const Buffer *buffer) {
    if (!buffer->output) return;
    size_t size = tensor_bytes(buffer->json);
    FILE *file = fopen(buffer->output, "wb");
    if (!file || fwrite(buffer->mapped, 1, size, file) != size || fclose(file))
        fail("cannot write %s", buffer->output);
}

// ---- Pipelines

static void create_layouts(VkDevice device, const cJSON *json, Pipeline *pipeline) {
    uint32_t count = (uint32_t)number(json, "binding_count");
    VkDescriptorSetLayoutBinding *bindings = zeros(count, sizeof *bindings);
    for (uint32_t i = 0; i < count; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){
            i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = count, .pBindings = bindings};
    CHECK(vkCreateDescriptorSetLayout(device, &set, NULL, &pipeline->set_layout));
    free(bindings);
    VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0, (uint32_t)number(json, "push_size")};
    VkPipelineLayoutCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1, .pSetLayouts = &pipeline->set_layout,
        .pushConstantRangeCount = 1, .pPushConstantRanges = &push};
    CHECK(vkCreatePipelineLayout(device, &info, NULL, &pipeline->layout));
}

static Pipeline create_pipeline(VkDevice device, const char *folder, const cJSON *json) {
    Pipeline pipeline;
    create_layouts(device, json, &pipeline);

    size_t size;
    uint32_t *code = read_from(folder, text(json, "module"), &size);
    if (size < 20 || size % 4 || code[0] != 0x07230203)
        fail("%s is not SPIR-V", text(json, "module"));
    VkShaderModuleCreateInfo source = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = code};
    VkShaderModule module;
    CHECK(vkCreateShaderModule(device, &source, NULL, &module));

    uint32_t count = length(json, "constants"), *constants = words(json, "constants");
    VkSpecializationMapEntry *entries = zeros(count, sizeof *entries);
    for (uint32_t id = 0; id < count; id++) entries[id] = (VkSpecializationMapEntry){id, 4 * id, 4};
    VkSpecializationInfo specialization = {count, entries, 4 * count, constants};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main",
                  .pSpecializationInfo = &specialization},
        .layout = pipeline.layout};
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline.handle));
    vkDestroyShaderModule(device, module, NULL);
    free(entries);
    free(constants);
    free(code);
    return pipeline;
}

// ---- Dispatches

static void barrier(VkCommandBuffer commands, VkPipelineStageFlags next, VkAccessFlags access) {
    VkMemoryBarrier memory = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT, .dstAccessMask = access};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, next, 0, 1, &memory, 0,
                         NULL, 0, NULL);
}

static void record(const Engine *engine, VkCommandBuffer commands, VkDescriptorPool pool,
                   const cJSON *dispatch) {
    const Pipeline *pipeline =
        &engine->pipelines[index_below(dispatch, "pipeline", engine->pipeline_count)];
    VkDescriptorSetAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
        .descriptorPool = pool, .descriptorSetCount = 1, .pSetLayouts = &pipeline->set_layout};
    VkDescriptorSet set;
    CHECK(vkAllocateDescriptorSets(engine->device, &allocation, &set));
    const cJSON *binding;
    uint32_t slot = 0;
    cJSON_ArrayForEach(binding, field(dispatch, "bindings")) {
        VkDescriptorBufferInfo range = {
            engine->buffers[index_below(binding, "buffer", engine->buffer_count)].handle,
            number(binding, "offset"), number(binding, "range")};
        VkWriteDescriptorSet write = {
            .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
            .dstSet = set, .dstBinding = slot++, .descriptorCount = 1,
            .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, .pBufferInfo = &range};
        vkUpdateDescriptorSets(engine->device, 1, &write, 0, NULL);
    }

    if (cJSON_IsTrue(field(dispatch, "barrier")))
        barrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->layout, 0, 1, &set,
                            0, NULL);
    uint32_t *push = words(dispatch, "push");
    vkCmdPushConstants(commands, pipeline->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       4 * length(dispatch, "push"), push);
    free(push);
    vkCmdDispatch(commands, element(dispatch, "grid", 0), element(dispatch, "grid", 1),
                  element(dispatch, "grid", 2));
}

static void run(const Engine *engine, const cJSON *plan) {
    uint32_t sets = length(plan, "dispatches");
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                 sets * (uint32_t)number(field(plan, "requires"), "binding_count")};
    VkDescriptorPoolCreateInfo descriptor_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = sets, .poolSizeCount = 1, .pPoolSizes = &size};
    VkDescriptorPool descriptors;
    CHECK(vkCreateDescriptorPool(engine->device, &descriptor_info, NULL, &descriptors));
    VkCommandPoolCreateInfo pool_info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = engine->family};
    VkCommandPool pool;
    CHECK(vkCreateCommandPool(engine->device, &pool_info, NULL, &pool));
    VkQueue queue;
    vkGetDeviceQueue(engine->device, engine->family, 0, &queue);

    for (const cJSON *dispatch = field(plan, "dispatches")->child; dispatch;) {
        VkCommandBufferAllocateInfo allocation = {
            .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
            .commandPool = pool, .commandBufferCount = 1};
        VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
        VkCommandBuffer commands;
        CHECK(vkAllocateCommandBuffers(engine->device, &allocation, &commands));
        CHECK(vkBeginCommandBuffer(commands, &begin));
        do {
            record(engine, commands, descriptors, dispatch);
            dispatch = dispatch->next;
        } while (dispatch && !cJSON_IsTrue(field(dispatch, "new_submission")));
        if (!dispatch) barrier(commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
        CHECK(vkEndCommandBuffer(commands));
        VkSubmitInfo submission = {
            .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
            .commandBufferCount = 1, .pCommandBuffers = &commands};
        CHECK(vkQueueSubmit(queue, 1, &submission, VK_NULL_HANDLE));
    }
    CHECK(vkQueueWaitIdle(queue));
    vkDestroyCommandPool(engine->device, pool, NULL);
    vkDestroyDescriptorPool(engine->device, descriptors, NULL);
}

static void destroy(Engine *engine) {
    for (uint32_t i = 0; i < engine->pipeline_count; i++) {
        vkDestroyPipeline(engine->device, engine->pipelines[i].handle, NULL);
        vkDestroyPipelineLayout(engine->device, engine->pipelines[i].layout, NULL);
        vkDestroyDescriptorSetLayout(engine->device, engine->pipelines[i].set_layout, NULL);
    }
    for (uint32_t i = 0; i < engine->buffer_count; i++) {
        vkDestroyBuffer(engine->device, engine->buffers[i].handle, NULL);
        vkFreeMemory(engine->device, engine->buffers[i].memory, NULL);
    }
    vkDestroyDevice(engine->device, NULL);
    vkDestroyInstance(engine->instance, NULL);
    free(engine->pipelines);
    free(engine->buffers);
}

int main(int argc, char **argv) {
    if (argc < 2 || argv[1][0] == '-') fail(USAGE);
    const char *folder = argv[1], *device_name = "";
    cJSON *plan = read_plan(folder);
    Engine engine = {.buffer_count = length(plan, "buffers"),
                     .pipeline_count = length(plan, "pipelines")};
    engine.buffers = zeros(engine.buffer_count, sizeof(Buffer));
    engine.pipelines = zeros(engine.pipeline_count, sizeof(Pipeline));
    for (uint32_t i = 0; i < engine.buffer_count; i++)
        engine.buffers[i].json = cJSON_GetArrayItem(field(plan, "buffers"), (int)i);

    for (int i = 2; i < argc; i += strcmp(argv[i], "-d") ? 3 : 2) {
        if (!strcmp(argv[i], "-d") && i + 1 < argc)
            device_name = argv[i + 1];
        else if (!strcmp(argv[i], "-i") && i + 2 < argc)
            tensor_named(&engine, argv[i + 1], "input")->input = argv[i + 2];
        else if (!strcmp(argv[i], "-o") && i + 2 < argc)
            tensor_named(&engine, argv[i + 1], "output")->output = argv[i + 2];
        else
            fail(USAGE);
    }

    create_instance(&engine, field(plan, "requires"));
    choose_device(&engine, field(plan, "requires"), device_name);
    create_device(&engine);
    for (uint32_t i = 0; i < engine.buffer_count; i++) {
        create_buffer(&engine, &engine.buffers[i]);
        load(&engine.buffers[i]);
    }
    for (uint32_t i = 0; i < engine.pipeline_count; i++) {
        const cJSON *json = cJSON_GetArrayItem(field(plan, "pipelines"), (int)i);
        engine.pipelines[i] = create_pipeline(engine.device, folder, json);
    }
    run(&engine, plan);
    for (uint32_t i = 0; i < engine.buffer_count; i++) save(&engine.buffers[i]);
    destroy(&engine);
    cJSON_Delete(plan);
    return EXIT_SUCCESS;
}
