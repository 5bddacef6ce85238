//! Events and memory shared between two real processes.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::support::*;

const INTERPROCESS: u32 = 2 | 4;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Debug)]
struct Handle([u8; 64]);

fn export(name: &str, object: Word) -> Result<Handle, u32> {
    let mut handle = Handle([0; 64]);
    let code = invoke(symbol(name), &[&raw mut handle as Word, object]);
    if code == 0 { Ok(handle) } else { Err(code) }
}

fn open(name: &str, handle: Handle) -> Result<Word, u32> {
    type Entry = extern "C" fn(*mut Word, Handle, u32) -> u32;
    // SAFETY: both calls that open a handle begin with these parameters.
    let function = unsafe { std::mem::transmute::<Word, Entry>(symbol(name)) };
    let mut object = NULL;
    let code = function(&raw mut object, handle, 1);
    if code == 0 { Ok(object) } else { Err(code) }
}

/// The other process.
struct Peer(UnixStream);

impl Peer {
    fn send(&self, handle: Result<Handle, u32>) {
        (&self.0).write_all(&handle.unwrap().0).unwrap();
    }

    fn receive(&self) -> Handle {
        let mut handle = Handle([0; 64]);
        (&self.0).read_exact(&mut handle.0).unwrap();
        handle
    }

    /// Returns once the other process has come to its own call of this.
    fn meet(&self) {
        self.send(Ok(Handle([0; 64])));
        self.receive();
    }
}

/// Runs `body` in two processes. Its last argument is true in the one that exports.
fn in_two_processes(body: impl FnOnce(&Gpu, &Peer, bool)) {
    const MARKER: &str = "SIM_TEST_IMPORTS";
    with_gpu(|gpu| {
        if std::env::var_os(MARKER).is_some() {
            let socket = std::io::stdin().as_fd().try_clone_to_owned().unwrap();
            return body(gpu, &Peer(socket.into()), false);
        }
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut child = this_test().env(MARKER, "1").stdin(OwnedFd::from(theirs)).spawn().unwrap();
        body(gpu, &Peer(ours), true);
        assert!(child.wait().unwrap().success());
    });
}

/// Checks that a wait for `event` here ends when the peer's [`release_in_step`] lets it.
fn wait_in_step(stream: Word, event: Word, peer: &Peer) {
    peer.meet();
    ok!(cuStreamWaitEvent(stream, event, 0));
    let early = (finishes(stream), call!(cuEventQuery(event)));
    peer.meet();
    assert_eq!(early, (false, 600));
    ok!(cuStreamSynchronize(stream));
    ok!(cuEventQuery(event));
    peer.meet();
}

fn release_in_step(cell: Word, peer: &Peer) {
    peer.meet();
    peer.meet();
    poke(cell, 1);
    peer.meet();
}

#[test]
fn either_process_can_record_an_event_for_the_other() {
    in_two_processes(|gpu, peer, exports| {
        let record_late = |event| {
            let cell = hold(gpu.a);
            ok!(cuEventRecord(event, gpu.a));
            cell
        };
        if exports {
            let event = make!(cuEventCreate(INTERPROCESS));
            let cell = record_late(event);
            peer.send(export("cuIpcGetEventHandle", event));
            release_in_step(cell, peer);
            wait_in_step(gpu.b, event, peer);
            release_in_step(record_late(event), peer);
        } else {
            let event = open("cuIpcOpenEventHandle", peer.receive()).unwrap();
            wait_in_step(gpu.b, event, peer);
            release_in_step(record_late(event), peer);
            wait_in_step(gpu.b, event, peer);
        }
    });
}

#[test]
fn opened_memory_is_the_exporter_s_until_it_is_closed() {
    in_two_processes(|gpu, peer, exports| {
        if exports {
            let block = upload(&[7u32, 8]);
            peer.send(export("cuIpcGetMemHandle", block));
            peer.meet();
            assert_eq!([block, block + 4, gpu.one].map(read), [2, 8, 1]);
            return;
        }
        let handle = peer.receive();
        let [block, again] = [(); 2].map(|()| open("cuIpcOpenMemHandle_v2", handle).unwrap());
        assert_eq!(block, again);
        let mut size = 0usize;
        assert_eq!((make!(cuMemGetAddressRange_v2(&raw mut size, block + 4)), size), (block, 8));
        assert_eq!(call!(cuMemFree_v2(block)), 1);
        ok!(cuIpcCloseMemHandle(block));
        assert_eq!(read(block), 7);
        gpu.copy(gpu.a, gpu.two, block);
        ok!(cuIpcCloseMemHandle(block));
        assert_eq!(call!(cuIpcCloseMemHandle(block)), 1);
        gpu.copy(gpu.a, gpu.one, block + 4);
        ok!(cuCtxSynchronize());
        peer.meet();
    });
}

#[test]
fn handles_are_checked() {
    with_gpu(|gpu| {
        assert_eq!(call!(cuEventCreate([NULL].as_mut_ptr(), 4)), 1, "it would be timed");
        assert_eq!(export("cuIpcGetEventHandle", make!(cuEventCreate(2))), Err(400));
        assert_eq!(export("cuIpcGetMemHandle", make!(cuMemAllocAsync(4, gpu.a))), Err(1));
        let handle = export("cuIpcGetMemHandle", gpu.out).unwrap();
        assert_eq!(open("cuIpcOpenMemHandle_v2", handle), Err(201), "it is this process's own");
        assert_eq!(open("cuIpcOpenEventHandle", handle), Err(1));
        ok!(cuMemFree_v2(gpu.out));
        assert_eq!(make!(cuMemAlloc_v2(4)), gpu.out);
        assert_ne!(export("cuIpcGetMemHandle", gpu.out).unwrap(), handle);
    });
}
