//! A short stand-in for a text, by which nodes compare what they must not store or show.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// The first 32 bits of the text's SHA-256. It could confirm a guess at the text, so it is never shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(u32);

impl Digest {
    pub fn of(text: &str) -> Self {
        Self((hash(text) >> 32) as u32)
    }
}

/// The first 64 bits of the text's SHA-256, which are the same on every node and in every release.
pub fn hash(text: &str) -> u64 {
    digest(&SHA256, text.as_bytes()).as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
}
