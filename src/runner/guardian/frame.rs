//! Messages between a node and a guardian: two lengths, JSON, and raw bytes.

use serde::{Serialize, de::DeserializeOwned};
use std::io;

const HEADER: usize = 8;

pub fn encode(message: &impl Serialize, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(message)?;
    Ok([&(json.len() as u32).to_le_bytes()[..], &(bytes.len() as u32).to_le_bytes(), &json, bytes].concat())
}

/// Takes the first message out of `buffer`, if all of it is there.
pub fn decode<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> io::Result<Option<(T, Vec<u8>)>> {
    let ([json, bytes, ..], _) = buffer.as_chunks() else { return Ok(None) };
    let json_end = HEADER + u32::from_le_bytes(*json) as usize;
    let end = json_end + u32::from_le_bytes(*bytes) as usize;
    if buffer.len() < end {
        return Ok(None);
    }
    let message = (serde_json::from_slice(&buffer[HEADER..json_end])?, buffer[json_end..end].to_vec());
    buffer.drain(..end);
    Ok(Some(message))
}
