//! Calls that order a whole context's work: its events, and blocking copies between contexts.

use crate::support::*;

#[test]
fn a_context_s_event_covers_all_its_streams_and_nothing_later() {
    with_gpu(|gpu| {
        let (event, cells) = (make!(cuEventCreate(2)), [gpu.a, gpu.b].map(hold));
        ok!(cuCtxRecordEvent(gpu.context, event));
        let other = Gpu::in_new_context();
        hold(gpu.a);
        assert_eq!(call!(cuCtxRecordEvent(other.context, event)), 400);
        ok!(cuStreamWaitEvent(other.a, event, 0));
        poke(cells[0], 1);
        assert_waits_for(other.a, cells[1]);
    });
}

#[test]
fn a_wait_for_an_idle_context_completes_its_event() {
    with_gpu(|gpu| {
        let event = make!(cuEventCreate(2));
        ok!(cuCtxRecordEvent(gpu.context, event));
        ok!(cuCtxSynchronize());
        ok!(cuEventQuery(event));
    });
}

#[test]
fn a_context_s_wait_holds_up_later_work_even_on_unused_and_new_streams() {
    with_gpu(|gpu| {
        let (event, cell) = (make!(cuEventCreate(2)), hold(gpu.a));
        ok!(cuEventRecord(event, gpu.a));
        let earlier = make!(cuStreamCreate(NON_BLOCKING));
        gpu.spin(earlier);
        ok!(cuCtxWaitEvent(gpu.context, event));
        assert!(finishes(earlier));
        let streams = [earlier, gpu.b, make!(cuStreamCreate(NON_BLOCKING)), NULL];
        streams.iter().for_each(|stream| gpu.spin(*stream));
        assert_eq!(streams.map(finishes), [false; 4]);
        poke(cell, 1);
        assert_eq!(streams.map(finishes), [true; 4]);
    });
}

#[test]
fn a_context_s_record_or_wait_invalidates_its_captures() {
    with_gpu(|gpu| {
        let event = make!(cuEventCreate(2));
        for name in ["cuCtxRecordEvent", "cuCtxWaitEvent"] {
            ok!(cuStreamBeginCapture_v2(gpu.a, 2));
            assert_eq!(invoke(symbol(name), &[gpu.context, event]), 900);
            assert_eq!(end_capture(gpu.a).0, 901);
        }
    });
}

/// The two blocking calls that copy `from.one` to `to.out`.
const PEER_COPIES: [fn(&Gpu, &Gpu); 2] = [
    |to, from| ok!(cuMemcpyPeer(to.out, to.context, from.one, from.context, 4)),
    |to, from| {
        let side = |address, context| [0, 0, 0, 0, 2, 0, address, 0, context, 4, 1];
        let sides = [side(from.one, from.context), side(to.out, to.context)].concat();
        ok!(cuMemcpy3DPeer([sides.as_slice(), &[4, 1, 1]].concat().as_ptr()));
    },
];

#[test]
fn a_blocking_peer_copy_comes_between_the_blocking_work_of_three_contexts() {
    with_gpu(|from| {
        let [to, current] = [(); 2].map(|()| Gpu::in_new_context());
        let all = [from, &to, &current];
        let blocking = all.map(|gpu| {
            ok!(cuCtxSetCurrent(gpu.context));
            [(); 2].map(|()| make!(cuStreamCreate(0)))
        });
        for (copy, held) in PEER_COPIES.iter().flat_map(|copy| blocking.map(|it| (copy, it[0]))) {
            let cell = hold(held);
            copy(&to, from);
            for (gpu, [_, later]) in all.iter().zip(blocking) {
                gpu.spin(later);
                gpu.spin(gpu.b);
            }
            assert_eq!(all.map(|gpu| finishes(gpu.b)), [true; 3]);
            assert_eq!(blocking.map(|[_, later]| finishes(later)), [false; 3]);
            poke(cell, 1);
            assert_eq!(blocking.map(|[_, later]| finishes(later)), [true; 3]);
            assert_eq!(read(to.out), 1);
            ok!(cuMemsetD32_v2(to.out, 0, 1));
        }
    });
}

#[test]
fn an_asynchronous_peer_copy_follows_only_its_stream() {
    with_gpu(|from| {
        let to = Gpu::in_new_context();
        hold(to.a);
        ok!(cuMemcpyPeerAsync(to.out, to.context, from.one, from.context, 4, from.a));
        assert!(finishes(from.a));
    });
}
