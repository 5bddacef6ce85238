//! Green contexts: their streams, and how their work is ordered with their primary context's.

use crate::support::*;

/// A `CUdevResource`, whose multiprocessor count is at `COUNT`.
type Resource = [u32; 36];
const COUNT: usize = 24;

struct Green {
    handle: Word,
    context: Word,
    stream: Word,
}

impl Green {
    fn new() -> Green {
        let [mut all, mut part, mut rest]: [Resource; 3] = [[0; 36]; 3];
        let mut groups = 1u32;
        ok!(cuDeviceGetDevResource(0, &raw mut all, 1));
        ok!(cuDevSmResourceSplitByCount(
            &raw mut part,
            &raw mut groups,
            &raw const all,
            &raw mut rest,
            0,
            12
        ));
        assert_eq!([groups, all[COUNT], part[COUNT], rest[COUNT]], [1, 132, 16, 116]);
        let descriptor = make!(cuDevResourceGenerateDesc(&raw const part, 1));
        let handle = make!(cuGreenCtxCreate(descriptor, 0, 1));
        ok!(cuGreenCtxGetDevResource(handle, &raw mut all, 1));
        assert_eq!(all[COUNT], 16);
        let stream = make!(cuGreenCtxStreamCreate(handle, NON_BLOCKING, 0));
        Green { handle, context: make!(cuCtxFromGreenCtx(handle)), stream }
    }
}

fn contexts(stream: Word) -> [Word; 2] {
    let mut context = NULL;
    let green = ask!(cuStreamGetCtx_v2(stream, &raw mut context));
    assert_eq!(ask!(cuStreamGetGreenCtx(stream)), green);
    [context, green]
}

#[test]
fn a_green_stream_names_its_contexts() {
    with_gpu(|gpu| {
        let green = Green::new();
        assert_eq!(green.context, green.handle);
        assert_eq!(ask!(cuStreamGetCtx(green.stream)), green.context);
        assert_eq!(contexts(green.stream), [gpu.context, green.handle]);
        assert_eq!(contexts(NULL), [gpu.context, NULL]);
        ok!(cuCtxSetCurrent(green.context));
        assert_eq!(contexts(NULL), [gpu.context, green.handle]);
        assert_eq!(contexts(make!(cuStreamCreate(0))), [gpu.context, green.handle]);
    });
}

#[test]
fn cuda_12_names_a_green_stream_s_context_only_through_the_second_version() {
    isolated(&[("DRIVER_VERSION", "12090")], || {
        let (gpu, green) = (Gpu::new(), Green::new());
        assert_eq!(call!(cuStreamGetCtx(green.stream, [NULL].as_mut_ptr())), 801);
        assert_eq!(contexts(green.stream), [gpu.context, green.handle]);
    });
}

#[test]
fn a_wait_for_the_primary_context_covers_a_green_one_but_not_the_reverse() {
    with_gpu(|gpu| {
        let (green, done) = (Green::new(), mapped_cell());
        gpu.spin(green.stream);
        gpu.copy(green.stream, gpu.one, done);
        ok!(cuCtxSynchronize());
        assert_eq!(peek::<u32>(done), 1);
        let cell = hold(gpu.a);
        ok!(cuCtxSynchronize_v2(green.context));
        assert_waits_for(gpu.a, cell);
    });
}

#[test]
fn a_green_context_s_record_and_wait_concern_only_its_own_streams() {
    with_gpu(|gpu| {
        let ([first, second], event) = ([Green::new(), Green::new()], make!(cuEventCreate(2)));
        hold(gpu.a);
        let cell = hold(first.stream);
        ok!(cuGreenCtxRecordEvent(first.handle, event));
        ok!(cuGreenCtxWaitEvent(second.handle, event));
        gpu.spin(second.stream);
        gpu.spin(gpu.b);
        assert!(finishes(gpu.b));
        assert_waits_for(second.stream, cell);
    });
}

#[test]
fn the_primary_context_s_record_and_wait_concern_its_green_contexts_too() {
    with_gpu(|gpu| {
        let ([first, second], event) = ([Green::new(), Green::new()], make!(cuEventCreate(2)));
        let cell = hold(first.stream);
        ok!(cuCtxRecordEvent(gpu.context, event));
        ok!(cuCtxWaitEvent(gpu.context, event));
        gpu.spin(second.stream);
        assert_waits_for(second.stream, cell);
    });
}

#[test]
fn what_is_made_in_a_green_context_outlives_it_but_its_streams_take_no_work() {
    with_gpu(|gpu| {
        let green = Green::new();
        ok!(cuCtxSetCurrent(green.context));
        let (block, event) = (upload(&[5u32]), make!(cuEventCreate(2)));
        ok!(cuCtxSetCurrent(gpu.context));
        ok!(cuGreenCtxDestroy(green.handle));
        ok!(cuEventRecord(event, gpu.a));
        assert_eq!(read(block), 5);
        assert_eq!(call!(cuEventRecord(event, green.stream)), 709);
        ok!(cuStreamDestroy_v2(green.stream));
    });
}
