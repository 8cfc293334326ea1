//! Reads a text file of bounded size.

use crate::domain::text;
use std::io::{self, Read};
use std::{fs::File, path::Path};

const MIB: u64 = 1 << 20;

pub fn read(path: &Path, most_mebibytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most_mebibytes * MIB + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_mebibytes * MIB {
        return Err(io::Error::other(format!("it is larger than the limit of {most_mebibytes} MiB")));
    }
    text::decode(&bytes).map_err(io::Error::other)
}
