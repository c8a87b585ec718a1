// Dispatches that are recorded once, into secondary command buffers, and then run many times.
#include <algorithm>

#include "queue.hpp"

namespace vknorm {

namespace {

// What the programs that were recorded together share, and all that their commands refer to.
struct Shared {
    std::shared_ptr<vk::Device> device;
    nanobind::object spans;
    std::vector<std::shared_ptr<const void>> held;
    Descriptors descriptors;
    vk::UniqueCommandPool pool;
};

bool has_uniform_block(const std::shared_ptr<const Dispatch>& dispatch) {
    const auto& bindings = dispatch->pipeline->bindings;
    return std::any_of(bindings.begin(), bindings.end(), [](const Pipeline::Binding& binding) {
        return vk::DescriptorType(std::get<2>(binding)) == vk::DescriptorType::eUniformBuffer;
    });
}

}  // namespace

struct Recorded {
    std::shared_ptr<Shared> shared;
    vk::CommandBuffer commands;
    std::vector<const Span*> spans;
    std::vector<Use> first_uses;  // before its first barrier
    Order at_end;
    uint64_t barriers = 0, dispatches = 0;
};

std::vector<Program> Queue::record(const std::vector<const Program*>& programs, nanobind::list spans,
                                   std::string_view push) {
    const auto& device = *context_->device;
    auto shared = counted(new Shared{context_->device, nanobind::tuple(spans)}, census.sequences);
    shared->pool = device.createCommandPoolUnique({{}, context_->family});
    std::vector<Program> made;
    for (const auto* program : programs) {
        const auto& all = program->dispatches;
        auto recorded = std::make_shared<Recorded>(Recorded{shared});
        auto& commands = recorded->commands;
        vk::CommandBufferAllocateInfo one(*shared->pool, vk::CommandBufferLevel::eSecondary, 1);
        kp::check(device.allocateCommandBuffers(&one, &commands));
        vk::CommandBufferInheritanceInfo nothing;
        commands.begin({vk::CommandBufferUsageFlagBits::eSimultaneousUse, &nothing});
        auto order = Order::apart(order_.reads_uniforms() || std::any_of(all.begin(), all.end(), has_uniform_block));
        for (const auto& dispatch : all) {
            uses_.clear();
            for (const auto& [slot, start, bytes, written, image] : dispatch->ranges) {
                if (slot < 0 || image >= 0) throw std::invalid_argument("zeros and images do not last");
                const auto& span = span_in(spans, slot);
                uses_.push_back({span.range(start, bytes), written});
                recorded->spans.push_back(&span);
            }
            for (auto place : dispatch->addresses)
                if (place.first >= 0) throw std::invalid_argument("addresses in uniform blocks do not last");
            describe(*dispatch, {}, shared->descriptors);
            find_addresses(*dispatch, spans);
            recorded->barriers += order.admit(commands, Stage::eComputeShader, uses_);
            if (!recorded->barriers)
                recorded->first_uses.insert(recorded->first_uses.end(), uses_.begin(), uses_.end());
            launch(commands, *dispatch, push);
            shared->held.push_back(dispatch);
        }
        commands.end();
        auto& used = recorded->spans;
        std::sort(used.begin(), used.end(), std::less<>());
        used.erase(std::unique(used.begin(), used.end()), used.end());
        for (const auto* span : used) shared->held.push_back(span->buffer->tensor);
        recorded->at_end = std::move(order);
        recorded->dispatches = all.size();
        made.push_back({{}, std::move(recorded)});
    }
    return made;
}

void Queue::replay(const std::shared_ptr<const Recorded>& recorded) {
    auto& open = batch();
    open.held.push_back(recorded);
    for (const auto* span : recorded->spans) span->used = submitted + 1;
    if (recorded->at_end.reads_uniforms()) order_.expect_uniforms();
    order(Stage::eComputeShader, recorded->first_uses);
    open.commands.executeCommands(recorded->commands);
    // A barrier in there also waits for every dispatch before it in the queue.
    if (recorded->barriers) order_ = recorded->at_end;
    barriers += recorded->barriers;
    dispatches += recorded->dispatches;
}

}  // namespace vknorm
