//! Where the primary is: at the URL's address, or where its Sentinels say.

use crate::domain::secret::Secret;
use crate::domain::settings::RedisUrl;
use futures_util::future::join_all;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisResult,
};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{collections::HashMap, io, time::Duration};

/// A Sentinel that hangs must leave time for the call that waits.
const SENTINEL_TIMEOUT: Duration = Duration::from_millis(700);

pub struct Primary {
    /// With Sentinels, this has everything but the address.
    settings: ConnectionInfo,
    sentinels: Vec<Client>,
    /// What the Sentinels call the primary.
    name: String,
    last_named: Mutex<Option<Named>>,
}

/// One Sentinel's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Named {
    address: ConnectionAddr,
    /// Each failover raises it.
    epoch: u64,
}

impl Primary {
    pub fn new(url: &RedisUrl) -> RedisResult<Self> {
        let (primary, sentinels, name): (_, &[Secret], _) = match url {
            RedisUrl::Direct(url) => (url, &[], ""),
            RedisUrl::Sentinel(urls) => (&urls.primary, &urls.sentinels, &*urls.name),
        };
        Ok(Self {
            settings: primary.expose().into_connection_info()?,
            sentinels: sentinels.iter().map(|url| Client::open(url.expose())).collect::<RedisResult<_>>()?,
            name: name.to_owned(),
            last_named: Mutex::default(),
        })
    }

    /// While no Sentinel answers, the primary is the one that they named last.
    pub async fn find(&self) -> RedisResult<Client> {
        let asked = self.ask_sentinels().await;
        match self.last_named().clone() {
            Some(named) => Client::open(self.settings.clone().set_addr(named.address)),
            None => asked.and_then(|()| Client::open(self.settings.clone())),
        }
    }

    /// Whether the Sentinels have named another primary since [`Self::find`] gave this address.
    pub fn has_left(&self, address: &ConnectionAddr) -> bool {
        self.last_named().as_ref().is_some_and(|named| named.address != *address)
    }

    /// Which of the servers behind a Sentinel URL a failed call has met: the primary, if one has been named.
    pub fn culprit(&self) -> Option<String> {
        let primary = self.last_named().as_ref().map(|named| format!("the primary at {}", named.address));
        (!self.sentinels.is_empty()).then(|| primary.unwrap_or_else(|| "the Sentinels".to_owned()))
    }

    /// Fails if there are Sentinels, and none of them names a primary.
    pub async fn ask_sentinels(&self) -> RedisResult<()> {
        let (mut answers, mut errors) = (Vec::new(), Vec::new());
        for answer in join_all(self.sentinels.iter().map(|sentinel| self.ask(sentinel))).await {
            match answer {
                Ok(named) => answers.push(named),
                Err(error) => errors.push(error),
            }
        }
        let mut last = self.last_named();
        let chosen = newest(&answers, last.as_ref(), self.sentinels.len()).cloned();
        if let Some((old, new)) =
            last.as_ref().zip(chosen.as_ref()).filter(|(old, new)| old.address != new.address)
        {
            tracing::info!(from = %old.address, to = %new.address, "Redis has a new primary");
        }
        *last = chosen;
        // A refusal says more than a Sentinel that is down.
        let error = errors.into_iter().min_by_key(redis::RedisError::is_io_error);
        error.filter(|_| answers.is_empty()).map_or(Ok(()), Err)
    }

    async fn ask(&self, sentinel: &Client) -> RedisResult<Named> {
        let asking = async {
            let mut connection =
                sentinel.get_multiplexed_async_connection_with_config(&without_timeouts()).await?;
            let ask_for = |subject| redis::cmd("SENTINEL").arg(subject).arg(&self.name).clone();
            // The epoch is read first, so that a failover in between cannot give an old address a new epoch.
            let about: HashMap<String, String> = ask_for("master").query_async(&mut connection).await?;
            let (host, port) = ask_for("get-master-addr-by-name").query_async(&mut connection).await?;
            let address = match self.settings.addr() {
                ConnectionAddr::TcpTls { .. } => {
                    ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
                }
                _ => ConnectionAddr::Tcp(host, port),
            };
            Ok(Named {
                address,
                epoch: about.get("config-epoch").and_then(|it| it.parse().ok()).unwrap_or(0),
            })
        };
        let no_answer =
            || io::Error::other(format!("no Sentinel answered within {SENTINEL_TIMEOUT:?}")).into();
        let answer: RedisResult<Named> =
            tokio::time::timeout(SENTINEL_TIMEOUT, asking).await.unwrap_or_else(|_| Err(no_answer()));
        answer.map_err(|error| match error.to_string().contains("No such master") {
            true => (ErrorKind::InvalidClientConfig, "no Sentinel knows a primary of that name").into(),
            false => error,
        })
    }

    fn last_named(&self) -> MutexGuard<'_, Option<Named>> {
        self.last_named.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The answer with the highest epoch. The crate's own lookup takes the first, but a Sentinel that is cut off along
/// with the old primary goes on naming that. An epoch below the last one counts only if a majority of the `listed`
/// Sentinels give it, as when they have been set up anew.
fn newest<'a>(answers: &'a [Named], last: Option<&'a Named>, listed: usize) -> Option<&'a Named> {
    let votes = |named: &Named| answers.iter().filter(|other| *other == named).count();
    let counts =
        |named: &&Named| last.is_none_or(|last| named.epoch >= last.epoch) || votes(named) * 2 > listed;
    answers
        .iter()
        .filter(counts)
        .max_by_key(|named| (named.epoch, votes(named), Some(*named) == last))
        .or(last)
}

/// Each caller has one deadline for connecting and asking together.
pub fn without_timeouts() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_sentinel_never_leads_back_to_the_old_primary() {
        let named = |port, epoch| Named { address: ConnectionAddr::Tcp("host".into(), port), epoch };
        let (old, new, rebuilt) = (named(1, 4), named(2, 5), named(3, 0));
        for (answers, last, expected) in [
            (vec![&old, &new, &old], &old, &new),
            (vec![&new], &old, &new),
            (vec![&new, &old], &new, &new),
            (vec![&old], &new, &new),
            (vec![], &new, &new),
            (vec![&rebuilt, &rebuilt], &new, &rebuilt),
            (vec![&rebuilt, &named(4, 0)], &rebuilt, &rebuilt),
        ] {
            let answers: Vec<Named> = answers.into_iter().cloned().collect();
            assert_eq!(newest(&answers, Some(last), 3), Some(expected), "{answers:?} after {last:?}");
        }
    }
}
