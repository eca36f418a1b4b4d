"""The constants of the circuit, and the column indices of the arrays that the simulator and the kernel share."""

import numpy as np

from cavok.syllabus import Choice

TICK_S = 1 / 60
TICKS_PER_STEP = 15
STEP_S = 0.25
FT_S_PER_KT = 1852 / 0.3048 / 3600

CONTROLS = (
    Choice.from_values("elevator", (-0.5, -0.35, -0.25, -0.15, -0.075, 0, 0.075, 0.15, 0.25, 0.35)),
    Choice.from_values("ailerons", (-0.6, -0.15, 0, 0.15, 0.6)),
    Choice.from_values("throttle", (0, 0.35, 0.55, 0.75, 1)),
    Choice.from_values("flaps", (0, 10, 20)),
)
FULL_FLAPS_DEG = 30.0
FLAP_TRAVEL_S = 4.0
"""The time from 0 to `FULL_FLAPS_DEG` in JSBSim's c172p.xml."""
STAGES = Choice.from_labels("stage", ("take off", "level", "turn right", "turn back", "line up", "descend", "land"), 1)
TAKE_OFF, LEVEL, TURN_RIGHT, TURN_BACK, LINE_UP, DESCEND, LAND = range(1, 8)

RUNWAY_LENGTH_FT = 6000.0
RUNWAY_HALF_WIDTH_FT = 75.0
START_Y_FT = 100.0
"""The margin keeps a headwind from pushing the aircraft off the runway before its engine reaches full power."""
CRUISE_HEIGHT_FT = 2000.0
AIM_POINT_Y_FT = 4800.0
GLIDE_SLOPE = float(np.tan(np.radians(4)))

# The thresholds at which stages end.
TAKE_OFF_END_HEIGHT_FT = 1950.0
TURN_RIGHT_Y_FT = 32_000.0
TURN_BACK_Y_FT = 42_000.0
LINE_UP_END_Y_FT = 20_000.0
DESCENT_END_HEIGHT_FT = 100.0

# The limits of a successful landing.
MAX_SINK_RATE_FT_S = 10.0
MAX_BANK_DEG = 10.0
STOPPED_SPEED_FT_S = 10.0

# The limits beyond which the outcome is "lost".
AREA_X_FT = (-30_000.0, 30_000.0)
AREA_Y_FT = (-10_000.0, 70_000.0)
CEILING_FT = 8000.0

OUTCOMES = (
    "",
    "landed",
    "crashed",
    "hard_landing",
    "banked",
    "missed_runway",
    "ran_off",
    "lost",
    "diverged",
    "timeout",
)
FLYING, LANDED, CRASHED, HARD_LANDING, BANKED, MISSED_RUNWAY, RAN_OFF, LOST, DIVERGED, TIMEOUT = range(len(OUTCOMES))
METRICS = ("return", "landed", "stage", "sink_ft_s", "seconds")

# The columns of an observation and of an aircraft state. The first twelve are also the first columns of the sensors.
HEIGHT, CLIMB_RATE, AIRSPEED, PITCH, ROLL, HEADING, ROLL_RATE, PITCH_RATE, X, Y, EAST_SPEED, NORTH_SPEED = range(12)
STAGE, HEIGHT_ERROR, TRACK_ERROR = range(12, 15)
OBSERVATION_SIZE = 15

# The remaining columns of the sensors. The last three are zero unless the step had a touchdown.
YAW_RATE, ON_WHEELS, HAS_TOUCHDOWN, TOUCHDOWN_SINK_RATE, TOUCHDOWN_BANK = range(12, 17)
SENSOR_COUNT = 17

# The columns of the ground controls, which the kernel computes for the simulator's next step. `PREDICTED_HEIGHT` is the
# height in feet after two more steps of the current descent.
STEERING, BRAKES, PREDICTED_HEIGHT = range(3)
GROUND_CONTROL_COUNT = 3

# The rows of `features.SCALING`.
SCALE_ROW, OFFSET_ROW, LOW_ROW, HIGH_ROW = range(4)

FLIGHT_DTYPE = np.dtype(
    [
        ("seed", np.uint64),
        ("steps", np.int64),
        ("progress", np.float64),
        ("total_reward", np.float64),
        ("sink_ft_s", np.float64),  # The maximum over all touchdowns.
        ("airborne", np.bool_),
        ("touched_down", np.bool_),
    ],
    align=True,
)
"""The episode state of one sub-environment. Trace files store these field names."""
