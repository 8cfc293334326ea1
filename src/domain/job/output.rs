//! The bounded part of an attempt's output that is kept.

use serde::{Serialize, Serializer};

const HEAD: usize = 16 * 1024;
const TAIL: usize = 48 * 1024;
/// How many characters an excerpt has of each end.
const EXCERPT_END: usize = 160;

/// The first 16 KiB and the last 48 KiB of a stream of any bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    kept: Vec<u8>,
    total: u64,
}

impl Output {
    pub fn from_parts(kept: Vec<u8>, total: u64) -> Self {
        Self { total: total.max(kept.len() as u64), kept }
    }

    pub fn kept(&self) -> &[u8] {
        &self.kept
    }

    /// How many bytes were printed in all.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.kept.extend_from_slice(bytes);
        if self.kept.len() > HEAD + TAIL {
            self.kept.drain(HEAD..self.kept.len() - TAIL);
        }
    }

    /// Overwrites every occurrence of `secret`, which is not empty.
    pub fn mask(&mut self, secret: &[u8]) {
        let mut from = 0;
        while let Some(at) = self.kept[from..].windows(secret.len()).position(|window| window == secret) {
            from += at + secret.len();
            self.kept[from - secret.len()..from].fill(b'*');
        }
    }

    /// What is known of the stream from byte `offset` on, with a note where a part was dropped.
    pub fn after(&self, offset: u64) -> Vec<u8> {
        let (head, tail) = self.kept.split_at(self.kept.len().min(HEAD));
        let tail_start = self.total - tail.len() as u64;
        let mut bytes = head.get(offset as usize..).unwrap_or_default().to_vec();
        let dropped = tail_start.saturating_sub(offset.max(head.len() as u64));
        if dropped > 0 {
            bytes.extend(format!("\n[... {dropped} bytes omitted ...]\n").bytes());
        }
        bytes.extend(tail.get(offset.saturating_sub(tail_start) as usize..).unwrap_or_default());
        bytes
    }

    /// Both ends on one short line, for a message. PHP names an error first, and Python last.
    pub fn excerpt(&self) -> String {
        let line: Vec<char> = self.text().split_whitespace().collect::<Vec<_>>().join(" ").chars().collect();
        match line.len().checked_sub(EXCERPT_END).filter(|tail| *tail > EXCERPT_END) {
            _ if line.is_empty() => "nothing".to_owned(),
            Some(tail) => format!(
                "\"{} … {}\"",
                String::from_iter(&line[..EXCERPT_END]),
                String::from_iter(&line[tail..])
            ),
            None => format!("\"{}\"", String::from_iter(line)),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.after(0)).into_owned()
    }
}

impl Serialize for Output {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_both_ends_however_the_stream_is_cut() {
        let stream: Vec<u8> = (0..200_000u32).map(|n| (n % 251) as u8).collect();
        for chunk in [7, 4096, 70_000, 200_000] {
            let mut output = Output::default();
            stream.chunks(chunk).for_each(|bytes| output.push(bytes));
            assert_eq!(output.kept(), [&stream[..HEAD], &stream[stream.len() - TAIL..]].concat());
            assert!(output.text().contains("[... 134464 bytes omitted ...]"));
            assert_eq!(output.after(199_990), &stream[199_990..]);
        }
    }

    #[test]
    fn short_output_is_whole() {
        let output = Output::from_parts(vec![b'x'; 20_000], 20_000);
        assert_eq!(output.after(0).len(), 20_000);
        assert_eq!(output.after(17_000).len(), 3000);
        assert!(output.after(20_000).is_empty());
    }
}
