//! Text files as editors save them.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not UTF-8 text; save the file as UTF-8")]
pub struct NotText {
    line: usize,
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, and makes every line end with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 with no mark passes for UTF-8 that is full of NULs.
    let is_bad = |c: char| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    if let Some(offset) = text.find(is_bad) {
        return Err(NotText { line: line_of(text.as_bytes(), offset) });
    }
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"))
}

/// The line, from 1, that holds byte `offset`.
pub fn line_of(bytes: &[u8], offset: usize) -> usize {
    bytes.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes_of).collect()
    }

    #[test]
    fn marks_and_line_ends_make_no_difference() {
        let saved = "\u{FEFF}ö\r\n\u{FFFD}😀\r";
        for bytes in [saved.into(), utf16(saved, u16::to_le_bytes), utf16(saved, u16::to_be_bytes)] {
            assert_eq!(decode(&bytes).as_deref(), Ok("ö\n\u{FFFD}😀\n"));
        }
    }

    #[test]
    fn other_encodings_are_refused_by_line() {
        assert_eq!(decode(b"a\nLatin-1: \xF6"), Err(NotText { line: 2 }));
        assert_eq!(decode(&utf16("no mark", u16::to_le_bytes)), Err(NotText { line: 1 }));
        assert_eq!(decode(b"\xFF\xFEa\0\n\0b"), Err(NotText { line: 2 }));
    }
}
