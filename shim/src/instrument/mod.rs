//! What `--shake`, `--verify` and `--profile` add to a program: delays, markers that show what is
//! running, and events that time it. Nothing here runs by default.

mod added_nodes;
pub mod execs;
pub mod lines;
pub mod profile;
pub mod shake;
pub mod verify;

use graphwarden_core::hash::WordMap;

use crate::sys::settings;

pub fn is_on() -> bool {
    settings::verifies() || settings::delays().is_some()
}

/// Makes room for an entry by dropping the dead ones, seldom enough that an insertion takes constant time.
fn sweep<K: Eq + std::hash::Hash, V>(
    map: &mut WordMap<K, V>,
    is_live: impl FnMut(&K, &mut V) -> bool,
) {
    if map.len() == map.capacity() {
        map.retain(is_live);
        map.reserve(map.len() + 1);
    }
}
