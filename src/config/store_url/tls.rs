//! What a database URL asks of TLS, in the words of any client. Of several demands, the strictest holds.

use super::parameter::{Parameter, is_about_security};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Off,
    /// If the server offers it.
    Preferred,
    /// Required, and the URL says not to check the certificate.
    Unchecked,
    /// The certificate is checked only if the URL names a CA, as in libpq.
    Required,
    VerifyCa,
    VerifyFull,
}

#[derive(Default)]
pub struct Tls {
    /// From `sslmode` itself, which alone may ask for less than the environment does.
    mode: Option<Level>,
    /// From the other parameters.
    implied: Option<Level>,
    ca: Option<Parameter>,
    certificate: Option<Parameter>,
    key: Option<Parameter>,
}

impl Tls {
    /// Takes a parameter that the driver's own list does not have. One that is not about security gets a warning.
    pub fn take_or_warn(&mut self, parameter: Parameter, warnings: &mut Vec<String>) -> Result<(), String> {
        let (name, value) = (parameter.plain_name(), parameter.plain_value());
        match (&*name, &*value) {
            ("sslrootcert" | "sslca", "system") => self.demand(Level::VerifyFull),
            ("sslrootcert" | "sslca" | "sslcert" | "sslkey", "") => {}
            ("sslrootcert" | "sslca", _) => self.ca = Some(parameter),
            ("sslcert", _) => self.certificate = Some(parameter),
            ("sslkey", _) => self.key = Some(parameter),
            ("sslmode", _) => self.mode = self.mode.max(Some(level(&parameter)?)),
            ("trustservercertificate", "false") | ("rejectunauthorized", "true") => {
                self.demand(Level::VerifyFull)
            }
            ("ssl" | "tls" | "usessl" | "sslaccept", _) => self.demand(level(&parameter)?),
            ("sslnegotiation", "direct") => self.demand(Level::Required),
            ("requiressl", _) => self.demand_if(&parameter, Level::Required)?,
            ("verifyservercertificate" | "sslverifycert", _) => {
                self.demand_if(&parameter, Level::VerifyCa)?
            }
            ("sslverifyidentity" | "sslverifyservercert", _) => {
                self.demand_if(&parameter, Level::VerifyFull)?
            }
            ("channelbinding", "require") => {
                self.demand(Level::VerifyFull);
                warnings.push(parameter.says(
                    "is not supported, so the server's certificate is verified in its place; write \
                     `sslmode=verify-full` instead",
                ));
            }
            // These ask for no more than cronce does anyway.
            ("channelbinding" | "gssencmode", "disable" | "prefer")
            | ("sslminprotocolversion", "tlsv1" | "tlsv1.1" | "tlsv1.2")
            | ("trustservercertificate", "true")
            | ("rejectunauthorized", "false")
            | ("sslsni" | "sslcompression" | "sslnegotiation", _) => warnings.push(parameter.has_no_effect()),
            _ if is_about_security(&name) => {
                return Err(parameter.says(
                    "is a security setting that cronce cannot honour; remove it, and to verify the server write \
                     `sslmode=verify-full`, with `sslrootcert=PATH` for a private CA",
                ));
            }
            _ => warnings.push(parameter.has_no_effect()),
        }
        Ok(())
    }

    pub fn demand(&mut self, level: Level) {
        self.implied = self.implied.max(Some(level));
    }

    fn demand_if(&mut self, switch: &Parameter, level: Level) -> Result<(), String> {
        if switch.as_boolean().ok_or_else(|| switch.says("must be true or false"))? {
            self.demand(level);
        }
        Ok(())
    }

    /// `default` is what the environment asks for, and `word_for` spells a level for the driver.
    pub fn into_parameters(
        self,
        folder: &Path,
        default: Option<Level>,
        word_for: fn(Level) -> &'static str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Parameter>, String> {
        match (&self.certificate, &self.key) {
            (Some(certificate), None) => {
                return Err(certificate.says(
                    "is a client's certificate, and needs `sslkey`; if it is the server's CA, as for Prisma, write \
                     `sslrootcert`",
                ));
            }
            (None, Some(key)) => return Err(key.says("needs `sslcert`")),
            _ => {}
        }
        let level = match self.mode.or(default).max(self.implied) {
            None | Some(Level::Required) if self.ca.is_some() => Some(Level::VerifyCa),
            None if self.certificate.is_some() => Some(Level::Required),
            level => level,
        };
        if let Some(ca) = self.ca.as_ref().filter(|_| level < Some(Level::VerifyCa)) {
            warnings
                .push(ca.says("has no effect unless the server is verified; write `sslmode=verify-full`"));
        }
        if level == Some(Level::VerifyCa) && std::env::var_os("SSL_CERT_FILE").is_none() {
            warnings.push(
                "only the certificate's CA is checked, and each of the system's passes too; write \
                 `sslmode=verify-full`, or name your CA in SSL_CERT_FILE"
                    .to_owned(),
            );
        }
        let mut parameters = Vec::from_iter(level.map(|level| Parameter::new("sslmode", word_for(level))));
        for (name, file) in [("ssl-ca", self.ca), ("ssl-cert", self.certificate), ("ssl-key", self.key)] {
            let Some(file) = file else { continue };
            // Older versions look only in the working directory, so that comes before the config's folder.
            let found = [PathBuf::from(&file.value), folder.join(&file.value)]
                .into_iter()
                .find(|path| path.is_file());
            if found.is_none() {
                warnings.push(file.says("names a file that does not exist here"));
            }
            parameters
                .push(Parameter::new(name, found.as_deref().and_then(Path::to_str).unwrap_or(&file.value)));
        }
        Ok(parameters)
    }
}

pub fn level(parameter: &Parameter) -> Result<Level, String> {
    let value = parameter.plain_value().replace(' ', "");
    Ok(match (&*value, parameter.as_boolean()) {
        ("disable" | "disabled" | "allow", _) | (_, Some(false)) => Level::Off,
        ("prefer" | "preferred", _) => Level::Preferred,
        ("no-verify" | "skip-verify" | "accept-invalid-certs" | "trust", _) => Level::Unchecked,
        (r#"{"rejectunauthorized":false}"#, _) => Level::Unchecked,
        // Go's driver verifies under `tls=true`, while libpq does not under `ssl=true`.
        (_, Some(true)) if parameter.name == "tls" => Level::VerifyFull,
        ("require" | "required", _) | (_, Some(true)) => Level::Required,
        ("verify-ca", _) => Level::VerifyCa,
        ("verify-full" | "verify-identity" | "strict" | r#"{"rejectunauthorized":true}"#, _) => {
            Level::VerifyFull
        }
        _ => {
            return Err(parameter.says(
                "has an unknown value; write `sslmode=` and one of disable, prefer, require, verify-ca, verify-full",
            ));
        }
    })
}
