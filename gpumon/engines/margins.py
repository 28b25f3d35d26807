"""Every allowance that advice rests on, with its reason. A share is of one GPU; a doubt is one standard deviation."""

from gpumon.units import GIB

# What the figures are good to.

ROUNDING = GIB // 200  # of a figure printed to two places of a GiB
CUDA_CONTEXT = GIB // 2  # what a process holds before the engine first measures: 0.3 to 0.6 GiB in public logs
CACHE_JITTER = 0.004  # of a cache, between two starts with the same flags
SAVING_DOUBT = 0.4  # of a saving that comes from a formula: they are fitted to totals, not to differences

# What has to fit outside the budget, besides graphs: workspaces, autotuning and the last warm-up. With these, an empty
# card nearly always starts at 0.90, mostly at 0.95 and seldom at 0.98, as in public reports.

UNPROFILED_SHARE = 0.005
UNPROFILED_DOUBT = 0.012
SECOND_WARM_UP = 0.3  # of the sampler's profiled peak, on top: it runs again in memory that graphs have cut up
UNKNOWN_MODEL_SHARE = 0.03  # at most, for graphs and warm-up: a third of what the default utilization leaves
UNSEEN_NEIGHBOUR_DOUBT = 0.02  # where nothing shows what is free: a desktop takes up to 2.5 of 16 GiB
UNDER_LOAD_SHARE = 0.03  # more, for an engine whose batches are known to be full
HOST_RESERVE = 0.12  # of unified memory, for the operating system: SGLang finds 111 of a GB10's 121 GiB free

# The allocation that fails is seldom the last. This much is likely still to come, and half of it is the doubt, which
# makes a step of about 0.05 of the fraction: the one that cures most reports.

STILL_TO_COME = 0.6 * GIB
STILL_TO_COME_SHARE = 0.018
STILL_TO_COME_SERVING_SHARE = 0.025  # the next request may be larger than the one that failed
LARGER_IMAGE_SHARE = 0.12  # at most; attention over an image takes several tables of the size that failed
COPIES_HELD = 2  # of the tensor that failed, by the step that asked: its input, and one result before it

# Other processes.
WINDOWS_DESKTOP = 1.3 * GIB  # with the context: vLLM finds 14.66 of 15.99 GiB free under WSL2, at best

SMALLEST_NEIGHBOUR = 1.5 * GIB  # less may be the engine's own contexts, one for each rank
WORTH_FREEING = 0.05  # less is within one step of the fraction
EXPLAINS_A_CRASH = 0.15  # more than any default fraction leaves
EXPLAINS_ANYTHING = 2 / 3  # even a check that other flags could pass

FRAGMENTED_SHARE = 0.03  # reserved but unallocated; torch's healthy runs show up to 2%

# What makes an engine worth starting.

SHORTEST_CONTEXT = 256  # tokens; a chat template and one question
ONE_IMAGE = 1024  # tokens, with a question: LLaVA 1.5 takes 576 for any image, and others as many for a usual one
ROOM_TO_SERVE = 4 * GIB  # beside the weights: a context, the usual 2 GiB of overhead, and one long request
ROOMY_TOKENS = 32_768  # a cache below this is cramped: it is one long request, or a few of the usual length
REQUEST_GROWTH = 0.1  # the doubt in how many fit: they grow as they run, and the next ones will differ
WORTH_A_RESTART = 0.08  # the least growth of a cache that is in use
LEAST_CHANCE = 0.25  # a longer shot is not worth a launch
