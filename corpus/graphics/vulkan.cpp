// Ways in which a Vulkan program ends. Usage: vulkan main|global|elf|submitting|compiling
#include <unistd.h>
#include <vulkan/vulkan.h>

#include <atomic>
#include <string>
#include <thread>

#include "protect.h"
#include "shader.h"

static void must(VkResult result) {
    if (result != VK_SUCCESS) fprintf(stderr, "error %d\n", result), abort();
}

static VkInstance instance;
static VkDevice device;
static VkQueue queue;
static VkShaderModule module;
static VkPipelineLayout layout;
static VkCommandPool pool;
static VkCommandBuffer commands;
static VkPipeline pipeline;

// A new constant keeps the driver's caches from answering.
static VkPipeline compile(uint32_t constant) {
    VkSpecializationMapEntry entry{0, 0, sizeof constant};
    VkSpecializationInfo constants{1, &entry, sizeof constant, &constant};
    VkComputePipelineCreateInfo info{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
    info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
    info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    info.stage.module = module;
    info.stage.pName = "main";
    info.stage.pSpecializationInfo = &constants;
    info.layout = layout;
    VkPipeline made;
    must(vkCreateComputePipelines(device, nullptr, 1, &info, nullptr, &made));
    return made;
}

static void start() {
    VkInstanceCreateInfo instance_info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
    must(vkCreateInstance(&instance_info, nullptr, &instance));
    uint32_t count = 1;
    VkPhysicalDevice card;
    VkPhysicalDeviceProperties properties;
    vkEnumeratePhysicalDevices(instance, &count, &card);
    vkGetPhysicalDeviceProperties(card, &properties);
    dprintf(STDOUT_FILENO, "%s\n", properties.deviceName);

    float priority = 1;
    VkDeviceQueueCreateInfo queue_info{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, 0, 1, &priority};
    VkDeviceCreateInfo device_info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, nullptr, 0, 1, &queue_info};
    must(vkCreateDevice(card, &device_info, nullptr, &device));
    vkGetDeviceQueue(device, 0, 0, &queue);
    VkShaderModuleCreateInfo module_info{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, sizeof SHADER, SHADER};
    must(vkCreateShaderModule(device, &module_info, nullptr, &module));
    VkPipelineLayoutCreateInfo layout_info{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO};
    must(vkCreatePipelineLayout(device, &layout_info, nullptr, &layout));
    pipeline = compile(1);

    VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    must(vkCreateCommandPool(device, &pool_info, nullptr, &pool));
    VkCommandBufferAllocateInfo commands_info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool, {}, 1};
    must(vkAllocateCommandBuffers(device, &commands_info, &commands));
    VkCommandBufferBeginInfo begin_info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    must(vkBeginCommandBuffer(commands, &begin_info));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdDispatch(commands, 4, 1, 1);
    must(vkEndCommandBuffer(commands));
}

static void submit() {
    VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO};
    info.commandBufferCount = 1;
    info.pCommandBuffers = &commands;
    must(vkQueueSubmit(queue, 1, &info, nullptr));
    must(vkQueueWaitIdle(queue));
}

static void stop() {
    submit();
    vkDestroyCommandPool(device, pool, nullptr);
    vkDestroyPipeline(device, pipeline, nullptr);
    vkDestroyPipelineLayout(device, layout, nullptr);
    vkDestroyDevice(device, nullptr);
    vkDestroyInstance(instance, nullptr);
}

static void compile_another(unsigned constant) { vkDestroyPipeline(device, compile(constant), nullptr); }
static void start_worker() {}

#include "endings.h"
