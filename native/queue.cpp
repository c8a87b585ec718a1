#include "queue.hpp"

#include <chrono>
#include <cstring>

namespace vknorm {

namespace {

constexpr vk::DeviceSize ALIGNMENT = 256;
constexpr size_t MOST_UPDATED = 65536;  // bytes, by Vulkan's rule

// A Kompute operation that begins a sequence, and shows its command buffer.
struct Begin final : kp::OpBase {
    void record(const vk::CommandBuffer& given) override { commands = given; }
    void preEval(const vk::CommandBuffer&) override {}
    void postEval(const vk::CommandBuffer&) override {}
    vk::CommandBuffer commands;
};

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
    if (open_) return *open_;
    if (idle_.empty()) {
        auto* made = new kp::Sequence(context_->physical, context_->device, queue_, context_->family);
        idle_.emplace_back(new Batch{counted(made, census.sequences)});
    }
    auto begin = std::make_shared<Begin>();
    idle_.back()->sequence->record(begin);
    open_ = std::move(idle_.back());
    idle_.pop_back();
    open_->commands = begin->commands;
    return *open_;
}

// A graph has hundreds of spans, so only those that a dispatch binds are looked at.
const Span& Queue::span_in(nanobind::list spans, size_t slot) {
    if (slot >= spans.size() || spans[slot].is_none()) throw std::invalid_argument("a bound slot has no buffer");
    return *nanobind::cast<const Span*>(spans[slot]);
}

// Also keeps the buffer until the open submission has run.
vk::DescriptorBufferInfo Queue::locate(const Span& span, vk::DeviceSize start, vk::DeviceSize bytes) {
    auto range = span.range(start, bytes);
    if (span.used != submitted + 1) batch().held.push_back(span.buffer->tensor);
    span.used = submitted + 1;
    return range;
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
        batch().commands.fillBuffer(all.buffer, all.offset, all.range, 0);
        zeros_taken_ = 0;
    }
    auto taken = locate(zeros_, zeros_taken_, bytes);
    zeros_taken_ += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return taken;
}

void Queue::order(Stage next, const std::vector<Use>& uses) {
    barriers += order_.admit(batch().commands, next, uses);
}

// Fills `sets_` from `uses_`.
void Queue::describe(const Dispatch& dispatch, const Images& images, Descriptors& descriptors) {
    using Type = vk::DescriptorType;
    const auto& pipeline = *dispatch.pipeline;
    const auto& bindings = pipeline.bindings;
    const auto& device = *context_->device;
    sets_.clear();
    updates_.clear();
    views_.resize(uses_.size());
    for (const auto& layout : pipeline.sets) {
        size_t first = updates_.size();
        uint32_t buffers = 0, element = 0;
        for (size_t i = first; i < bindings.size() && std::get<0>(bindings[i]) == sets_.size(); i++) {
            auto type = Type(std::get<2>(bindings[i]));
            element = i > first && bindings[i] == bindings[i - 1] ? element + 1 : 0;
            int image = std::get<4>(dispatch.ranges[i]);
            buffers += type == Type::eStorageBuffer;
            if (type == Type::eUniformBuffer) order_.expect_uniforms();
            if ((type == Type::eSampler || type == Type::eCombinedImageSampler) && !sampler_) {
                auto edge = vk::SamplerAddressMode::eClampToEdge;
                sampler_ = device.createSampler({{}, vk::Filter::eNearest, vk::Filter::eNearest,
                                                 vk::SamplerMipmapMode::eNearest, edge, edge, edge});
            }
            views_[i] = {sampler_, image < 0 ? vk::ImageView() : *images.at(image)->view,
                         vk::ImageLayout::eGeneral};
            updates_.emplace_back(vk::DescriptorSet(), std::get<1>(bindings[i]), element, 1, type,
                                  &views_[i], &uses_[i].range);
        }
        auto others = uint32_t(updates_.size() - first) - buffers;
        sets_.push_back(descriptors.take(device, *layout, buffers, others));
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
        const auto& image = images.at(index);
        batch().held.push_back(image);
        auto commands = batch().commands;
        auto layout = vk::ImageLayout::eGeneral;
        auto colour = vk::ImageAspectFlagBits::eColor;
        vk::BufferImageCopy region(range.offset, 0, 0, {colour, 0, 0, 1}, {}, image->extent);
        if (back) {
            commands.copyImageToBuffer(*image->image, layout, range.buffer, region);
            continue;
        }
        // This waits for the dispatch that used the image before, and drops what it left.
        auto before = Stage::eComputeShader | Stage::eTransfer;
        vk::ImageMemoryBarrier fresh(writes(before), writes(Stage::eTransfer), vk::ImageLayout::eUndefined,
                                     layout, VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED,
                                     *image->image, {colour, 0, 1, 0, 1});
        commands.pipelineBarrier(before, Stage::eTransfer, {}, nullptr, nullptr, fresh);
        commands.copyBufferToImage(range.buffer, *image->image, layout, region);
    }
}

// Fills `addresses_`.
void Queue::find_addresses(const Dispatch& dispatch, nanobind::list spans) {
    addresses_.clear();
    for (size_t i = dispatch.pipeline->bindings.size(); i < dispatch.ranges.size(); i++) {
        const auto& range = dispatch.ranges[i];
        addresses_.push_back(span_in(spans, std::get<0>(range)).address(std::get<1>(range)));
    }
}

// Writes those of `addresses_` that belong in uniform blocks, in order with all other work.
void Queue::send_addresses(const Dispatch& dispatch) {
    for (size_t i = 0; i < addresses_.size(); i++) {
        auto [holder, offset] = dispatch.addresses[i];
        if (holder < 0) continue;
        auto block = uses_.at(holder).range;
        vk::DescriptorBufferInfo target(block.buffer, block.offset + offset, sizeof addresses_[i]);
        if (offset + target.range > block.range) throw std::out_of_range("an address is outside its block");
        order(Stage::eTransfer, {{target, true}});
        batch().commands.updateBuffer(target.buffer, target.offset, target.range, &addresses_[i]);
    }
}

// Records the dispatch itself, with `sets_` and `addresses_`.
void Queue::launch(vk::CommandBuffer commands, const Dispatch& dispatch, std::string_view push) {
    auto block = push.substr(dispatch.push_start, dispatch.push_size);
    if (block.size() != dispatch.push_size) throw std::invalid_argument("too few push bytes");
    if (!addresses_.empty()) block = push_.assign(block);
    for (size_t i = 0; i < addresses_.size(); i++) {
        auto [holder, offset] = dispatch.addresses[i];
        if (holder >= 0) continue;
        if (offset + sizeof addresses_[i] > push_.size()) throw std::out_of_range("an address is outside its block");
        std::memcpy(&push_[offset], &addresses_[i], sizeof addresses_[i]);
    }
    auto& algorithm = *dispatch.pipeline->algorithm;
    auto layout = algorithm.pipelineLayout();
    commands.bindPipeline(vk::PipelineBindPoint::eCompute, algorithm.pipeline());
    if (!sets_.empty()) commands.bindDescriptorSets(vk::PipelineBindPoint::eCompute, layout, 0, sets_, nullptr);
    if (!block.empty())
        commands.pushConstants(layout, vk::ShaderStageFlagBits::eCompute, 0, dispatch.push_size, block.data());
    algorithm.setWorkgroup(dispatch.grid);
    algorithm.recordDispatch(commands);
}

void Queue::run(const Program& program, nanobind::list spans, std::string_view push, const Images& images) {
    if (program.recorded) replay(program.recorded);
    for (const auto& dispatch : program.dispatches) {
        uses_.clear();
        for (const auto& [slot, start, bytes, written, image] : dispatch->ranges)
            uses_.push_back({slot < 0 ? take_zeros(bytes) : locate(span_in(spans, slot), start, bytes), written});
        batch().held.push_back(dispatch);
        describe(*dispatch, images, batch().descriptors);
        find_addresses(*dispatch, spans);
        send_addresses(*dispatch);
        if (!images.empty()) copy_images(*dispatch, images, false);
        order(Stage::eComputeShader, uses_);
        launch(batch().commands, *dispatch, push);
        dispatches++;
        if (!images.empty()) copy_images(*dispatch, images, true);
    }
}

void Queue::copy(const Span& from, const Span& to, vk::DeviceSize bytes, vk::DeviceSize start) {
    auto source = locate(from, start, bytes), target = locate(to, start, bytes);
    order(Stage::eTransfer, {{source, false}, {target, true}});
    batch().commands.copyBuffer(source.buffer, target.buffer, vk::BufferCopy(source.offset, target.offset, bytes));
}

void Queue::update(const Span& span, std::string_view data) {
    if (data.empty() || data.size() % 4 || data.size() > MOST_UPDATED)
        throw std::invalid_argument("an update takes whole words, from 4 to 65536 bytes");
    auto target = locate(span, 0, data.size());
    order(Stage::eTransfer, {{target, true}});
    batch().commands.updateBuffer(target.buffer, target.offset, target.range, data.data());
}

void Queue::timestamp(uint32_t slot) {
    if (slot > 1) throw std::out_of_range("no such timestamp");
    if (!clock_) clock_ = context_->device->createQueryPool({{}, vk::QueryType::eTimestamp, 2});
    batch().commands.resetQueryPool(clock_, slot, 1);
    batch().commands.writeTimestamp(Stage::eBottomOfPipe, clock_, slot);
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
    memory_barrier(closing->commands, Stage::eComputeShader | Stage::eTransfer, Stage::eHost, false);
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
