//! What the shim tells the daemon, and so what a recording holds.

mod codes;
mod fields;
mod gaps;
mod kinds;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use codes::*;
pub use fields::*;
pub use gaps::GapKind;
pub use kinds::*;

/// The fixed-size part of one kind of event.
pub trait Payload: IntoBytes + Immutable + Into<Body> {
    const KIND: u8;
}

/// One decoded event.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: u64,
    pub thread: ThreadId,
    pub body: Body,
    /// What some kinds carry after their fixed part, mostly a name.
    pub data: Vec<u8>,
}

impl Event {
    pub fn new(time: u64, payload: impl Into<Body>, data: &[u8]) -> Self {
        Self { time, thread: ThreadId(0), body: payload.into(), data: data.into() }
    }

    /// The name that the event carries. It comes from the program and may hold anything.
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.data)
    }
}

/// Declares each kind's payload, and [`Body`] with its encoding.
macro_rules! events {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq)]
            #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
            #[repr(C, align(8))]
            pub struct $name { $($(#[$field_doc])* pub $field: $type),* }

            impl Payload for $name {
                const KIND: u8 = $kind;
            }

            impl From<$name> for Body {
                fn from(payload: $name) -> Self {
                    Self::$name(payload)
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Body { $($name($name)),* }

        impl Body {
            /// `None` for a kind that this version does not know.
            pub(crate) fn from_bytes(kind: u8, bytes: &[u8]) -> Option<Self> {
                match kind {
                    $($kind => Some(Self::$name(zero_extended(bytes))),)*
                    _ => None,
                }
            }

            pub(crate) fn kind_and_payload(&self) -> (u8, &[u8]) {
                match self { $(Self::$name(payload) => ($kind, payload.as_bytes())),* }
            }
        }
    };
}
use events;

fn zero_extended<T: FromZeros + FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    if let Ok((value, _)) = T::read_from_prefix(bytes) {
        return value;
    }
    let mut value = T::new_zeroed();
    value.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    value
}
