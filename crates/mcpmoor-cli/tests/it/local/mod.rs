//! Local servers as real processes, under the binary and under a program that only links the library.

#![cfg(target_os = "linux")]

/// Runs each of these functions as two tests, one for each [`rig::Host`].
macro_rules! under_both_hosts {
    ($($test:ident),* $(,)?) => {
        mod binary {
            $(#[test] fn $test() { super::$test(super::Host::Binary) })*
        }
        mod library {
            $(#[test] fn $test() { super::$test(super::Host::Library) })*
        }
    };
}

mod guardian;
mod ledger;
mod malware;
mod npx;
mod registry;
pub mod rig;
pub mod stand_in;
mod starting;
mod stopping;
mod untrusted;
