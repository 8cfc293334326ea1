//! Says what to do about a TLS error. rustls refuses some servers that OpenSSL takes, and its words do not say why.

/// What differs between the kinds of server.
pub struct Fixes {
    /// How to name a CA as trusted.
    pub trust: &'static str,
    /// How to do without TLS, as a last clause.
    pub or_plain: &'static str,
}

impl Fixes {
    pub const GENERAL: Self = Self { trust: "SSL_CERT_FILE", or_plain: "" };
    pub const DATABASE: Self = Self {
        trust: "the URL's `sslrootcert`",
        or_plain: ", or on a trusted network turn TLS off with `sslmode=disable` in the URL",
    };
}

/// Adds the fix to a cause that has a known one.
pub fn explain(cause: String, Fixes { trust, or_plain }: &Fixes) -> String {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
    let fix = if says(&["UnsupportedCertVersion"]) {
        format!(
            "the server's or the client's certificate is X.509 version 1, so issue it again with a subjectAltName{or_plain}"
        )
    } else if says(&["CaUsedAsEndEntity"]) {
        "the server's own certificate is marked as a CA, as `openssl req -x509` does by default, so make it again \
         with `-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:HOST`"
            .to_owned()
    } else if says(&["UnknownIssuer", "BadSignature"]) {
        format!("no trusted CA has signed the server's certificate, so name its CA's file in {trust}")
    } else if says(&["not valid for name", "NotValidForName"]) {
        "the certificate's subjectAltName must have the host that the URL names".to_owned()
    } else if says(&["HandshakeFailure", "ProtocolVersion", "peer is incompatible", "InsufficientSecurity"]) {
        format!("the server must offer TLS 1.2 or later, with ECDHE and AES-GCM or ChaCha20{or_plain}")
    } else if says(&["server does not support TLS"]) {
        "the URL or PGSSLMODE demands it, so turn it on in the server".to_owned()
    } else {
        return cause;
    };
    format!("{cause}; {fix}")
}
