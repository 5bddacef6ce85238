//! The C boundary: exported symbols, the caller's pointers and structures, and the resolver.

pub mod layout;
pub mod os;
mod pointer;
mod resolver;
mod table;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use pointer::Ptr;

use crate::log;
use crate::settings::SETTINGS;
use crate::status::{Error, Res};

/// Lets the shim and the reference kernels tell this driver from a real one.
#[unsafe(no_mangle)]
pub extern "C" fn graphwardenSimulatedDriver() -> i32 {
    1
}

/// Runs an entry point that dates from driver version `since`.
fn enter(name: &str, since: i32, body: impl FnOnce() -> Res) -> u32 {
    let result = catch_unwind(AssertUnwindSafe(|| {
        if since > SETTINGS.driver_version {
            return Err(Error::NotSupported);
        }
        body().inspect_err(|error| log::failure(name, *error))
    }));
    match result {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => error as u32,
        Err(_) => {
            // There is nowhere to report a closed stderr.
            let _ = writeln!(std::io::stderr(), "graphwarden simulator: internal error in {name}");
            Error::Unknown as u32
        }
    }
}

/// Turns rows of `symbol [/ per-thread symbol] @ version (parameters) => body;` into exported
/// functions, and into the list that the resolver searches.
macro_rules! entry_points {
    (
        before_init { $($free:ident @ $free_since:literal $free_params:tt => $free_body:expr;)* }
        |$call:ident| { $($name:ident $(/ $per_thread:ident)? @ $since:literal $params:tt => $body:expr;)* }
    ) => {
        $(entry_points!(@export $free $free_since $free_params $free_body);)*
        $(
            entry_points!(@export $name $since $params Call::run(stringify!($name), false, |$call| $body));
            entry_points!(@export $($per_thread)? $since $params Call::run(stringify!($name), true, |$call| $body));
        )*

        pub fn exports() -> Vec<Export> {
            vec![
                $(Export::new(stringify!($free), $free_since, $free as *const ()),)*
                $(
                    Export::new(stringify!($name), $since, $name as *const ()),
                    $(Export::new(stringify!($per_thread), $since, $per_thread as *const ()),)?
                )*
            ]
        }
    };
    (@export $name:ident $since:literal ($($param:ident: $type:ty),*) $body:expr) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $name($($param: $type),*) -> u32 {
            super::enter(stringify!($name), $since, || $body)
        }
    };
    (@export $since:literal $params:tt $body:expr) => {};
}
use entry_points;
