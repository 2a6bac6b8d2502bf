"""Every limit of the analysis. Past one, something becomes unknown: nothing is guessed.

Work is counted in steps, so that results repeat on any machine. A step is one expression or
statement, and takes some microseconds. Sizes are counted in nodes of the syntax tree, of which
a line has about seven.
"""

# The checked file's own code. Its statements run once in any case: steps pay for running them
# again, in a loop's later passes or a function's later calls.

TOP_LEVEL_STEPS = 40_000
"""Enough for a script's nested training loops to settle."""
LEAST_STEPS = 300
"""What each statement of the top level gets, whatever those before it have spent."""
UNIT_STEPS = 1000
"""For a function that nothing calls. A library has hundreds, so each must be cheap."""
STEPS_PER_NODE = 8
"""Code brings these when it first runs, so that the start of a file cannot starve its end."""
TRAINING_STEPS, TRAINING_STEPS_PER_NODE = 3000, 40
"""In their place, for code that deals with gradients. Its mistakes show on later passes."""
MOST_VARIANTS = 3
"""Functions that nothing calls, and that only hand constants on to the same one, are followed this
often. A model zoo has hundreds, and each would build a whole model."""
GLANCE_STEPS = 1500
"""For a branch that constants rule out, which is run for hover's sake."""
COSTLY_PASS = 3000
"""After passes of this cost, more epochs would show little and starve the general pass."""
OVERDRAFT = 3000
"""This far past its budget, a run also skips the branches that have run before."""

# Detours: calls into other files. They have steps of their own, so they cannot cost the next line.

TOP_LEVEL_DETOUR_STEPS = 45_000
"""Enough to build a model from another file, and to call it on several passes."""
SCRIPT_DETOUR_STEPS = 3000
"""What each new function or loop of a script gets, whatever those before it have spent."""
UNIT_DETOUR_STEPS = 1200
"""For a library's function that nothing calls. What the callee does is found in its own file."""
TRAINING_DETOUR_STEPS = 12_000
"""In their place where the code deals with gradients, whose mistakes lie many calls apart."""
LEAST_DETOUR = 300
"""What the first call from each place gets, whatever the calls before it have spent."""
IMPORT_STEPS = 5000
"""For the statements behind one name of another file."""
SHORT_FUNCTION = 70
"""A function of fewer nodes costs less to follow than its unknown result might lose."""

# Depth. Each keeps Python's stack within RECURSION_LIMIT, or ends a cycle.

RECURSION_LIMIT = 12_000
DEEPEST_CALL = 24
DEEPEST_BLOCK = 150
DEEPEST_IMPORT = 40
DEEPEST_CLOSURE = 4
DEEPEST_CONTAINER = 3
"""How far lists, dicts and objects are looked into. Batches and layers seldom lie deeper."""
DEEPEST_ARGUMENT = 6
"""The same for an operator's argument, whose nesting gives the rank of `torch.tensor`."""

# Alternatives. Each operation runs for every combination, so their number must stay small.

MOST_ALTERNATIVES = 4
"""For one value. Beyond it, only what they share is kept."""
MOST_COMBINATIONS = 16
"""Of the alternatives of one operation's inputs."""
LARGEST_CONDITION = 8
"""The alternatives of one test, and the items or keys that it compares one by one."""
RECENT_VALUES = 4
"""How many of a slot's last values in a `try` block are searched for a repeat."""

# Loops and containers. Past these, a few samples stand for the items.

MOST_GENERAL_PASSES = 5
"""Nearly every loop settles in two."""
LONGEST_UNROLLED_RANGE = 4
"""A longer range only repeats the same code with another number."""
MOST_PLAIN_PASSES = 8
"""The same for a list of numbers or strings."""
LONGEST_UNROLLED = 200
"""A list of layers or parameters, each of which may hold a mistake of its own."""
LONGEST_COMPUTED_LIST = 64
"""One made by `+` or `*`, which could double on every line."""
HEAVIEST_TUPLE = 500
"""Counting nested items, since a tuple is compared by its content."""
MOST_DESCRIBED = 32
"""The tensors of one argument or `state_dict`, each of which costs an operation."""
LONGEST_TRAIL = 60
"""The values that hover goes back through, in search of the reason why one is unknown."""
DOUBLES_PER_STEP = 16
"""Tensors that may be the same one are updated in bulk, at this many to a step."""

# The survey behind `params`. It runs only on request, so it can afford more.

SURVEY_STEPS = 80_000
"""For the top level, and as many for its detours: a deep model, run on several passes."""
SURVEY_UNIT_STEPS = 25_000
"""The same for any other entry, and for the one pass through a model that nothing trains."""
SURVEY_WORK = 200_000
"""Steps and alternatives: some seconds. Past it, the survey starts again with the usual limits."""
MOST_SURVEYED = 100
"""Modules of one entry that no other holds yet. Each is listed anew at every backward pass."""
SURVEY_ALTERNATIVES = 12
"""A loss may differ by wrapper, precision and kernel, and must still keep its graph."""
LONGEST_STACK = 32
"""Up to this many layers that a loop builds are each known by their index."""
STACK_SAMPLES = 2
"""These stand for any other number. Where the two differ, nothing is known of either."""

# The editor.

QUICK_ANALYSIS = 300
"""Operations and branches: some tens of milliseconds. Hover waits for no longer an analysis."""

# Constants are worked out only while that is quick.

LARGEST_NUMBER = 2**64
LARGEST_EXPONENT = 64
LONGEST_STRING = 1000
