//! Takes a server's URL apart, and puts together the one that its driver gets.

use super::parameter::Parameter;
use crate::domain::secret::Secret;
use percent_encoding::percent_decode_str;
use url::Url;

const ESCAPE_THE_PASSWORD: &str = "percent-encode any / ? # @ & + or % in the password";
/// What to do in place of listing several database hosts.
pub const NAME_THE_PRIMARY: &str = "name the primary, or a proxy or DNS name that follows it";

pub struct ServerUrl {
    /// Without the query. Where no host was written, it has `localhost`.
    pub server: Url,
    /// The same for each further host, after a comma.
    pub other_servers: Vec<Url>,
    pub names_a_host: bool,
    pub parameters: Vec<Parameter>,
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
        let mut parameters = Vec::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let parameter = Parameter::new(&name, &value);
            if parameter.is_rest_of_password(parameters.last()) {
                return Err(malformed());
            }
            parameters.push(parameter);
        }
        // An unescaped slash ends the login early, and the rest would be shown as the path.
        if path.contains('@') {
            return Err(malformed());
        }
        if (path.contains([';', '&']) && path.contains('='))
            || parameters.iter().any(Parameter::hides_another)
        {
            return Err("the URL's first parameter must follow a ?, and each other one an &".to_owned());
        }
        let names_a_host = !hosts.is_empty() && !hosts.starts_with(':');
        let default_host = if names_a_host { "" } else { "localhost" };
        let mut servers = hosts.split(',').map(|host| {
            Url::parse(&format!("{scheme}://{login}{default_host}{host}{path}"))
                .map_err(|error| format!("the URL is not valid ({error}); {ESCAPE_THE_PASSWORD}"))
        });
        let server = servers.next().ok_or_else(malformed)??;
        Ok(Self { server, other_servers: servers.collect::<Result<_, _>>()?, names_a_host, parameters })
    }

    pub fn only_server(&self, or_else: &str) -> Result<Url, String> {
        let lists_hosts = self.parameters.iter().any(|it| it.name == "host" && it.value.contains(','));
        if lists_hosts || !self.other_servers.is_empty() {
            return Err(format!("the URL names several hosts, and cronce takes one; {or_else}"));
        }
        Ok(self.server.clone())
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
