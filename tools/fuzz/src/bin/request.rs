//! A line from the socket.

#![no_main]

use graphwarden_daemon::service::Request;
use graphwarden_daemon::service::api::Answer;

libfuzzer_sys::fuzz_target!(|line: &[u8]| match Request::parse(line) {
    Ok(request) => assert_eq!(Request::parse(&serde_json::to_vec(&request).unwrap()), Ok(request)),
    Err(error) => assert!(!serde_json::to_vec(&Answer::error(&error)).unwrap().contains(&b'\n')),
});
