//! A short stand-in for a text, by which nodes compare what they must not store or show.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// The first 32 bits of the text's SHA-256. It could confirm a guess at the text, so it is never shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(u32);

impl Digest {
    pub fn of(text: &str) -> Self {
        Self(digest(&SHA256, text.as_bytes()).as_ref().first_chunk().copied().map_or(0, u32::from_be_bytes))
    }
}
