//! Which stateless HTTP clients have heard of a server's restart.
//!
//! Their requests have nothing in common but the name in their `clientInfo`. So each program is told
//! once, and of several copies of one program, the first to come.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::wire::{View, meta};

/// Clients choose their own names. Further ones count as one program, with those that give none.
const MOST_PROGRAMS: usize = 256;
const LONGEST_NAME: usize = 128;

/// For each program, the serial number of the newest of one server's connections that it has used.
#[derive(Default)]
pub(super) struct Programs(Mutex<HashMap<Box<str>, u64>>);

impl Programs {
    /// Notes that the request with this `_meta` went to a connection.
    pub(super) fn note_use(&self, stated: View<'_>, serial: u64) {
        self.visit(stated, serial, |_| ());
    }

    /// The same, and says whether its program used an earlier one.
    pub(super) fn has_moved_on(&self, stated: View<'_>, serial: u64) -> bool {
        self.visit(stated, serial, |newest| std::mem::replace(newest, serial.max(*newest)) < serial)
    }

    fn visit<R>(&self, stated: View<'_>, serial: u64, visit: impl FnOnce(&mut u64) -> R) -> R {
        let name = stated.get(meta::CLIENT_INFO).and_then(|it| it.text("name")).unwrap_or_default();
        let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
        let mut used = self.0.lock();
        if let Some(newest) = used.get_mut(name) {
            return visit(newest);
        }
        let name = if used.len() < MOST_PROGRAMS { name } else { "" };
        visit(used.entry(name.into()).or_insert(serial))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Json;

    #[test]
    fn programs_beyond_the_limit_count_as_one() {
        let programs = Programs::default();
        let has_moved_on = |program: usize, serial| {
            let stated = serde_json::json!({ meta::CLIENT_INFO: { "name": program.to_string() } });
            programs.has_moved_on(Json::trusted(stated.to_string()).view(), serial)
        };
        let told = |serial| (0..2 * MOST_PROGRAMS).filter(|it| has_moved_on(*it, serial)).count();
        assert_eq!([told(1), told(2), told(2)], [0, MOST_PROGRAMS + 1, 0]);
    }
}
