//! Where the primary is: at the URL's address, or where its Sentinels say.

use crate::domain::secret::Secret;
use crate::domain::settings::RedisUrl;
use futures_util::future::join_all;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisResult,
};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, time::Duration};

/// A Sentinel that hangs must leave time for the call that waits.
const SENTINEL_TIMEOUT: Duration = Duration::from_millis(700);

type Address = (String, u16);

pub enum Primary {
    Fixed(Client),
    Watched(Sentinels),
}

pub struct Sentinels {
    clients: Vec<Client>,
    name: String,
    /// Everything about a connection to the primary but its host and port.
    settings: ConnectionInfo,
    last_named: Mutex<Option<Client>>,
}

impl Primary {
    pub fn new(url: &RedisUrl) -> RedisResult<Self> {
        let open = |url: &Secret| Client::open(url.expose());
        Ok(match url {
            RedisUrl::Direct(url) => Self::Fixed(open(url)?),
            RedisUrl::Sentinel(urls) => Self::Watched(Sentinels {
                clients: urls.sentinels.iter().map(open).collect::<RedisResult<_>>()?,
                name: urls.name.clone(),
                settings: urls.primary.expose().into_connection_info()?,
                last_named: Mutex::default(),
            }),
        })
    }

    /// Asks the Sentinels, if there are any. While none answers, the primary is the one that they named last.
    pub async fn find(&self) -> RedisResult<Client> {
        match self {
            Self::Fixed(client) => Ok(client.clone()),
            Self::Watched(sentinels) => match sentinels.ask_all().await {
                Ok(address) => Ok(sentinels.last_named().insert(sentinels.client_at(address)?).clone()),
                Err(error) => sentinels.last_named().clone().ok_or(error),
            },
        }
    }

    /// Whether the Sentinels have named another primary since [`Self::find`] gave this address.
    pub fn has_left(&self, address: &ConnectionAddr) -> bool {
        let Self::Watched(sentinels) = self else { return false };
        sentinels.last_named().as_ref().is_some_and(|client| client.get_connection_info().addr() != address)
    }
}

impl Sentinels {
    /// The most common answer counts. The crate's own lookup takes the first, but a Sentinel that is cut off along
    /// with the old primary goes on naming that.
    async fn ask_all(&self) -> RedisResult<Address> {
        let answers = join_all(self.clients.iter().map(|sentinel| self.ask(sentinel))).await;
        let named: Vec<&Address> = answers.iter().flatten().collect();
        let votes = |address: &&&Address| named.iter().filter(|other| other == address).count();
        if let Some(address) = named.iter().max_by_key(votes) {
            return Ok((*address).clone());
        }
        // A refusal says more than a Sentinel that is down.
        let errors = answers.into_iter().filter_map(Result::err);
        Err(errors.min_by_key(redis::RedisError::is_io_error).unwrap_or_else(no_answer))
    }

    async fn ask(&self, sentinel: &Client) -> RedisResult<Address> {
        let asking = async {
            let mut connection =
                sentinel.get_multiplexed_async_connection_with_config(&without_timeouts()).await?;
            redis::cmd("SENTINEL")
                .arg("get-master-addr-by-name")
                .arg(&self.name)
                .query_async(&mut connection)
                .await
        };
        let answer: Option<Address> =
            tokio::time::timeout(SENTINEL_TIMEOUT, asking).await.map_err(|_| no_answer())??;
        answer.ok_or_else(|| {
            (ErrorKind::InvalidClientConfig, "no Sentinel knows a primary of that name").into()
        })
    }

    fn client_at(&self, (host, port): Address) -> RedisResult<Client> {
        let address = match self.settings.addr() {
            ConnectionAddr::TcpTls { .. } => {
                ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        Client::open(self.settings.clone().set_addr(address))
    }

    fn last_named(&self) -> MutexGuard<'_, Option<Client>> {
        self.last_named.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each caller has one deadline for connecting and asking together.
pub fn without_timeouts() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None)
}

fn no_answer() -> redis::RedisError {
    io::Error::other(format!("no Sentinel answered within {SENTINEL_TIMEOUT:?}")).into()
}
