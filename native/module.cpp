// The Python face of the binding. It holds no policy; vknorm/_runtime/_native.pyi has its types.
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdio>
#include <cstdlib>

#include "queue.hpp"

namespace nb = nanobind;
using namespace vknorm;

namespace {

// Appends its item to a list when it is dropped. A Python __del__ could swallow a Ctrl-C.
struct Loan {
    Loan(nb::list home, nb::object item) : home(std::move(home)), item(std::move(item)) {}
    Loan(const Loan&) = delete;
    ~Loan() {
        nb::error_scope pending;
        PyList_Append(home.ptr(), item.ptr());
    }
    nb::list home;
    nb::object item;
};

// A context manager, at whose end the device has let go of the host's pages that it was given.
// One in Python could be cut short by a second Ctrl-C.
struct Lending {
    Queue* queue;
    nb::object keeps_the_queue;
    std::vector<std::shared_ptr<Buffer>> imports;
    void end(nb::args) {
        if (!imports.empty()) queue->finish();
        for (const auto& buffer : imports) buffer->tensor.reset();
        imports.clear();
        keeps_the_queue.reset();
    }
};

// Raises VulkanError(result code, message).
void translate(const std::exception_ptr& thrown, void* type) {
    try {
        std::rethrow_exception(thrown);
    } catch (const vk::SystemError& error) {
        auto arguments = nb::make_tuple(error.code().value(), error.what());
        PyErr_SetObject(static_cast<PyObject*>(type), arguments.ptr());
    }
}

nb::object mapped_memory(const Buffer& buffer) {
    auto& tensor = *buffer.live();
    if (!tensor.rawData()) throw std::runtime_error("the buffer is not mapped");
    constexpr int WRITABLE = 0x200;  // PyBUF_WRITE
    return nb::steal(PyMemoryView_FromMemory(static_cast<char*>(tensor.rawData()),
                                             Py_ssize_t(tensor.memorySize()), WRITABLE));
}

}  // namespace

NB_MODULE(_native, m) {
    nb::set_leak_warnings(false);
    PyObject* error = PyErr_NewException("vknorm._runtime._native.VulkanError", PyExc_RuntimeError, nullptr);
    m.attr("VulkanError") = nb::borrow(error);
    nb::register_exception_translator(translate, error);

    m.def("abandon", [] { abandoned = true; });
    m.def("skip_exit_handlers", [] {
#ifdef __GLIBC__
        // The last to be registered runs first, and after Python has finished.
        on_exit([](int status, void*) { std::fflush(nullptr), std::_Exit(status); }, nullptr);
#endif
    });
    m.def("live_objects", [] {
        nb::dict counts;
        counts["devices"] = census.devices.load();
        counts["buffers"] = census.buffers.load();
        counts["images"] = census.images.load();
        counts["pipelines"] = census.pipelines.load();
        counts["sequences"] = census.sequences.load();
        counts["descriptor_pools"] = census.descriptor_pools.load();
        return counts;
    });

    nb::class_<Instance>(m, "Instance")
        .def(nb::init<const std::string&>())
        .def("describe", &Instance::describe)
        .def("features", &Instance::features)
        .def("matrix_shapes", &Instance::matrix_shapes)
        .def("timestamp_period", &Instance::timestamp_period);

    nb::class_<Buffer>(m, "Buffer", nb::is_weak_referenceable())
        .def("memory", &mapped_memory)
        .def_prop_ro("alive", [](const Buffer& buffer) { return bool(buffer.tensor); })
        .def("release", [](Buffer& buffer) { buffer.tensor.reset(); });

    nb::class_<Span>(m, "Span")
        .def(nb::init<std::shared_ptr<Buffer>, vk::DeviceSize>())
        .def_ro("used", &Span::used);

    nb::class_<Loan>(m, "Loan").def(nb::init<nb::list, nb::object>()).def_ro("item", &Loan::item);

    nb::class_<Lending>(m, "Lending")
        .def("add", [](Lending& lending, std::shared_ptr<Buffer> buffer) { lending.imports.push_back(buffer); })
        .def("__enter__", [](nb::object self) { return self; })
        .def("__exit__", &Lending::end);

    nb::class_<Image>(m, "Image");
    nb::class_<Pipeline>(m, "Pipeline");

    nb::class_<Context>(m, "Context")
        .def(nb::init<std::shared_ptr<Instance>, size_t, uint32_t, const std::vector<std::string>&,
                      const std::vector<std::pair<uint32_t, std::vector<VkBool32>>>&>())
        .def("buffer_types", &Context::buffer_types)
        .def("import_types", &Context::import_types)
        .def("allocate", &Context::allocate)
        .def("import_pages", &Context::import_pages)
        .def("flush", &Context::flush)
        .def("invalidate", &Context::invalidate)
        .def("pipeline", &Context::pipeline)
        .def("format_features", &Context::format_features)
        .def("image", &Context::image);

    nb::class_<Program>(m, "Program")
        .def(nb::init<>())
        .def("add", [](Program& program, const Pipeline& pipeline, std::vector<Dispatch::Range> ranges,
                       std::array<uint32_t, 3> grid, uint32_t push_start, uint32_t push_size,
                       std::vector<Dispatch::Place> addresses) {
            if (ranges.size() != pipeline.bindings.size() + addresses.size())
                throw std::invalid_argument("not a range for each binding and address");
            program.dispatches.push_back(std::make_shared<const Dispatch>(Dispatch{
                pipeline.shared_from_this(), std::move(ranges), grid, push_start, push_size, std::move(addresses)}));
        });

    nb::class_<Queue>(m, "Queue")
        .def(nb::init<std::shared_ptr<Context>>())
        .def("run", [](Queue& queue, const Program& program, nb::list spans, nb::bytes push,
                       const Queue::Images& images) {
            queue.run(program, spans, {push.c_str(), push.size()}, images);
        })
        .def("record", [](Queue& queue, const std::vector<const Program*>& programs, nb::list spans,
                          nb::bytes push) {
            return queue.record(programs, spans, {push.c_str(), push.size()});
        })
        .def("update", [](Queue& queue, const Span& span, nb::bytes data) {
            queue.update(span, {data.c_str(), data.size()});
        })
        .def("copy", &Queue::copy)
        .def("lending", [](nb::object self) { return Lending{nb::cast<Queue*>(self), self, {}}; })
        .def("keep_zeros", &Queue::keep_zeros)
        .def("barrier", &Queue::barrier)
        .def("timestamp", &Queue::timestamp)
        .def("timestamps", &Queue::timestamps)
        .def("submit", &Queue::submit)
        .def("wait", &Queue::wait)
        .def_ro("dispatches", &Queue::dispatches)
        .def_ro("barriers", &Queue::barriers)
        .def_ro("submitted", &Queue::submitted)
        .def_ro("completed", &Queue::completed);
}
