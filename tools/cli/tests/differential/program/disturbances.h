// What can happen in the middle of a run. Each leaves the run ready to go on from `next`.
#pragma once

#include "launch.h"

typedef void Disturbance(Run *);

Disturbance break_pattern, launch_badly, change_shared_limit, borrow_stream, interleave_streams,
    hand_over, interrupt_from_helper, replace_stream, use_ordered_memory, use_plain_memory,
    reload_code, transfer_on_device;

// A job that makes some of the run's next launches.
void continue_run(void *run);
