// run_net MODE runs net.param and net.bin of this folder, and prints vknorm's counts.
// MODE is stock (ncnn alone, on the CPU), exact (the same, unpacked), cpu, float32 or float16. Each line of
// the standard input is "INPUT OUTPUT DIMS W H D C", and the blobs are files of those names. Two threads
// run each.
#include <fstream>
#include <iostream>
#include <string>
#include <thread>

#include "net.h"
#include "vknorm/ncnn.h"

int main(int, char** arguments) {
    std::string mode = arguments[1], input, output;
    ncnn::Net net;
    net.opt.use_vulkan_compute = mode == "float32" || mode == "float16";
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = mode == "float16";
    net.opt.use_fp16_arithmetic = false;
    net.opt.num_threads = 1;
    // ncnn's packed layer and RMS norms take x86's reciprocal root, which has 12 bits and varies by processor.
    net.opt.use_packing_layout = mode != "exact";
    if (mode != "stock" && mode != "exact") vknorm::use_in(net);
    if (net.load_param("net.param") || net.load_model("net.bin")) return 1;

    for (int dims, w, h, d, c; std::cin >> input >> output >> dims >> w >> h >> d >> c;) {
        ncnn::Mat x(w * h * d * c), y[2];
        std::ifstream(input, std::ios::binary).read(static_cast<char*>(x.data), 4 * x.w);
        x = dims == 1 ? x : dims == 2 ? x.reshape(w, h) : dims == 3 ? x.reshape(w, h, c) : x.reshape(w, h, d, c);
        auto run = [&](int which) {
            ncnn::Extractor extractor = net.create_extractor();
            ncnn::Mat made;
            extractor.input(input.c_str(), x.clone());
            if (extractor.extract(output.c_str(), made)) std::exit(2);
            y[which] = made.reshape(made.w * made.h * made.d * made.c).clone();
        };
        std::thread other(run, 1);
        run(0);
        other.join();
        std::ofstream file(output, std::ios::binary);
        for (const ncnn::Mat& each : y) file.write(static_cast<const char*>(each.data), 4 * each.w);
    }
    std::cout << vknorm::counts().served / 2 << " " << vknorm::counts().passed_on / 2 << "\n";
}
