#include "queue.hpp"

#include <algorithm>
#include <chrono>

namespace vknorm {

namespace {

using Stage = vk::PipelineStageFlagBits;
using Access = vk::AccessFlagBits;

constexpr uint32_t SETS_PER_POOL = 128, MAX_BINDINGS = 16;
// Past this many ranges, a barrier costs less than searching them.
constexpr size_t MOST_UNORDERED = 128;

// A Kompute operation made of a closure, whose captures live until the sequence has run.
template <typename Record>
struct Op final : kp::OpBase {
    explicit Op(Record body) : body(std::move(body)) {}
    void record(const vk::CommandBuffer& commands) override { body(commands); }
    void preEval(const vk::CommandBuffer&) override {}
    void postEval(const vk::CommandBuffer&) override {}
    Record body;
};

template <typename Record>
std::shared_ptr<kp::OpBase> op(Record body) {
    return std::make_shared<Op<Record>>(std::move(body));
}

vk::AccessFlags writes(vk::PipelineStageFlags stages) {
    vk::AccessFlags access;
    if (stages & Stage::eComputeShader) access |= Access::eShaderWrite;
    if (stages & Stage::eTransfer) access |= Access::eTransferWrite;
    return access;
}

std::shared_ptr<kp::OpBase> memory_barrier(vk::PipelineStageFlags from, Stage to) {
    Access reads = to == Stage::eHost       ? Access::eHostRead
                   : to == Stage::eTransfer ? Access::eTransferRead
                                            : Access::eShaderRead;
    return op([=](vk::CommandBuffer commands) {
        vk::MemoryBarrier barrier(writes(from), writes(to) | reads);
        commands.pipelineBarrier(from, to, {}, barrier, nullptr, nullptr);
    });
}

vk::DescriptorBufferInfo locate(const Span& span, vk::DeviceSize start, vk::DeviceSize bytes) {
    auto whole = span.buffer->live()->constructDescriptorBufferInfo();
    if (span.offset + start + bytes > whole.range) throw std::out_of_range("past the buffer's end");
    return {whole.buffer, span.offset + start, bytes};
}

}  // namespace

Queue::Queue(std::shared_ptr<Context> context)
    : context_(context),
      queue_(std::make_shared<vk::Queue>(context->device->getQueue(context->family, 0))) {}

Queue::~Queue() {
    if (abandoned) return;
    // The result is ignored: a lost device is idle too.
    VULKAN_HPP_DEFAULT_DISPATCHER.vkQueueWaitIdle(static_cast<VkQueue>(*queue_));
    open_.reset();
    running_.clear();
    idle_.clear();
    if (clock_) context_->device->destroyQueryPool(clock_, NO_ALLOCATOR);
}

Queue::Batch& Queue::batch() {
    if (!open_ && !idle_.empty()) {
        open_ = std::move(idle_.back());
        idle_.pop_back();
    } else if (!open_) {
        auto* made = new kp::Sequence(context_->physical, context_->device, queue_, context_->family);
        open_.reset(new Batch{counted(made, census.sequences), {}, 0});
    }
    return *open_;
}

vk::DescriptorSet Queue::descriptor_set(vk::DescriptorSetLayout layout) {
    auto& open = batch();
    auto& device = *context_->device;
    size_t index = open.sets / SETS_PER_POOL;
    if (index == open.pools.size()) {
        vk::DescriptorPoolSize size(vk::DescriptorType::eStorageBuffer, SETS_PER_POOL * MAX_BINDINGS);
        auto pool = device.createDescriptorPoolUnique({{}, SETS_PER_POOL, 1, &size});
        open.pools.push_back(counted(new auto(std::move(pool)), census.descriptor_pools));
    }
    vk::DescriptorPool pool = open.pools[index]->get();
    if (open.sets % SETS_PER_POOL == 0) device.resetDescriptorPool(pool);
    vk::DescriptorSetAllocateInfo info(pool, 1, &layout);
    vk::DescriptorSet set;
    kp::check(device.allocateDescriptorSets(&info, &set));
    open.sets++;
    return set;
}

void Queue::order(Stage next, const std::vector<Use>& uses) {
    // By buffer and bytes, since the pool hands a dropped block out again at once.
    auto clashes = [&](const Use& a) {
        return std::any_of(unordered_.begin(), unordered_.end(), [&](const Use& b) {
            return (a.written || b.written) && a.range.buffer == b.range.buffer &&
                   a.range.offset < b.range.offset + b.range.range &&
                   b.range.offset < a.range.offset + a.range.range;
        });
    };
    // A barrier names only the next stage, so a change of stage always needs one.
    if (must_wait_ || next != last_stage_ || unordered_.size() > MOST_UNORDERED ||
        std::any_of(uses.begin(), uses.end(), clashes)) {
        // Between dispatches, the common case, name no other stage: drivers flush less.
        bool between_dispatches = last_stage_ == Stage::eComputeShader && next == last_stage_;
        vk::PipelineStageFlags from = Stage::eComputeShader;
        if (!between_dispatches) from |= Stage::eTransfer;
        batch().sequence->record(memory_barrier(from, next));
        barriers++;
        last_stage_ = next;
        must_wait_ = false;
        unordered_.clear();
    }
    unordered_.insert(unordered_.end(), uses.begin(), uses.end());
}

void Queue::run(const Program& program, const std::vector<const Span*>& spans,
                std::string_view push) {
    std::vector<Use> uses;
    for (const auto& dispatch : program.dispatches) {
        std::array<std::shared_ptr<kp::Tensor>, MAX_BINDINGS> tensors;
        std::array<vk::WriteDescriptorSet, MAX_BINDINGS> updates;
        auto set = descriptor_set(dispatch->pipeline.algorithm->setLayout());
        uses.resize(dispatch->ranges.size());
        uint32_t count = 0;
        for (const auto& [slot, start, bytes, written] : dispatch->ranges) {
            const Span* span = spans.at(slot);
            if (!span) throw std::invalid_argument("a bound slot has no buffer");
            uses[count] = {locate(*span, start, bytes), written};
            tensors.at(count) = span->buffer->tensor;
            span->used = submitted + 1;
            auto type = vk::DescriptorType::eStorageBuffer;
            updates[count] = {set, count, 0, 1, type, nullptr, &uses[count].range};
            count++;
        }
        context_->device->updateDescriptorSets(count, updates.data(), 0, nullptr);
        order(Stage::eComputeShader, uses);
        // Kompute records an operation at once, so `block` is not read after this call.
        auto block = push.substr(dispatch->push_start, dispatch->push_size);
        if (block.size() != dispatch->push_size) throw std::invalid_argument("too few push bytes");
        batch().sequence->record(op([dispatch, set, block, held = std::move(tensors)](auto c) {
            auto& algorithm = *dispatch->pipeline.algorithm;
            auto layout = algorithm.pipelineLayout();
            c.bindPipeline(vk::PipelineBindPoint::eCompute, algorithm.pipeline());
            c.bindDescriptorSets(vk::PipelineBindPoint::eCompute, layout, 0, set, nullptr);
            c.pushConstants(layout, vk::ShaderStageFlagBits::eCompute, 0, dispatch->push_size,
                            block.data());
            algorithm.setWorkgroup(dispatch->grid);
            algorithm.recordDispatch(c);
        }));
    }
}

void Queue::copy(const Span& from, const Span& to, vk::DeviceSize bytes, vk::DeviceSize start) {
    auto source = locate(from, start, bytes), target = locate(to, start, bytes);
    order(Stage::eTransfer, {{source, false}, {target, true}});
    from.used = to.used = submitted + 1;
    auto held = std::make_pair(from.buffer->tensor, to.buffer->tensor);
    batch().sequence->record(op([source, target, held](vk::CommandBuffer commands) {
        vk::BufferCopy region(source.offset, target.offset, source.range);
        commands.copyBuffer(source.buffer, target.buffer, region);
    }));
}

void Queue::timestamp(uint32_t slot) {
    if (slot > 1) throw std::out_of_range("no such timestamp");
    if (!clock_) clock_ = context_->device->createQueryPool({{}, vk::QueryType::eTimestamp, 2});
    batch().sequence->record(op([clock = clock_, slot](vk::CommandBuffer commands) {
        commands.resetQueryPool(clock, slot, 1);
        commands.writeTimestamp(Stage::eBottomOfPipe, clock, slot);
    }));
}

std::array<uint64_t, 2> Queue::timestamps() const {
    if (!clock_) throw std::runtime_error("no timestamps were written");
    std::array<uint64_t, 2> ticks{};
    kp::check(context_->device->getQueryPoolResults(clock_, 0, 2, sizeof ticks, ticks.data(),
                                                    sizeof ticks[0], vk::QueryResultFlagBits::e64));
    return ticks;
}

void Queue::submit() {
    if (!open_) return;
    // A failed submission loses its work; the batch must not be recorded into again.
    auto closing = std::move(open_);
    closing->sequence->record(memory_barrier(Stage::eComputeShader | Stage::eTransfer, Stage::eHost));
    closing->sequence->evalAsync();
    running_.push_back(std::move(closing));
    submitted++;
}

bool Queue::wait(uint64_t serial, uint64_t spin_ns, uint64_t sleep_ns) {
    if (serial > submitted) throw std::invalid_argument("that work was not submitted");
    auto spin_end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(spin_ns);
    while (completed < serial) {
        auto& sequence = *running_.front()->sequence;
        if (sequence.evalAwait(0)->isRunning() && (spin_ns || sleep_ns)) {
            nanobind::gil_scoped_release release;
            while (sequence.isRunning() && std::chrono::steady_clock::now() < spin_end)
                sequence.evalAwait(0);
            sequence.evalAwait(sleep_ns);
        }
        if (sequence.isRunning()) return false;
        idle_.push_back(std::move(running_.front()));
        running_.pop_front();
        completed++;
        idle_.back()->sets = 0;
        sequence.clear();
    }
    return true;
}

}  // namespace vknorm
