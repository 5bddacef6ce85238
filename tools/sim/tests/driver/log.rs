//! The driver's error log.

use std::cell::RefCell;

use crate::support::*;

const REASON: &str = "no device has this ordinal";
const MESSAGE: &str = "Returning 101 (CUDA_ERROR_INVALID_DEVICE) from cuDeviceGet";

fn fail() {
    assert_eq!(call!(cuDeviceGet([NULL].as_mut_ptr(), 99)), 101);
}

fn dump(iterator: *mut u32, capacity: usize) -> Result<String, u32> {
    let (mut buffer, mut size) = (vec![0u8; capacity], capacity);
    match call!(cuLogsDumpToMemory(iterator, buffer.as_mut_ptr(), &raw mut size, 0)) {
        0 => Ok(text(buffer.as_ptr() as Word)).inspect(|text| assert_eq!(text.len(), size)),
        code => Err(code),
    }
}

#[test]
fn a_callback_hears_failures_until_it_is_unregistered() {
    extern "C" fn hear(heard: &RefCell<Vec<String>>, level: u32, message: Word, length: usize) {
        assert_eq!((level, length), (0, text(message).len()));
        heard.borrow_mut().push(text(message));
    }
    with_gpu(|gpu| {
        let heard = RefCell::new(Vec::<String>::new());
        let listener = ask!(cuLogsRegisterCallback(hear as *const (), &raw const heard));
        hold(gpu.a);
        assert!(!finishes(gpu.a), "work that is not ready is no failure");
        fail();
        ok!(cuLogsUnregisterCallback(listener));
        fail();
        assert_eq!(*heard.borrow(), [REASON, MESSAGE]);
    });
}

#[test]
fn a_dump_moves_its_iterator_and_keeps_the_latest_lines() {
    with_gpu(|_| {
        fail();
        let mut iterator = make!(cuLogsCurrent(0)) as u32;
        fail();
        assert_eq!(dump(&raw mut iterator, 1000).unwrap().matches(MESSAGE).count(), 1);
        assert_eq!(dump(&raw mut iterator, 1000).unwrap(), "");
        assert_eq!(dump(std::ptr::null_mut(), 1000).unwrap().matches(MESSAGE).count(), 2);
        (0..150).for_each(|_| fail());
        for (capacity, failures, lines) in [(25600, 50, 101), (160, 1, 2)] {
            let found = dump(std::ptr::null_mut(), capacity).unwrap();
            assert_eq!((found.matches(MESSAGE).count(), found.lines().count()), (failures, lines));
        }
        assert_eq!(dump(&raw mut iterator, 10), Err(1));
    });
}

#[test]
fn the_log_goes_to_the_file_that_a_call_or_the_variable_names() {
    if std::env::var_os("CUDA_LOG_FILE").is_some() {
        ok!(cuInit(0));
        fail();
        ok!(cuLogsDumpToFile(NULL, c"dumped.log".as_ptr(), 0));
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let output =
        this_test().current_dir(&folder).env("CUDA_LOG_FILE", "live.log").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    for name in ["live.log", "dumped.log"] {
        let log = std::fs::read_to_string(folder.path().join(name)).unwrap();
        let messages = log.lines().map(|line| line.split_once("[CUDA][E] ").unwrap().1);
        assert_eq!(Vec::from_iter(messages), [REASON, MESSAGE]);
    }
}
