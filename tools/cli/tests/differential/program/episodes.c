#include "episodes.h"

#include <err.h>
#include <time.h>
#include <unistd.h>

#include "disturbances.h"
#include "interludes.h"
#include "random.h"

// After so many rounds a run has been seen often enough to be replayed.
enum { WARM_ROUNDS = 4 };
// Enough for a loop's period to be found, and for the runs that are cut by it to be replayed.
enum { UNBROKEN_LAUNCHES = 8000 };
enum { POLL_SECONDS = 20, POLL_MICROSECONDS = 50 };

static unsigned any_rounds(void) { return WARM_ROUNDS + between(2, 7); }
static unsigned any_cut(const Run *run) { return below(run->pattern->length); }

static Run run_on(Lane lane) {
    return (Run){.pattern = &PICK(patterns), .stream = lane, .memory = lane};
}

static void end_round(Run *run) {
    run_to_end(run);
    // Without a call between them, two rounds are one run.
    if (!one_in(16)) interlude(run);
    run->next = 0;
    run->round++;
}

static void repeat(Run *run, Disturbance *disturb) {
    const Pattern *variants[] = {run->pattern, one_in(4) ? &PICK(patterns) : run->pattern};
    unsigned stretch = variants[0] == variants[1] ? 1 : 2, rounds = stretch * any_rounds();
    // If it always comes at one place, the parts before and after it recur too.
    unsigned regular_cut = one_in(4) ? between(1, MAX_STEPS) : 0;
    for (unsigned round = 0; round < rounds; round++) {
        run->pattern = variants[round % 2];
        if (disturb && (regular_cut || (round < stretch * WARM_ROUNDS ? one_in(16) : one_in(2)))) {
            run_to(run, regular_cut ? regular_cut % run->pattern->length : any_cut(run));
            disturb(run);
        }
        end_round(run);
    }
}

static void without_waits(Run *run, Disturbance *disturb) {
    unsigned rounds = UNBROKEN_LAUNCHES / run->pattern->length, disturbed = below(2 * rounds);
    for (unsigned round = 0; round < rounds; round++, run->round++, run->next = 0) {
        if (round == disturbed) {
            run_to(run, any_cut(run));
            disturb(run);
        }
        run_to_end(run);
    }
}

static void with_shared_limits(Run *run, Disturbance *disturb) {
    run->has_hungry = true;
    run->hungry = run->pattern->steps[any_cut(run)].kernel;
    set_shared_limit(run->hungry, 64 << 10);
    repeat(run, disturb);
    set_shared_limit(run->hungry, DEFAULT_SHARED_LIMIT);
}

static void once_midway(Run *run, Disturbance *disturb) {
    repeat(run, NULL);
    run_to(run, any_cut(run));
    disturb(run);
    end_round(run);
    repeat(run, NULL);
}

static void repeat_alone(void *run) { repeat(run, break_pattern); }

// Each thread has its own memory, but may share a stream with another.
static void side_by_side(Run *run, Disturbance *unused) {
    Run others[HELPERS];
    CALL(cuCtxSynchronize);
    for (unsigned helper = 0; helper < HELPERS; helper++) {
        others[helper] = run_on((run->memory + 1 + helper) % LANES);
        if (one_in(3)) others[helper].stream = run->stream;
        begin_job(helper, repeat_alone, &others[helper]);
    }
    repeat_alone(run);
    for (unsigned helper = 0; helper < HELPERS; helper++) await_job(helper);
    CALL(cuCtxSynchronize);
}

static void poll_for(uint32_t ticket) {
    Mailbox *mailbox = &world.pinned->mailbox;
    time_t began = time(NULL);
    while (__atomic_load_n(&mailbox->ticket, __ATOMIC_ACQUIRE) != ticket) {
        if (time(NULL) - began > POLL_SECONDS) errx(1, "%s: the host timed out", whereabouts);
        usleep(POLL_MICROSECONDS);
    }
    note_value(mailbox->value);
}

// In the last round the host stops in mid-run, and waits without a driver call.
static void polling(Run *run, Disturbance *unused) {
    // Where only device memory names the mailbox, nothing shows that the host can see the post.
    Address address = ON_DEVICE(pinned_mailbox);
    if (one_in(4)) address = (Address)&world.pinned->pinned_mailbox;
    unsigned cut = below(run->pattern->length + 1);
    for (unsigned left = any_rounds(); left > 0; left--) {
        run_to(run, cut);
        launch_post(run, address, ++world.last_ticket);
        if (left == 1) poll_for(world.last_ticket);
        end_round(run);
    }
}

typedef struct {
    Run run;
    unsigned cut;
} Party;

static void send(void *data) {
    Party *sender = data;
    run_to(&sender->run, sender->cut);
    launch_post(&sender->run, ON_DEVICE(device_mailbox), world.last_ticket);
    run_to_end(&sender->run);
}

static void receive(Party *receiver, bool then_record) {
    run_to(&receiver->run, receiver->cut);
    launch_receive(&receiver->run, world.last_ticket);
    if (then_record) record_event(&receiver->run);
    run_to_end(&receiver->run);
}

// A kernel spins until a later launch on another stream has run. CUDA does not promise that two
// streams overlap, so this keeps clear of all that is known to stop them: other pending work,
// cooperative launches, page faults, and the first launch of a kernel, which loads it.
static void spinning(Run *run, Disturbance *unused) {
    Party sender = {run_on(SENDER)}, receiver = {run_on(RECEIVER)};
    // Both streams then have the same run, and one executable for both would be a deadlock.
    bool mirrored = one_in(3), from_helper = one_in(3);
    if (mirrored) receiver.run.pattern = sender.run.pattern;
    sender.cut = mirrored ? MAX_STEPS : any_cut(&sender.run);
    receiver.cut = mirrored ? 0 : any_cut(&receiver.run);
    sender.run.tame = receiver.run.tame = true;
    CALL(cuCtxSynchronize);
    for (unsigned round = 0, rounds = any_rounds(); round < rounds; round++) {
        sender.run.next = receiver.run.next = 0;
        sender.run.round = receiver.run.round = round;
        world.last_ticket++;
        if (round > 0) receive(&receiver, mirrored);
        if (from_helper) on_helper(0, send, &sender);
        else send(&sender);
        if (round == 0) receive(&receiver, mirrored);
        // This shows whether the receiver went on too early.
        CALL(cuMemcpyDtoHAsync, next_log_word(), ON_DEVICE(mailbox), sizeof(uint64_t),
             world.streams[RECEIVER]);
        CALL(cuStreamSynchronize, world.streams[RECEIVER]);
        CALL(cuStreamSynchronize, world.streams[SENDER]);
    }
}

// The captured launches are the very ones that were being replayed, and must not run now.
static Handle capture(const Run *run, Run *aside) {
    Handle stream = world.streams[run->stream], graph, exec;
    Run captured = *run;
    if (one_in(2)) captured.next = 0;
    MUST(cuStreamBeginCapture, stream, below(CAPTURE_MODES));
    run_to(&captured, between(captured.next + 1, captured.pattern->length));
    if (aside) run_to_end(aside);
    run_to_end(&captured);
    MUST(cuStreamEndCapture, stream, &graph);
    MUST(cuGraphInstantiateWithFlags, &exec, graph, 0);
    CALL(cuGraphDestroy, graph);
    return exec;
}

static void own_graphs(Run *run, Disturbance *unused) {
    // A non-blocking stream may go on working while another captures.
    Run aside = run_on(run->stream == SENDER ? RECEIVER : SENDER);
    bool has_aside = one_in(2);
    run->tame = aside.tame = true;
    if (has_aside) repeat(&aside, NULL);
    repeat(run, NULL);
    run_to(run, any_cut(run));
    Handle exec = capture(run, has_aside ? &aside : NULL);
    for (unsigned left = between(1, 4); left > 0; left--) {
        end_round(run);
        run_to(run, any_cut(run));
        CALL(cuGraphLaunch, exec, world.streams[run->stream]);
    }
    CALL(cuGraphExecDestroy, exec);
}

static void disturb_capture(Run *run) {
    Handle stream = world.streams[run->stream];
    size_t dependencies = 0;
    switch (below(4)) {
    case 0: CALL(cuMemsetD32Async, cell(run->memory, 1), 5, 2, stream); break;
    case 1: on_helper(below(HELPERS), continue_run, run); break;
    case 2: run->next = run->pattern->length; break;
    default:
        CALL(cuStreamGetCaptureInfo, stream, &(int){0}, NULL, NULL, NULL, &dependencies);
        note_value(dependencies);
    }
}

// As llama.cpp does: it captures a step that has mostly not changed, and updates an executable with it.
static void recaptures(Run *run, Disturbance *unused) {
    Handle stream = world.streams[run->stream], exec = NULL, old = NULL;
    size_t old_nodes = 0;
    run->tame = true;
    for (unsigned left = 2 * any_rounds(); left > 0; left--) {
        bool is_disturbed = one_in(8);
        Handle graph;
        size_t nodes = 0;
        run->next = 0, run->round = one_in(6) ? draw() : 0;
        MUST(cuStreamBeginCapture, stream, RELAXED_CAPTURE);
        if (is_disturbed) run_to(run, between(1, run->pattern->length - 1)), disturb_capture(run);
        run_to_end(run);
        MUST(cuStreamEndCapture, stream, &graph);
        CALL(cuGraphGetNodes, graph, NULL, &nodes);
        note_value(nodes);
        if (nodes == old_nodes && !is_disturbed) {
            CALL(cuGraphExecUpdate, exec, graph, (uint64_t[3]){0});
        } else {
            if (exec) CALL(cuGraphExecDestroy, exec);
            MUST(cuGraphInstantiateWithFlags, &exec, graph, 0);
        }
        if (old) CALL(cuGraphDestroy, old);
        old = graph, old_nodes = is_disturbed ? 0 : nodes;
        CALL(cuGraphLaunch, exec, stream);
        if (one_in(3)) run->next = 0, end_round(run);
    }
    CALL(cuGraphDestroy, old);
    CALL(cuGraphExecDestroy, exec);
}

#define ANY_LANE ((1u << LANES) - 1)
#define BUT(lane) (ANY_LANE & ~(1u << (lane)))
#define DISPOSABLE_LANES (1u << DISPOSABLE_BLOCKING | 1u << DISPOSABLE_NON_BLOCKING)

static const struct {
    const char *name;
    unsigned weight, lanes;
    void (*play)(Run *, Disturbance *);
    Disturbance *disturb;
} EPISODES[] = {
    {"steady", 4, ANY_LANE, repeat, NULL},
    {"interludes", 6, ANY_LANE, repeat, interlude},
    {"pattern breaks", 6, ANY_LANE, repeat, break_pattern},
    {"no waits", 1, ANY_LANE, without_waits, break_pattern},
    {"bad launches", 6, ANY_LANE, repeat, launch_badly},
    {"shared limits", 4, ANY_LANE, with_shared_limits, change_shared_limit},
    {"borrowed streams", 6, ANY_LANE, repeat, borrow_stream},
    {"interleaved streams", 3, ANY_LANE, repeat, interleave_streams},
    {"hand-over", 4, BUT(PER_THREAD), repeat, hand_over},
    {"another thread's calls", 6, BUT(PER_THREAD), repeat, interrupt_from_helper},
    {"side by side", 3, ANY_LANE, side_by_side, NULL},
    {"polling", 3, ANY_LANE, polling, NULL},
    {"spinning", 4, 1u << RECEIVER, spinning, NULL},
    {"own graphs", 3, BUT(LEGACY), own_graphs, NULL},
    {"recaptures", 4, BUT(LEGACY) & BUT(PER_THREAD), recaptures, NULL},
    {"memsets and copies", 4, ANY_LANE, repeat, transfer_on_device},
    {"ordered memory", 3, ANY_LANE, repeat, use_ordered_memory},
    {"plain memory", 1, ANY_LANE, repeat, use_plain_memory},
    {"replaced stream", 2, DISPOSABLE_LANES, once_midway, replace_stream},
    {"reloaded code", 1, ANY_LANE, once_midway, reload_code},
};

void play_episode(void) {
    unsigned total = 0, index = 0;
    for (unsigned each = 0; each < COUNT(EPISODES); each++) total += EPISODES[each].weight;
    for (unsigned left = below(total); left >= EPISODES[index].weight; index++)
        left -= EPISODES[index].weight;
    Lane lane;
    do lane = below(LANES);
    while (!(EPISODES[index].lanes >> lane & 1));

    begin_episode(EPISODES[index].name);
    Run run = run_on(lane);
    EPISODES[index].play(&run, EPISODES[index].disturb);
    // This tells the episode in which a difference began.
    log_chain(&run);
}
