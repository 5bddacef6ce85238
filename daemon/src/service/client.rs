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
    daemon.write_all((serde_json::to_string(&request)? + "\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(daemon).read_line(&mut line).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => io::Error::other("the daemon did not answer within 30 seconds"),
        _ => error,
    })?;
    let foreign = |_| io::Error::other("what answered is not a graphwarden daemon");
    let answer: serde_json::Value = serde_json::from_str(&line).map_err(foreign)?;
    match answer.get("error").and_then(|error| error.as_str()) {
        Some(error) => Err(io::Error::other(error)),
        None => serde_json::from_value(answer).map_err(foreign),
    }
}
