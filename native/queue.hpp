// Records work into reusable Kompute sequences and submits them in order.
// Submissions are numbered from 1. The caller serializes all use of one queue.
#pragma once

#include <deque>
#include <string_view>
#include <tuple>

#include <kompute/Sequence.hpp>

#include "descriptors.hpp"
#include "order.hpp"

namespace vknorm {

struct Dispatch {
    // For each binding: (index of the span, start within it, bytes, whether it is written, index
    // of the image that those bytes are copied into and out of, or -1). A span of -1 stands for
    // that many bytes of zeros, which are this dispatch's alone.
    using Range = std::tuple<int, vk::DeviceSize, vk::DeviceSize, bool, int>;
    // Where the shader finds an address: (index of the range of its uniform block, or -1 for the push
    // constants, offset in that).
    using Place = std::pair<int, uint32_t>;
    std::shared_ptr<const Pipeline> pipeline;
    std::vector<Range> ranges;  // for each binding, and then for each address
    std::array<uint32_t, 3> grid;
    uint32_t push_start, push_size;  // within the bytes that come with each run
    std::vector<Place> addresses;
};

struct Recorded;

struct Program {
    std::vector<std::shared_ptr<const Dispatch>> dispatches;
    std::shared_ptr<const Recorded> recorded;  // in their place, if `Queue::record` made it
};

class Queue {
public:
    using Images = std::vector<std::shared_ptr<Image>>;

    explicit Queue(std::shared_ptr<Context> context);
    ~Queue();
    Queue(const Queue&) = delete;

    void run(const Program& program, nanobind::list spans, std::string_view push, const Images& images);
    // Returns programs that always run on these spans and push bytes, at almost no cost to the host.
    std::vector<Program> record(const std::vector<const Program*>& programs, nanobind::list spans,
                                std::string_view push);
    // Overwrites the span's first bytes, in order with all other work. `data` is copied at once.
    void update(const Span& span, std::string_view data);
    void copy(const Span& from, const Span& to, vk::DeviceSize bytes, vk::DeviceSize start);
    // Gives it the memory that it deals out as zeros, and clears again whenever all is dealt out.
    void keep_zeros(const Span& span, vk::DeviceSize bytes);
    // Makes the next command wait for all before it, whatever memory they touch.
    void barrier() { order_.wait_for_all(); }
    // Writes the device's clock to slot 0 or 1 when all earlier work is done.
    void timestamp(uint32_t slot);
    std::array<uint64_t, 2> timestamps() const;

    void submit();
    // Polls for `spin_ns`, then sleeps for up to `sleep_ns`. Returns whether `serial` is done.
    bool wait(uint64_t serial, uint64_t spin_ns, uint64_t sleep_ns);
    // Runs all that was recorded, and no signal ends the wait. A failure shows in the next submit.
    void finish();

    uint64_t submitted = 0, completed = 0, barriers = 0, dispatches = 0;

private:
    struct Batch {
        std::shared_ptr<kp::Sequence> sequence;
        vk::CommandBuffer commands;  // the sequence's
        Descriptors descriptors;
        std::vector<std::shared_ptr<const void>> held;  // until it has run
    };

    static const Span& span_in(nanobind::list spans, size_t slot);
    Batch& batch();
    vk::DescriptorBufferInfo locate(const Span& span, vk::DeviceSize start, vk::DeviceSize bytes);
    vk::DescriptorBufferInfo take_zeros(vk::DeviceSize bytes);
    void describe(const Dispatch& dispatch, const Images& images, Descriptors& descriptors);
    void find_addresses(const Dispatch& dispatch, nanobind::list spans);
    void send_addresses(const Dispatch& dispatch);
    void launch(vk::CommandBuffer commands, const Dispatch& dispatch, std::string_view push);
    void replay(const std::shared_ptr<const Recorded>& recorded);
    void copy_images(const Dispatch& dispatch, const Images& images, bool back);
    void order(Stage next, const std::vector<Use>& uses);

    std::shared_ptr<Context> context_;
    std::shared_ptr<vk::Queue> queue_;
    vk::QueryPool clock_;
    vk::Sampler sampler_;
    std::unique_ptr<Batch> open_;
    std::deque<std::unique_ptr<Batch>> running_, idle_;
    Order order_;
    bool failed_ = false;
    Span zeros_{};
    vk::DeviceSize zeros_bytes_ = 0, zeros_taken_ = 0;
    // Of the dispatch that is being recorded; members only to keep their memory.
    std::vector<Use> uses_;
    std::vector<vk::DeviceAddress> addresses_;
    std::string push_;
    std::vector<vk::DescriptorSet> sets_;
    std::vector<vk::WriteDescriptorSet> updates_;
    std::vector<vk::DescriptorImageInfo> views_;
};

}  // namespace vknorm
