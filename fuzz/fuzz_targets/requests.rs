//! A line or a body that a client sends to the gateway.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| mcpmoor::fuzzing::requests(input));
