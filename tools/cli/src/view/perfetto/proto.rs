//! The few messages of Perfetto's trace format that are written here, with Perfetto's field numbers.

use prost::Message;

pub const SLICE_BEGIN: i32 = 1;
pub const SLICE_END: i32 = 2;
pub const INSTANT: i32 = 3;

/// Traces that are written one after another read as one.
#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = 1)]
    pub packet: Option<Packet>,
}

#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub sequence: u32,
    #[prost(message, optional, tag = 11)]
    pub event: Option<TrackEvent>,
    #[prost(message, optional, tag = 60)]
    pub track: Option<Track>,
}

#[derive(Message)]
pub struct Track {
    #[prost(uint64, tag = 1)]
    pub uuid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, optional, tag = 3)]
    pub process: Option<Process>,
    #[prost(uint64, tag = 5)]
    pub parent: u64,
}

#[derive(Message)]
pub struct Process {
    #[prost(int32, required, tag = 1)]
    pub pid: i32,
    #[prost(string, tag = 6)]
    pub name: String,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    pub annotations: Vec<Annotation>,
    #[prost(int32, tag = 9)]
    pub kind: i32,
    #[prost(uint64, tag = 11)]
    pub track: u64,
    #[prost(string, tag = 23)]
    pub name: String,
}

#[derive(Message)]
pub struct Annotation {
    #[prost(string, required, tag = 6)]
    pub value: String,
    #[prost(string, tag = 10)]
    pub name: String,
}
