//! A local server's standard output. The first two bytes say how the rest is split.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((sizes, bytes)) = input.split_at_checked(2) {
        mcpmoor_wire::checks::lines(bytes, sizes);
    }
});
