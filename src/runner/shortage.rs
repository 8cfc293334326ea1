//! What a node may run short of. None of it is a job's fault, so none of it spends an attempt.

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use std::io;

/// For the stores' connections, the new ones that renewals may need, and the node's own files.
const KEPT_FOR_THE_NODE: usize = 64;
const MOST_HTTP_CLIENTS: usize = 2048;

/// How the limit on open files is shared out. Each attempt and each HTTP client takes one.
#[derive(Clone, Copy)]
pub struct Descriptors {
    pub limit: usize,
    /// The clients that are served. As many again are let in briefly, to be refused.
    pub http_clients: usize,
    pub attempts: usize,
}

impl Descriptors {
    pub fn share_out(serves_http: bool) -> io::Result<Self> {
        let limit = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0).unwrap_or(usize::MAX);
        let http_clients = if serves_http { (limit / 8).clamp(1, MOST_HTTP_CLIENTS) } else { 0 };
        let attempts = limit.saturating_sub(KEPT_FOR_THE_NODE + 2 * http_clients).max(limit / 8).max(1);
        Ok(Self { limit, http_clients, attempts })
    }
}

/// Whether the cause is a lack of descriptors, processes or memory.
pub fn is_shortage(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::EAGAIN | Errno::ENOMEM | Errno::ENOBUFS))
}
