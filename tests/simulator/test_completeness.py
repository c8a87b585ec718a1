"""The simulator has every instruction of a compute shader, also those that lavapipe lacks."""

import re

import numpy as np
import pytest
from simulator import instructions
from simulator_support import edited, kernel, run

import vknorm
from vknorm._api.internal import shader_of
from vknorm._shaders import grammar
from vknorm._shaders.instructions import instruction
from vknorm._shaders.rewriting import with_decorations
from vknorm._shaders.spirv import parse
from vknorm._simulator import algebra, arithmetic, atomics, program, subgroups
from vknorm.testing import simulated

X = np.arange(1, 65, dtype=np.float32)
# The opcodes of SPIR-V 1.6 itself. The others belong to extensions.
CORE = {*range(404), 4416, *range(4450, 4456), 5380, 5632, 5633}
# Why an instruction needs no step, and a pattern for the names of such after their "Op".
ELSEWHERE = {
    "declarations and structure": r"""Source.* | (Member)?Name | String | ModuleProcessed
        | Extension | ExtInst.* | MemoryModel | EntryPoint | ExecutionMode.* | Capability | Type.*
        | (Spec)?Constant.* | .*Decorat.* | Function.* | Label""",
    "only in other stages": r"""DPd.* | Fwidth.* | Kill | TerminateInvocation | DemoteTo.*
        | Emit.*Vertex | End.*Primitive | Image.*ImplicitLod | ImageQueryLod""",
    "images that a Kernel does not take": r"Image.*Dref.* | ImageSparse.* | ImageQuerySamples",
    "OpenCL's addresses": r"CopyMemorySized | InBoundsPtrAccessChain | SizeOf",
    "only in OpenCL": r""".*Generic.* | ImageQuery(Format|Order) | SatConvert.* | IsFinite
        | IsNormal | SignBitSet | LessOrGreater | Ordered | Unordered | AtomicCompareExchangeWeak
        | AtomicFlag.* | Lifetime.* | Group(?!NonUniform).* | .*Pipe.* | IsValidReserveId
        | Enqueue.* | GetKernel.* | .*Event.* | GetDefaultQueue | BuildNDRange
        | .*NamedBarrier.*""",
}


def test_every_instruction_of_the_grammar_has_a_step_or_a_reason():
    known = {*program._TRANSLATORS, *program._EXITS, *program._WITHOUT_EFFECT}
    excused = re.compile(f"Op({'|'.join(ELSEWHERE.values())})", re.VERBOSE)
    core = {name for name, opcode in grammar.numbers("Op").items() if opcode in CORE}
    assert {name for name in core if not excused.fullmatch(name)} == core & known
    # The first is reserved, and the others are for fragments.
    lacking = {"IMix", "InterpolateAtCentroid", "InterpolateAtSample", "InterpolateAtOffset"}
    assert grammar.numbers("GLSL.std.450").keys() - known == lacking


def test_every_instruction_that_computes_is_compared():
    rows = (row for family in instructions.FAMILIES for row in getattr(instructions, family))
    compared = {name for names, _ in rows for name in names.split()}
    tables = (each.TRANSLATORS for each in (algebra, arithmetic, atomics, subgroups))
    others = {name for table in tables for name in table if not name.endswith("KHR")} - compared
    assert others == {"OpControlBarrier", "OpMemoryBarrier", "OpPtrEqual", "OpPtrNotEqual"}


def run_code(code, subgroup_size=16):
    y = np.zeros_like(X)
    with simulated(subgroup_size=subgroup_size):
        vknorm.Kernel(code)(X, y, workgroups=1)
    return y


def renamed(body, old, new, first=0):
    """The shader with another opcode, which takes the operands from the `first` on."""

    def change(each):
        if each.op != f"OpGroupNonUniform{old}":
            return each
        return instruction(new, *each.operands[first:], type=each.type, id=each.id)

    code = shader_of(kernel(body)).code
    assert edited(code, change) != code
    return edited(code, change)


VOTES = """bool vote = x[i] > 22;
y[i] = float(subgroupAll(vote)) + 2 * float(subgroupAny(vote)) + 4 * float(subgroupAllEqual(vote))
  + 8 * (subgroupBroadcastFirst(t) + 64 * subgroupBroadcast(t, 2) + subgroupBallot(vote).x);"""


@pytest.mark.parametrize(
    "old, new",
    [
        *((name, name) for name in ("All", "Any", "AllEqual", "Ballot")),
        ("BroadcastFirst", "FirstInvocation"),
        ("Broadcast", "ReadInvocation"),
    ],
)
def test_the_subgroup_operations_of_vulkan_1_0(old, new):
    code = renamed(VOTES, old, f"OpSubgroup{new}KHR", first=1)
    np.testing.assert_array_equal(run_code(code), run(VOTES, subgroup_size=16))


@pytest.mark.parametrize("name, bit, of_quads", [("All", 1, np.all), ("Any", 2, np.any)])
def test_the_votes_of_quads(name, bit, of_quads):
    y = run_code(renamed(VOTES, name, f"OpGroupNonUniformQuad{name}KHR", first=1))
    expected = of_quads(X.reshape(-1, 4) > 22, axis=1).repeat(4)
    np.testing.assert_array_equal(y.astype(int) & bit != 0, expected)


def test_rotation():
    code = renamed(
        "y[i] = subgroupShuffleXor(x[i], 3);", "ShuffleXor", "OpGroupNonUniformRotateKHR"
    )
    np.testing.assert_array_equal(run_code(code), np.roll(X.reshape(-1, 16), -3, axis=1).ravel())


def test_a_conversion_that_rounds_towards_zero():
    module = parse(shader_of(kernel("y[i] = float(float16_t((x[i] - 30) * 2001));")).code)
    narrowing = next(each for each in module.body if each.op == "OpFConvert")
    mode = instruction("OpDecorate", narrowing.id, "FPRoundingMode", "RTZ")
    # A float16 has 13 bits fewer than a float32, and its largest value is 65,504.
    cut = (((X - 30) * 2001).view(np.uint32) >> 13 << 13).view(np.float32)
    y = run_code(with_decorations(module, [mode]).code)
    np.testing.assert_array_equal(y, np.minimum(cut, 65504))


def test_one_component_decides_any_and_all():
    body = "bvec2 b; b.x = x[i] > 0; y[i] = float(any(b)) + float(all(not(b)));"
    assert (run(body) == 1).all()
    with pytest.raises(AssertionError, match="an undefined value, from a read of `b`"):
        run(body.replace(">", "<"))


SWAPPING = """uint old = total, seen;
do { seen = old;
  old = atomicCompSwap(total, seen, floatBitsToUint(uintBitsToFloat(seen) + x[i]));
} while (old != seen);"""


def test_a_loop_of_swaps_may_start_from_a_plain_read():
    declaration, total = "layout(binding = 2) buffer B { uint total; };", np.zeros(1, np.uint32)
    run(SWAPPING, declaration, total, workgroups=2)
    assert total.view(np.float32) == sum(range(129))
    with pytest.raises(AssertionError, match="a race on `total`"):
        run("y[i] = total;" + SWAPPING, declaration, total)


def test_the_angle_of_the_origin_is_undefined():
    with pytest.raises(AssertionError, match=r"from `atan` of two zeros, reaches `y\[2\]`"):
        run("y[i] = atan(x[i] - 3, 0);")
