// Times whole nets with random weights in stock ncnn and with vknorm::use_in, from a host image to a host image.
// Usage: vknorm_ncnn_benchmark [SIDE...]; a side is in pixels, a multiple of 8. The default is 256 and 512.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "net.h"
#include "vknorm/ncnn.h"

namespace {

using std::to_string;

struct Blob { std::string name; int channels; };

// A net's two files.
class Model {
public:
    const char* title;
    Blob input{"b0", 0}, output;
    int pixels;  // across one element of the input
    std::vector<float> weights;

    Model(const char* title, int channels, int pixels) : title(title), pixels(pixels) { input.channels = channels; }

    std::string text() const { return "7767517\n" + to_string(layers_) + " " + to_string(blobs_) + "\n" + lines_; }

    Blob convolution(Blob x, int channels, int kernel = 3, int stride = 1) {
        int terms = x.channels * kernel * kernel;
        weights.push_back(0);  // says that float32 follows
        values(terms * channels, 0, 1 / std::sqrt(float(terms)));
        values(channels, 0, 0.1f);
        return {layer("Convolution", {x}, {{0, channels}, {1, kernel}, {3, stride}, {4, kernel / 2}, {5, 1}, {6, terms * channels}}), channels};
    }
    Blob group_norm(Blob x) { return {affine(x, layer("GroupNorm", {x}, {{0, 32}, {1, x.channels}}, "2=1e-6")), x.channels}; }
    Blob instance_norm(Blob x) { return {affine(x, layer("InstanceNorm", {x}, {{0, x.channels}}, "1=1e-5")), x.channels}; }
    Blob activation(const char* type, Blob x) { return {layer(type, {x}), x.channels}; }
    Blob doubled(Blob x) { return {layer("Interp", {x}, {{0, 1}}, "1=2.0 2=2.0"), x.channels}; }

    template <typename Branch>
    Blob residual(Blob x, Branch branch) {
        Blob skip{layer("Split", {x}, {}, "", 2), x.channels};
        Blob y = branch(Blob{"b" + to_string(blobs_ - 2), x.channels});
        if (y.channels != x.channels) skip = convolution(skip, y.channels, 1);
        return {layer("BinaryOp", {y, skip}), y.channels};
    }

private:
    std::string layer(const std::string& type, std::vector<Blob> inputs, std::vector<std::pair<int, int>> integers = {},
                      const std::string& floats = "", int outputs = 1) {
        lines_ += type + " l" + to_string(layers_++) + " " + to_string(inputs.size()) + " " + to_string(outputs);
        for (const Blob& blob : inputs) lines_ += " " + blob.name;
        while (outputs--) lines_ += " b" + to_string(blobs_++);
        for (const auto& pair : integers) lines_ += " " + to_string(pair.first) + "=" + to_string(pair.second);
        lines_ += " " + floats + "\n";
        return "b" + to_string(blobs_ - 1);
    }
    std::string affine(Blob x, std::string name) {
        values(x.channels, 1, 0.1f);
        values(x.channels, 0, 0.1f);
        return name;
    }
    void values(int count, float mean, float deviation) {
        std::normal_distribution<float> normal(mean, deviation);
        while (count--) weights.push_back(normal(random_));
    }

    std::string lines_ = "Input l0 0 1 b0\n";
    int layers_ = 1, blobs_ = 1;
    std::mt19937 random_;
};

// Stable Diffusion's, less its one attention block.
Model vae_decoder() {
    Model m("VAE decoder", 4, 8);
    auto stage = [&](Blob x, int channels) { return m.convolution(m.activation("Swish", m.group_norm(x)), channels); };
    auto block = [&](Blob x, int channels) { return m.residual(x, [&](Blob y) { return stage(stage(y, channels), channels); }); };
    Blob x = block(block(m.convolution(m.input, 512), 512), 512);
    for (int channels : {512, 512, 256, 128}) {
        for (int i = 0; i < 3; i++) x = block(x, channels);
        if (channels > 128) x = m.convolution(m.doubled(x), channels);
    }
    m.output = stage(x, 3);
    return m;
}

// The usual net for fast style transfer.
Model style_transfer() {
    Model m("style transfer", 3, 1);
    auto stage = [&](Blob x, int channels, int kernel, int stride) {
        return m.activation("ReLU", m.instance_norm(m.convolution(x, channels, kernel, stride)));
    };
    Blob x = stage(stage(stage(m.input, 32, 9, 1), 64, 3, 2), 128, 3, 2);
    for (int i = 0; i < 5; i++)
        x = m.residual(x, [&](Blob y) { return m.instance_norm(m.convolution(stage(y, 128, 3, 1), 128)); });
    for (int channels : {64, 32}) x = stage(m.doubled(x), channels, 3, 1);
    m.output = m.convolution(x, 3, 9);
    return m;
}

void require(bool holds, const char* otherwise) {
    if (holds) return;
    std::fprintf(stderr, "%s\n", otherwise);
    std::exit(1);
}

void load(ncnn::Net& net, const Model& model, bool half) {
    net.opt.use_vulkan_compute = true;
    if (!half) net.opt.use_fp16_packed = net.opt.use_fp16_storage = false;
    net.opt.use_fp16_arithmetic = net.opt.use_fp16_arithmetic && half;
    require(!net.load_param_mem(model.text().c_str()), "ncnn could not load the net");
    require(net.load_model(reinterpret_cast<const unsigned char*>(model.weights.data())), "ncnn could not load the weights");
}

ncnn::Mat image(const ncnn::Net& net, const Model& model, const ncnn::Mat& x) {
    ncnn::Extractor extractor = net.create_extractor();
    ncnn::Mat y;
    extractor.input(model.input.name.c_str(), x);
    require(!extractor.extract(model.output.name.c_str(), y), "ncnn could not run the net");
    return y.clone();
}

// The median of at least five runs, after some that warm the device up.
double milliseconds(const ncnn::Net& net, const Model& model, const ncnn::Mat& x, double seconds) {
    std::vector<double> times;
    for (double spent = 0; times.size() < 10 || spent < seconds * 1e3; spent += times.back()) {
        auto start = std::chrono::steady_clock::now();
        image(net, model, x);
        times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin() + times.size() / 2, times.end());
    return times[times.size() * 3 / 4];
}

// The root mean square of the difference, over that of the image.
double error(const ncnn::Mat& y, const ncnn::Mat& exact) {
    double differences = 0, squares = 0;
    for (int c = 0; c < y.c; c++) {
        const float *a = y.channel(c), *b = exact.channel(c);
        for (int i = 0; i < y.w * y.h; i++) differences += (a[i] - b[i]) * (a[i] - b[i]), squares += b[i] * b[i];
    }
    return std::sqrt(differences / squares);
}

// Returns whether vknorm's image is as good as float16 allows.
bool compare(const Model& model, const std::vector<int>& sides) {
    ncnn::Net exact, stock, ours;
    vknorm::use_in(ours);
    load(exact, model, false);
    load(stock, model, true);
    load(ours, model, true);
    bool good = true;
    for (int side : sides) {
        ncnn::Mat x(side / model.pixels, side / model.pixels, model.input.channels);
        std::mt19937 random;
        std::normal_distribution<float> normal;
        for (size_t i = 0; i < x.total(); i++) x[i] = normal(random);
        ncnn::Mat right = image(exact, model, x);
        double stock_error = error(image(stock, model, x), right), our_error = error(image(ours, model, x), right);
        double before = milliseconds(stock, model, x, 1.5), after = milliseconds(ours, model, x, 1.5);
        std::printf("%-15s %5d %9.1f %9.1f %8.2f %12.1e %12.1e\n", model.title, side, before, after, before / after, stock_error, our_error);
        good &= our_error <= std::max(2 * stock_error, 1e-4);
    }
    return good;
}

}  // namespace

int main(int count, char** arguments) {
    std::vector<int> sides;
    for (int i = 1; i < count; i++) {
        sides.push_back(std::atoi(arguments[i]));
        require(sides.back() >= 8 && sides.back() <= 2048 && sides.back() % 8 == 0, "a side must be a multiple of 8, from 8 to 2048");
    }
    if (sides.empty()) sides = {256, 512};
    require(ncnn::get_gpu_count() > 0, "ncnn finds no Vulkan device");
    std::printf("%s; ncnn's default precision. Errors are relative to stock ncnn's image in float32.\n", ncnn::get_gpu_info().device_name());
    std::printf("%-15s %5s %9s %9s %8s %12s %12s\n", "net", "side", "stock ms", "vknorm ms", "speed-up", "stock error", "vknorm error");
    bool good = compare(vae_decoder(), sides);
    good &= compare(style_transfer(), sides);
    vknorm::Counts counts = vknorm::counts();
    std::printf("%llu layer runs served, %llu passed on\n", (unsigned long long)counts.served, (unsigned long long)counts.passed_on);
    require(good, "vknorm's image differs by more than float16 explains");
}
