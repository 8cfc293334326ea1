//! Text files as editors save them.

/// Decodes UTF-8, or UTF-16 with a byte order mark, and makes every line end with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        text.ok().filter(|_| odd.is_empty()).ok_or("it is not valid UTF-16; save it as UTF-8".to_owned())
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => {
            let valid = str::from_utf8(bytes).map_err(|error| error.valid_up_to());
            let without_nul = valid.and_then(|text| text.find('\0').map_or(Ok(text), Err));
            let not_utf8 =
                |at| format!("line {} is not UTF-8 text; save the file as UTF-8", line_of(bytes, at));
            without_nul.map_err(not_utf8)?.to_owned()
        }
    };
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"))
}

/// The line, from 1, that holds byte `offset`.
pub fn line_of(bytes: &[u8], offset: usize) -> usize {
    bytes.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}
