/* Stands in for the Vulkan loader, and makes one chosen call fail. The tests set the variables. */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan.h>

const char *chosen = ""; /* the function that fails */
int countdown = -1;      /* its calls that succeed first; negative once it has failed */
int failure;             /* its result */
int stalled, naps;       /* while `stalled`, no fence signals, and each wait counts a nap */
int busy, freed_early;   /* `busy` from a failure until the queue is idle; frees in that time */

/* Each takes at most six integers or pointers, and returns a VkResult. */
#define FALLIBLE(X)                                                                                \
    X(vkCreateDevice) X(vkCreateBuffer) X(vkAllocateMemory) X(vkBindBufferMemory) X(vkMapMemory)   \
    X(vkGetMemoryHostPointerPropertiesEXT) X(vkCreateShaderModule) X(vkCreateDescriptorSetLayout)  \
    X(vkCreatePipelineLayout) X(vkCreatePipelineCache) X(vkCreateComputePipelines)                 \
    X(vkCreateCommandPool) X(vkAllocateCommandBuffers) X(vkResetCommandPool)                       \
    X(vkBeginCommandBuffer) X(vkEndCommandBuffer) X(vkCreateDescriptorPool)                        \
    X(vkAllocateDescriptorSets) X(vkCreateFence) X(vkResetFences) X(vkQueueSubmit)                 \
    X(vkGetFenceStatus) X(vkWaitForFences)
#define WATCHED(W) W(vkQueueWaitIdle) W(vkFreeMemory)

typedef VkResult (*Call)(void *, void *, void *, void *, void *, void *);

static VkResult verdict(const char *name) {
    if (stalled && !strcmp(name, "vkGetFenceStatus")) return VK_NOT_READY;
    if (stalled && !strcmp(name, "vkWaitForFences")) {
        naps++;
        usleep(10000);
        return VK_TIMEOUT;
    }
    if (!strcmp(name, "vkQueueWaitIdle")) busy = 0;
    if (!strcmp(name, "vkFreeMemory")) freed_early += busy;
    if (countdown < 0 || strcmp(name, chosen) || countdown-- > 0) return VK_SUCCESS;
    busy = 1;
    return failure;
}

#define DEFINE(name)                                                                               \
    static Call real_##name;                                                                       \
    static VkResult fake_##name(void *a, void *b, void *c, void *d, void *e, void *f) {            \
        VkResult result = verdict(#name);                                                          \
        return result ? result : real_##name(a, b, c, d, e, f);                                    \
    }
FALLIBLE(DEFINE)
WATCHED(DEFINE)

static PFN_vkVoidFunction look_up(VkInstance instance, const char *wanted) {
    if (!strcmp(wanted, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)look_up;
    static PFN_vkGetInstanceProcAddr find;
    if (!find) find = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
    PFN_vkVoidFunction found = find(instance, wanted);
#define REPLACE(name)                                                                              \
    if (found && !strcmp(wanted, #name)) {                                                         \
        real_##name = (Call)found;                                                                 \
        return (PFN_vkVoidFunction)fake_##name;                                                    \
    }
    FALLIBLE(REPLACE)
    WATCHED(REPLACE)
    return found;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *wanted) {
    return look_up(instance, wanted);
}
