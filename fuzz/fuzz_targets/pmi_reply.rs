//! A line from a PMI server is refused or read, without a panic.
#![no_main]

use transport_launch::PmiReply;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    if let Ok(reply) = PmiReply::parse(line, "get_result") {
        assert!(line.len() <= PmiReply::MAX_LINE);
        assert!(reply.chunk().is_err() || reply.field("value").is_ok());
    }
});
