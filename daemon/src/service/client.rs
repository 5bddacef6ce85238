//! Asks a running daemon.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Request;

pub fn ask<T: DeserializeOwned>(socket: &Path, request: Request) -> io::Result<T> {
    let mut daemon = UnixStream::connect(socket).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            io::Error::other("no daemon is listening there; start one with `graphwarden daemon`")
        }
        _ => error,
    })?;
    daemon.set_read_timeout(Some(Duration::from_secs(30)))?;
    // A daemon that refuses this user hangs up unasked, and its reason is still there to be read.
    let unless_hung_up = |error: io::Error| match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(()),
        ErrorKind::WouldBlock => {
            Err(io::Error::other("the daemon did not answer within 30 seconds"))
        }
        _ => Err(error),
    };
    daemon
        .write_all((serde_json::to_string(&request)? + "\n").as_bytes())
        .or_else(unless_hung_up)?;
    let mut line = Vec::new();
    BufReader::new(daemon).read_until(b'\n', &mut line).map(drop).or_else(unless_hung_up)?;
    if line.is_empty() {
        return Err(io::Error::other("it hung up without an answer"));
    }
    let foreign = |_| io::Error::other("what answered is not a graphwarden daemon");
    let answer: serde_json::Value = serde_json::from_slice(&line).map_err(foreign)?;
    match answer.get("error").and_then(|error| error.as_str()) {
        Some(error) => Err(io::Error::other(error)),
        None => serde_json::from_value(answer).map_err(foreign),
    }
}
