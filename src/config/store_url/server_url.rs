//! Takes a server's URL apart, and puts together the one that its driver gets.

use crate::domain::{secret::Secret, words::printable};
use percent_encoding::percent_decode_str;
use url::Url;

const ESCAPE_THE_PASSWORD: &str = "percent-encode any / ? # or @ in the password";

pub struct ServerUrl {
    /// One for each host, without the query. Where no host was written, there is one for `localhost`.
    pub servers: Vec<Url>,
    pub names_a_host: bool,
    pub parameters: Vec<Parameter>,
}

pub struct Parameter {
    pub name: String,
    pub value: String,
}

impl ServerUrl {
    /// `rest` follows the scheme's colon.
    pub fn parse(scheme: &str, rest: &str) -> Result<Self, String> {
        let malformed = || {
            format!(
                "the URL is not valid; write SCHEME://USER:PASSWORD@HOST:PORT/NAME, and {ESCAPE_THE_PASSWORD}"
            )
        };
        if !rest.starts_with('/') || rest.contains('#') {
            return Err(malformed());
        }
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let parameters: Vec<Parameter> = url::form_urlencoded::parse(query.as_bytes())
            .map(|(name, value)| Parameter::new(&name, &value))
            .collect();
        // An unescaped character can end the login early, and the rest would be shown as a host, path or name.
        let has_cut_login = login.is_empty() && hosts.contains(':') && path.is_empty() && query.contains('@');
        if path.contains('@') || has_cut_login || parameters.iter().any(|it| it.name.contains('@')) {
            return Err(malformed());
        }
        let names_a_host = !hosts.is_empty() && !hosts.starts_with(':');
        let default_host = if names_a_host { "" } else { "localhost" };
        let server = |host| {
            Url::parse(&format!("{scheme}://{login}{default_host}{host}{path}"))
                .map_err(|error| format!("the URL is not valid ({error}); {ESCAPE_THE_PASSWORD}"))
        };
        Ok(Self {
            servers: hosts.split(',').map(server).collect::<Result<_, _>>()?,
            names_a_host,
            parameters,
        })
    }

    pub fn only_server(&self, or_else: &str) -> Result<Url, String> {
        let lists_hosts = self.parameters.iter().any(|it| it.name == "host" && it.value.contains(','));
        match &*self.servers {
            [server] if !lists_hosts => Ok(server.clone()),
            _ => Err(format!("the URL names several hosts, and cronce takes one; {or_else}")),
        }
    }
}

impl Parameter {
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.to_owned(), value: value.to_owned() }
    }

    /// The name without what differs between `sslMode`, `ssl-mode` and `ssl_mode`.
    pub fn plain_name(&self) -> String {
        self.name.to_lowercase().replace(['-', '_'], "")
    }

    pub fn plain_value(&self) -> String {
        self.value.trim().to_lowercase().replace('_', "-")
    }

    pub fn as_boolean(&self) -> Option<bool> {
        match &*self.plain_value() {
            "true" | "1" | "yes" | "on" => Some(true),
            "false" | "0" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    /// A sentence about this parameter.
    pub fn says(&self, rest: &str) -> String {
        format!("`{}` {rest}", printable(&self.name.chars().take(80).collect::<String>()))
    }

    pub fn has_no_effect(&self) -> String {
        self.says("has no effect on cronce; remove it")
    }
}

/// The user and password, as the parameters that stand for them in a URL with no host.
pub fn login_parameters(server: &Url, [user, password]: [&str; 2]) -> Vec<Parameter> {
    let login = [(user, server.username()), (password, server.password().unwrap_or_default())];
    let given = login.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| Parameter::new(name, &percent_decode_str(value).decode_utf8_lossy())).collect()
}

/// `base` has no query.
pub fn with_parameters(base: &str, parameters: &[Parameter]) -> Secret {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs(parameters.iter().map(|it| (&it.name, &it.value))).finish();
    Secret::new(if query.is_empty() { base.to_owned() } else { format!("{base}?{query}") })
}

/// Has the driver read a URL that is meant for it, so that `check` finds a bad port or number.
pub fn accepted_by<Options: std::str::FromStr<Err = sqlx::Error>>(url: Secret) -> Result<Secret, String> {
    match url.expose().parse::<Options>() {
        Ok(_) => Ok(url),
        Err(sqlx::Error::Configuration(cause)) => {
            Err(format!("a parameter of the URL is not valid ({cause})"))
        }
        Err(error) => Err(error.to_string()),
    }
}
