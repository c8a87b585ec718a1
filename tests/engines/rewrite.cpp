// rewrite MODULE [CONSTANT...] writes the module, frozen and preserving NaN, to the standard output.
#include <fstream>
#include <iostream>
#include <string>

#include "spirv.h"

int main(int count, char** arguments) {
    vknorm::Words code, constants;
    std::ifstream file(arguments[1], std::ios::binary);
    for (std::uint32_t word; file.read(reinterpret_cast<char*>(&word), 4);) code.push_back(word);
    for (int i = 2; i < count; i++) constants.push_back(std::stoul(arguments[i]));
    code = vknorm::preserving_nan(vknorm::frozen(code, constants));
    std::cout.write(reinterpret_cast<const char*>(code.data()), 4 * code.size());
}
