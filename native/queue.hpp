// Records work into reusable Kompute sequences and submits them in order.
// Submissions are numbered from 1. The caller serializes all use of one queue.
#pragma once

#include <deque>
#include <tuple>

#include <kompute/Sequence.hpp>

#include "context.hpp"

namespace vknorm {

struct Dispatch {
    // (index of the span, start within it, size), in bytes
    using Range = std::tuple<size_t, vk::DeviceSize, vk::DeviceSize>;
    Pipeline pipeline;
    std::vector<Range> ranges;
    std::vector<uint32_t> push;
    uint32_t workgroups;
    bool barrier;
};

struct Program {
    std::vector<std::shared_ptr<const Dispatch>> dispatches;
};

class Queue {
public:
    explicit Queue(std::shared_ptr<Context> context);
    ~Queue();
    Queue(const Queue&) = delete;

    void run(const Program& program, const std::vector<const Span*>& spans);
    void copy(const Span& from, const Span& to, vk::DeviceSize bytes, bool barrier,
              vk::DeviceSize start);
    // Writes the device's clock to slot 0 or 1 when all earlier work is done.
    void timestamp(uint32_t slot);
    std::array<uint64_t, 2> timestamps() const;

    void submit();
    // Polls for `spin_ns`, then sleeps for up to `sleep_ns`. Returns whether `serial` is done.
    bool wait(uint64_t serial, uint64_t spin_ns, uint64_t sleep_ns);
    // The serial that finishes all that was recorded so far.
    uint64_t latest() const { return submitted + (open_ ? 1 : 0); }

    uint64_t submitted = 0, completed = 0;

private:
    struct Batch {
        std::shared_ptr<kp::Sequence> sequence;
        std::vector<std::shared_ptr<vk::UniqueDescriptorPool>> pools;
        size_t sets = 0;
    };

    Batch& batch();
    vk::DescriptorSet descriptor_set(vk::DescriptorSetLayout layout);
    void barrier(vk::PipelineStageFlagBits next);

    std::shared_ptr<Context> context_;
    std::shared_ptr<vk::Queue> queue_;
    vk::QueryPool clock_;
    std::unique_ptr<Batch> open_;
    std::deque<std::unique_ptr<Batch>> running_, idle_;
    vk::PipelineStageFlagBits last_stage_ = vk::PipelineStageFlagBits::eComputeShader;
};

}  // namespace vknorm
