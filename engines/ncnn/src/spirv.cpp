#include "spirv.h"

#include <cstring>
#include <map>
#include <set>

namespace vknorm {
namespace {

using std::uint32_t;

// The numbers are those of SPIR-V's specification.
const uint32_t HEADER_WORDS = 5, SPEC_ID = 1, PRESERVE_CAPABILITY = 4466, PRESERVE_MODE = 4461;
enum Op : uint32_t {
    Extension = 10, EntryPoint = 15, ExecutionMode = 16, Capability = 17, TypeBool = 20, True = 41, False = 42,
    Constant = 43, Composite = 44, SpecTrue = 48, SpecFalse = 49, SpecConstant = 50, SpecComposite = 51, SpecOp = 52,
    Decorate = 71,
};

void emit(Words& code, uint32_t op, const Words& operands) {
    code.push_back(uint32_t(operands.size() + 1) << 16 | op);
    code.insert(code.end(), operands.begin(), operands.end());
}

// `rewrite(made, op, operands)` emits what stands for each instruction.
template <typename Rewrite>
Words rewritten(const Words& code, Rewrite rewrite) {
    Words made(code.begin(), code.begin() + HEADER_WORDS);
    for (auto at = code.begin() + HEADER_WORDS; at != code.end(); at += *at >> 16)
        rewrite(made, *at & 0xffff, Words(at + 1, at + (*at >> 16)));
    return made;
}

// Returns false for an operation that is left to the driver.
bool fold(uint32_t op, const Words& given, uint32_t& value) {
    uint32_t a = given.front(), b = given.back();
    switch (op) {
    case 128: value = a + b; break;
    case 130: value = a - b; break;
    case 132: value = a * b; break;
    case 134: value = b ? a / b : 0; break;
    case 137: value = b ? a % b : 0; break;
    case 166: value = a || b; break;
    case 167: value = a && b; break;
    case 168: value = !a; break;
    case 169: value = a ? given[1] : b; break;
    case 170: value = a == b; break;
    case 171: value = a != b; break;
    case 172: value = a > b; break;
    case 174: value = a >= b; break;
    case 176: value = a < b; break;
    case 178: value = a <= b; break;
    default: return false;
    }
    return true;
}

}  // namespace

Words frozen(const Words& code, const Words& constants) {
    std::map<uint32_t, uint32_t> values;
    std::set<uint32_t> unfolded;
    uint32_t boolean = 0;
    return rewritten(code, [&](Words& made, uint32_t op, const Words& args) {
        bool known = op == SpecTrue || op == SpecFalse || op == SpecConstant;
        if (op == Decorate && args[1] == SPEC_ID) {
            values[args[0]] = constants[args[2]];
            return;
        }
        if (op == TypeBool) boolean = args[0];
        if (op == True || op == False || op == Constant) values[args[1]] = op == Constant ? args[2] : op == True;
        if (op == SpecOp) {
            Words given;
            for (size_t i = 3; i < args.size() && values.count(args[i]); i++) given.push_back(values[args[i]]);
            uint32_t value = 0;
            known = given.size() == args.size() - 3 && fold(args[2], given, value);
            if (known) values[args[1]] = value;
            else unfolded.insert(args[1]);
        }
        if (op == SpecComposite) {
            for (size_t i = 2; i < args.size(); i++)
                if (unfolded.count(args[i])) unfolded.insert(args[1]);
            if (!unfolded.count(args[1])) op = Composite;
        }
        if (!known) emit(made, op, args);
        else if (args[0] == boolean) emit(made, values[args[1]] ? True : False, {args[0], args[1]});
        else emit(made, Constant, {args[0], args[1], values[args[1]]});
    });
}

Words preserving_nan(const Words& code) {
    bool asked = false;
    return rewritten(code, [&](Words& made, uint32_t op, const Words& args) {
        if (op != Capability && !asked) {
            const char name[24] = "SPV_KHR_float_controls";
            Words extension(sizeof name / 4);
            std::memcpy(extension.data(), name, sizeof name);
            emit(made, Capability, {PRESERVE_CAPABILITY});
            emit(made, Extension, extension);
            asked = true;
        }
        emit(made, op, args);
        if (op == EntryPoint) emit(made, ExecutionMode, {args[1], PRESERVE_MODE, 32});
    });
}

}  // namespace vknorm
