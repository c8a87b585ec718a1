#include "queue.hpp"

#include <algorithm>
#include <chrono>

namespace vknorm {

namespace {

using Stage = vk::PipelineStageFlagBits;
using Access = vk::AccessFlagBits;

// Past this many ranges, a barrier costs less than searching them.
constexpr size_t MOST_UNORDERED = 128;
constexpr vk::DeviceSize ALIGNMENT = 256;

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

std::shared_ptr<kp::OpBase> memory_barrier(vk::PipelineStageFlags from, Stage to, bool uniforms) {
    vk::AccessFlags reads = to == Stage::eHost       ? Access::eHostRead
                            : to == Stage::eTransfer ? Access::eTransferRead
                                                     : Access::eShaderRead;
    if (uniforms && to == Stage::eComputeShader) reads |= Access::eUniformRead;
    return op([=](vk::CommandBuffer commands) {
        vk::MemoryBarrier barrier(writes(from), writes(to) | reads);
        commands.pipelineBarrier(from, to, {}, barrier, nullptr, nullptr);
    });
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
    if (sampler_) context_->device->destroySampler(sampler_, NO_ALLOCATOR);
}

Queue::Batch& Queue::batch() {
    if (!open_ && !idle_.empty()) {
        open_ = std::move(idle_.back());
        idle_.pop_back();
    } else if (!open_) {
        auto* made = new kp::Sequence(context_->physical, context_->device, queue_, context_->family);
        open_.reset(new Batch{counted(made, census.sequences), {}, {}});
    }
    return *open_;
}

// Also keeps the buffer until the open submission has run.
vk::DescriptorBufferInfo Queue::locate(const Span& span, vk::DeviceSize start, vk::DeviceSize bytes) {
    auto whole = span.buffer->live()->constructDescriptorBufferInfo();
    if (span.offset + start + bytes > whole.range) throw std::out_of_range("past the buffer's end");
    if (span.used != submitted + 1) batch().held.push_back(span.buffer->tensor);
    span.used = submitted + 1;
    return {whole.buffer, span.offset + start, bytes};
}

void Queue::keep_zeros(const Span& span, vk::DeviceSize bytes) {
    zeros_ = span;
    zeros_bytes_ = zeros_taken_ = bytes;
}

vk::DescriptorBufferInfo Queue::take_zeros(vk::DeviceSize bytes) {
    if (bytes > zeros_bytes_) throw std::out_of_range("too many zeros");
    if (zeros_taken_ + bytes > zeros_bytes_) {
        auto all = locate(zeros_, 0, zeros_bytes_);
        order(Stage::eTransfer, {{all, true}});
        batch().sequence->record(op([all](vk::CommandBuffer c) { c.fillBuffer(all.buffer, all.offset, all.range, 0); }));
        zeros_taken_ = 0;
    }
    auto taken = locate(zeros_, zeros_taken_, bytes);
    zeros_taken_ += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return taken;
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
        batch().sequence->record(memory_barrier(from, next, reads_uniforms_));
        barriers++;
        last_stage_ = next;
        must_wait_ = false;
        unordered_.clear();
    }
    unordered_.insert(unordered_.end(), uses.begin(), uses.end());
}

// Fills `sets_` from `uses_`.
void Queue::describe(const Dispatch& dispatch, const Images& images) {
    using Type = vk::DescriptorType;
    const auto& pipeline = *dispatch.pipeline;
    const auto& device = *context_->device;
    sets_.clear();
    updates_.clear();
    views_.resize(uses_.size());
    for (const auto& layout : pipeline.sets) {
        size_t first = updates_.size();
        uint32_t buffers = 0;
        for (size_t i = first; i < uses_.size() && std::get<0>(pipeline.bindings[i]) == sets_.size(); i++) {
            auto type = Type(std::get<2>(pipeline.bindings[i]));
            int image = std::get<4>(dispatch.ranges[i]);
            buffers += type == Type::eStorageBuffer;
            // The barriers before the first uniform block did not make writes visible to it.
            if (type == Type::eUniformBuffer && !reads_uniforms_) must_wait_ = reads_uniforms_ = true;
            if ((type == Type::eSampler || type == Type::eCombinedImageSampler) && !sampler_) {
                auto edge = vk::SamplerAddressMode::eClampToEdge;
                sampler_ = device.createSampler({{}, vk::Filter::eNearest, vk::Filter::eNearest,
                                                 vk::SamplerMipmapMode::eNearest, edge, edge, edge});
            }
            views_[i] = {sampler_, image < 0 ? vk::ImageView() : *images.at(image)->view,
                         vk::ImageLayout::eGeneral};
            updates_.emplace_back(vk::DescriptorSet(), std::get<1>(pipeline.bindings[i]), 0, 1, type,
                                  &views_[i], &uses_[i].range);
        }
        auto others = uint32_t(updates_.size() - first) - buffers;
        sets_.push_back(batch().descriptors.take(device, *layout, buffers, others));
        for (size_t i = first; i < updates_.size(); i++) updates_[i].dstSet = sets_.back();
    }
    device.updateDescriptorSets(updates_, nullptr);
}

// Fills the dispatch's images from their buffers or, after it, copies the written ones back.
void Queue::copy_images(const Dispatch& dispatch, const Images& images, bool back) {
    for (size_t i = 0; i < uses_.size(); i++) {
        int index = std::get<4>(dispatch.ranges[i]);
        if (index < 0 || (back && !uses_[i].written)) continue;
        auto range = uses_[i].range;
        order(Stage::eTransfer, {{range, back}});
        batch().sequence->record(op([range, back, image = images.at(index)](vk::CommandBuffer c) {
            auto layout = vk::ImageLayout::eGeneral;
            auto colour = vk::ImageAspectFlagBits::eColor;
            vk::BufferImageCopy region(range.offset, 0, 0, {colour, 0, 0, 1}, {}, image->extent);
            if (back) return c.copyImageToBuffer(*image->image, layout, range.buffer, region);
            // This waits for the dispatch that used the image before, and drops what it left.
            auto before = Stage::eComputeShader | Stage::eTransfer;
            vk::ImageMemoryBarrier fresh(writes(before), Access::eTransferWrite, vk::ImageLayout::eUndefined,
                                         layout, VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED,
                                         *image->image, {colour, 0, 1, 0, 1});
            c.pipelineBarrier(before, Stage::eTransfer, {}, nullptr, nullptr, fresh);
            c.copyBufferToImage(range.buffer, *image->image, layout, region);
        }));
    }
}

void Queue::run(const Program& program, const std::vector<const Span*>& spans,
                std::string_view push, const Images& images) {
    for (const auto& dispatch : program.dispatches) {
        auto block = push.substr(dispatch->push_start, dispatch->push_size);
        if (block.size() != dispatch->push_size) throw std::invalid_argument("too few push bytes");
        uses_.clear();
        for (const auto& [slot, start, bytes, written, image] : dispatch->ranges) {
            if (slot >= 0 && !spans.at(slot)) throw std::invalid_argument("a bound slot has no buffer");
            uses_.push_back({slot < 0 ? take_zeros(bytes) : locate(*spans[slot], start, bytes), written});
        }
        describe(*dispatch, images);
        if (!images.empty()) copy_images(*dispatch, images, false);
        order(Stage::eComputeShader, uses_);
        // Kompute records an operation at once, so `sets_` and `block` are not read later.
        batch().sequence->record(op([this, dispatch, block](vk::CommandBuffer c) {
            auto& algorithm = *dispatch->pipeline->algorithm;
            auto layout = algorithm.pipelineLayout();
            c.bindPipeline(vk::PipelineBindPoint::eCompute, algorithm.pipeline());
            if (!sets_.empty())
                c.bindDescriptorSets(vk::PipelineBindPoint::eCompute, layout, 0, sets_, nullptr);
            if (!block.empty())
                c.pushConstants(layout, vk::ShaderStageFlagBits::eCompute, 0, dispatch->push_size, block.data());
            algorithm.setWorkgroup(dispatch->grid);
            algorithm.recordDispatch(c);
        }));
        dispatches++;
        if (!images.empty()) copy_images(*dispatch, images, true);
    }
}

void Queue::copy(const Span& from, const Span& to, vk::DeviceSize bytes, vk::DeviceSize start) {
    auto source = locate(from, start, bytes), target = locate(to, start, bytes);
    order(Stage::eTransfer, {{source, false}, {target, true}});
    batch().sequence->record(op([source, target](vk::CommandBuffer commands) {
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
    if (failed_) throw vk::DeviceLostError("an earlier submission");
    if (!open_) return;
    // A failed submission loses its work; the batch must not be recorded into again.
    auto closing = std::move(open_);
    closing->sequence->record(memory_barrier(Stage::eComputeShader | Stage::eTransfer, Stage::eHost, false));
    closing->sequence->evalAsync();
    running_.push_back(std::move(closing));
    submitted++;
}

bool Queue::wait(uint64_t serial, uint64_t spin_ns, uint64_t sleep_ns) {
    if (serial > submitted) throw std::invalid_argument("that work was not submitted");
    auto spin_end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(spin_ns);
    while (completed < serial) {
        if (failed_) throw vk::DeviceLostError("an earlier submission");
        auto& sequence = *running_.front()->sequence;
        // If a wait throws, Kompute takes the sequence for finished, though it may still be running.
        failed_ = true;
        if (sequence.evalAwait(0)->isRunning() && (spin_ns || sleep_ns)) {
            nanobind::gil_scoped_release release;
            while (sequence.isRunning() && std::chrono::steady_clock::now() < spin_end)
                sequence.evalAwait(0);
            sequence.evalAwait(sleep_ns);
        }
        failed_ = false;
        if (sequence.isRunning()) return false;
        idle_.push_back(std::move(running_.front()));
        running_.pop_front();
        completed++;
        sequence.clear();
        idle_.back()->descriptors.reuse();
        idle_.back()->held.clear();
    }
    return true;
}

void Queue::finish() {
    constexpr uint64_t SECOND = 1000000000;
    try {
        submit();
        while (!wait(submitted, 0, SECOND)) {}
    } catch (const vk::SystemError&) {
        failed_ = true;
        VULKAN_HPP_DEFAULT_DISPATCHER.vkQueueWaitIdle(static_cast<VkQueue>(*queue_));
    }
}

}  // namespace vknorm
