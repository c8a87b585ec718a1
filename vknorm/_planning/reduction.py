"""What a pass computes over each group, apart from how it goes through memory."""

from dataclasses import dataclass

from vknorm._planning.builder import Builder
from vknorm._shaders.shader import Shader


@dataclass(frozen=True)
class Reduction:
    """What the planner must know of a reduction, whichever traversal runs it."""

    # It is shaders/reductions/<name>.glsl. Tuning files also keep their winners under this name.
    name: str
    # Whether it loads values for each channel, such as a weight. Its shaders then take so many
    # bindings that they come lean and full.
    has_channels: bool = False
    # Whether its partials are plain sums, which lose accuracy with each term that is added in turn.
    sums_drift: bool = True
    # The most rows of a column that one invocation takes, to bound rounding and a loop's length.
    most_sweeps: int = 1024
    # Whether its arithmetic takes so many registers that an exchange can hold nothing else.
    short_of_registers: bool = False
    # Whether a team's sums take much of the time that a 16-bit row leaves.
    has_costly_team_sums: bool = False
    # Whether the constant NORM changes how its partials merge.
    merges_by_norm: bool = False
    # Whether it measures only as exactly as y's dtype needs, and so always takes Y_TYPE.
    measures_for_y: bool = False

    def shader(
        self, builder: Builder, stage: str, team: int | None, *, serial: bool = False
    ) -> Shader:
        """Find its variant of a stage. `serial` asks for the one without barriers on any target."""
        name = stage if self == NORM else f"{stage}.of_{self.name}"
        bindings = self.has_channels and stage != "merge"
        if serial:
            return builder.variant(f"{name}.serial", bindings=bindings)
        return builder.variant(name, team, bindings=bindings)


NORM = Reduction("norm", has_channels=True, sums_drift=False, has_costly_team_sums=True)
SOFTMAX = Reduction(
    "softmax", most_sweeps=256, short_of_registers=True, merges_by_norm=True, measures_for_y=True
)
PLAIN = Reduction("plain")
