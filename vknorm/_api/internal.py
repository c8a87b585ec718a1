"""All that the adapters, the checks, the benchmark and the command line use of the layers below,
beside the public interface and `_core`.
"""

from vknorm._api import tuning
from vknorm._api.array import unwrapped
from vknorm._api.benchmark import device_microseconds, rotation, timed
from vknorm._api.device import DeviceLike, default, engine_of, resolve, select, target_of
from vknorm._api.graph import replay_of
from vknorm._api.kernel import shader_of
from vknorm._api.operations import call
from vknorm._execution.engine import Engine
from vknorm._execution.preparation import PreparedCall, check_size, prepare_by_name
from vknorm._execution.simulating import call_of, simulator, uses_atomics
from vknorm._execution.watching import watcher
from vknorm._export.bundle import target_for
from vknorm._export.calls import bundle_of
from vknorm._export.folder import FORMS, write_export
from vknorm._ops import probe
from vknorm._ops.copy import ASSIGN
from vknorm._ops.declaration import OPERATIONS, Operation
from vknorm._ops.elementwise import APPLY, APPLY_INTO
from vknorm._ops.indexed import GATHER, SCATTER
from vknorm._ops.products import PRODUCT_INTO
from vknorm._ops.reducing import REDUCE
from vknorm._ops.wide import HARMLESS_RATIO, is_wide
from vknorm._planning.integers import round_up
from vknorm._planning.limits import obstacles
from vknorm._planning.overrides import FORCED_PLANS, Overrides
from vknorm._planning.plan import ALIGNMENT, MOST_ZEROS, ZEROS, Dispatch, Plan, Range
from vknorm._planning.profiles import PROFILES, find_profile
from vknorm._planning.target import LIMITS, Target
from vknorm._planning.winners import ProblemClass, Schedule, Traits, Winners
from vknorm._runtime.session import live_objects
from vknorm._shaders import mutation
from vknorm._shaders.encoding import filled
from vknorm._shaders.glsl import decoded, read
from vknorm._shaders.library import Library, compile_edited, library
from vknorm._shaders.rewriting import shifted
from vknorm._shaders.shader import Shader
from vknorm._simulator.coverage import Coverage
from vknorm._simulator.dispatch import SUBGROUP_SIZES, Call, Simulation, sample_within, simulate
from vknorm._simulator.findings import Finding, never_wrote
from vknorm._simulator.sizes import check_same_results
