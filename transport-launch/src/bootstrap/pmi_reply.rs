//! Reads the replies of a PMI-1 server. No I/O.

use transport_core::{Result, error};

/// One line from a PMI-1 server that reports success.
#[derive(Debug)]
pub struct PmiReply<'a>(&'a str);

impl<'a> PmiReply<'a> {
    /// The most bytes in a line.
    pub const MAX_LINE: usize = 4096;

    /// Reads a line that should be the reply named `command`. Fields may come in any order.
    ///
    /// # Errors
    /// If the line is too long, is not text, is another reply, or reports a failure.
    pub fn parse(line: &'a [u8], command: &str) -> Result<Self> {
        if line.len() > Self::MAX_LINE {
            return Err(error!(Invalid, "a PMI reply is longer than {} bytes", Self::MAX_LINE));
        }
        let text = str::from_utf8(line).map_err(|_| error!(Invalid, "a PMI reply is not text"))?;
        let reply = PmiReply(text.trim());
        if reply.field("cmd").ok() != Some(command) {
            return Err(error!(Invalid, "expected the PMI reply {command}, not {:?}", reply.0));
        }
        if reply.field("rc").is_ok_and(|code| code != "0") {
            return Err(error!(Unavailable, "the PMI server refused: {:?}", reply.0));
        }
        Ok(reply)
    }

    /// The value of a field.
    ///
    /// # Errors
    /// If the reply lacks it.
    pub fn field(&self, key: &str) -> Result<&'a str> {
        (self.0.split_ascii_whitespace())
            .find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
            .ok_or_else(|| error!(Invalid, "the PMI reply {:?} has no {key}", self.0))
    }

    /// The bytes in the `value` of a `get_result`, and whether more follow under the next key.
    ///
    /// # Errors
    /// If the value is not one that a rank put.
    pub fn chunk(&self) -> Result<(Vec<u8>, bool)> {
        let value = self.field("value")?;
        let garbled = || error!(Invalid, "the PMI value {value:?} is garbled");
        let (digits, more) = match (value.strip_suffix('+'), value.strip_suffix('.')) {
            (Some(digits), _) => (digits, true),
            (_, Some(digits)) => (digits, false),
            _ => return Err(garbled()),
        };
        Ok((hex::decode(digits).map_err(|_| garbled())?, more))
    }
}

/// The value that [`PmiReply::chunk`] reads. Its last character also shows that it is whole.
pub(super) fn chunk_value(bytes: &[u8], more: bool) -> String {
    hex::encode(bytes) + if more { "+" } else { "." }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_may_be_reordered_extra_or_absent() {
        let line = b"value=00ff+  values=1 cmd=get_result msg=all is well\r\n";
        assert_eq!(
            PmiReply::parse(line, "get_result").unwrap().chunk().unwrap(),
            (vec![0, 255], true)
        );
    }

    #[test]
    fn bad_replies_are_refused() {
        let long = [b"cmd=get_result value=. ".as_slice(), &[b'x'; PmiReply::MAX_LINE]].concat();
        for (line, cause) in [
            (b"cmd=get_result rc=-1 msg=no_such_key".as_slice(), "no_such_key"),
            (b"cmd=barrier_out", "expected"),
            (b"", "expected"),
            (b"cmd=get_result \xff", "not text"),
            (b"cmd=get_result", "no value"),
            (b"cmd=get_result value=00ff", "garbled"),
            (b"cmd=get_result value=0g.", "garbled"),
            (&long, "longer"),
        ] {
            let error = PmiReply::parse(line, "get_result").and_then(|r| r.chunk()).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
