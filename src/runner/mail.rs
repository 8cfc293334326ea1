//! Attempts of `mail` jobs, through an SMTP server or else `sendmail`.

use super::guardian::protocol::{Spec, Stdio};
use super::guardians::{Guardians, Watch};
use super::{command, orders::unless_stopped};
use crate::domain::job::mail::{Letter, MailAction, Security, SmtpServer};
use crate::domain::job::{attempt::ClaimedJob, payload::Payload, result::AttemptResult, state::Outcome};
use crate::domain::{digest::hash, job::output::Output, tls};
use lettre::address::Envelope;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::response::Category;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use std::error::Error;

/// Where `sendmail` usually is. Only root has these in its `PATH`.
const SENDMAIL_FOLDERS: &str = "/usr/sbin:/usr/lib";
const NOT_FOUND: i64 = 127;
const TLS_FIXES: tls::Fixes = tls::Fixes {
    trust: "SSL_CERT_FILE",
    or_plain: ", or on a trusted network end `mail.url` with ?tls=none",
};

type AnyError = Box<dyn Error + Send + Sync>;

pub async fn attempt(
    guardians: &Guardians,
    action: &MailAction,
    job: &mut ClaimedJob,
    watch: Watch<'_>,
) -> AttemptResult {
    let message = match compose(action, job) {
        Ok(message) => message,
        Err(error) => return AttemptResult::failed(format!("cannot write the mail: {error}")),
    };
    let Some(server) = &action.settings.server else {
        return by_sendmail(guardians, action, &message, job, watch).await;
    };
    match unless_stopped(watch.orders, watch.timeout, by_smtp(server, message)).await {
        Err(stopped) => AttemptResult::new(stopped, None),
        Ok(Ok(refusals)) => {
            let mut output = Output::default();
            for refusal in refusals {
                tracing::warn!(job = job.id.0, refusal, "a mail did not reach one of its recipients");
                output.push(format!("{refusal}\n").as_bytes());
            }
            if let Some(relay) = watch.relay {
                let _ = relay.send(output.after(0)).await;
            }
            AttemptResult { output: Some(output), ..AttemptResult::new(Outcome::Succeeded, None) }
        }
        Ok(Err(error)) => {
            let mut cause = tls::explain(error.to_string(), &TLS_FIXES);
            if server.security == Security::Tls && cause.contains("InvalidContentType") {
                cause += "; this port does not begin with TLS, so write smtp://";
            }
            AttemptResult::failed(format!("cannot send the mail through {server}: {cause}"))
        }
    }
}

/// The recipients come from the config alone. The payload reaches only the subject, which lettre encodes, and the body.
fn compose(action: &MailAction, job: &mut ClaimedJob) -> Result<Message, AnyError> {
    let payload = Payload::lenient(Some(job.take_input()));
    let (Letter { subject, body }, domain) = (Letter::about(&job.job_type.name, &payload), own_domain());
    let from = match &action.settings.from {
        Some(from) => from.clone(),
        None => Mailbox::new(Some("cronce".to_owned()), Address::new("cronce", &domain)?),
    };
    let mut message = Message::builder()
        .from(from)
        .subject(subject)
        // It is the same in each attempt, so that a mail program can drop a repeat.
        .message_id(Some(format!("<{}.{:x}@cronce>", job.id, hash(&job.idempotency_key))))
        // This keeps out-of-office programs from answering.
        .raw_header(HeaderValue::new(
            HeaderName::new_from_ascii_str("Auto-Submitted"),
            "auto-generated".into(),
        ))
        .header(lettre::message::header::MIME_VERSION_1_0)
        .header(ContentType::TEXT_PLAIN);
    for recipient in &action.to {
        let whole = if recipient.contains('@') { recipient.clone() } else { format!("{recipient}@{domain}") };
        message = message.to(whole.parse()?);
    }
    Ok(message.body(body)?)
}

fn own_domain() -> String {
    let host = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    host.filter(|host| Address::new("cronce", host).is_ok()).unwrap_or_else(|| "localhost".to_owned())
}

/// Returns why each recipient was refused, if others were not. One person who has left must not silence the alerts.
async fn by_smtp(server: &SmtpServer, message: Message) -> Result<Vec<String>, AnyError> {
    let settings = server.clone();
    // It reads the root certificates from disk.
    let tls = tokio::task::spawn_blocking(move || tls_for(settings)).await??;
    let mut transport = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&server.host)
        .port(server.port)
        .tls(tls)
        .hello_name(ClientId::Domain(own_domain()));
    if let Some((user, password)) = &server.login {
        transport = transport.credentials(Credentials::new(user.clone(), password.expose().to_owned()));
    }
    let (transport, envelope, text) =
        (transport.build::<Tokio1Executor>(), message.envelope(), message.formatted());
    match transport.send_raw(envelope, &text).await {
        Err(error)
            if error.status().is_some_and(|code| code.category == Category::MailSystem)
                && envelope.to().len() > 1 => {}
        sent => return Ok(sent.map(|_| Vec::new())?),
    }
    let mut refusals = Vec::new();
    for recipient in envelope.to() {
        let alone = Envelope::new(envelope.from().cloned(), vec![recipient.clone()])?;
        let refused = transport.send_raw(&alone, &text).await.err();
        refusals.extend(refused.map(|error| format!("{recipient}: {error}")));
    }
    if refusals.len() < envelope.to().len() { Ok(refusals) } else { Err(refusals.join("; ").into()) }
}

fn tls_for(SmtpServer { host, security, .. }: SmtpServer) -> Result<Tls, AnyError> {
    let is_unchecked = security == Security::UncheckedIfOffered;
    let parameters =
        || TlsParameters::builder(host).dangerous_accept_invalid_certs(is_unchecked).build_rustls();
    Ok(match security {
        Security::Tls => Tls::Wrapper(parameters()?),
        Security::StartTls => Tls::Required(parameters()?),
        Security::StartTlsIfOffered | Security::UncheckedIfOffered => Tls::Opportunistic(parameters()?),
        Security::Plain => Tls::None,
    })
}

/// Under a guardian like any command, so that a `sendmail` that hangs is stopped, and what it prints is kept.
async fn by_sendmail(
    guardians: &Guardians,
    action: &MailAction,
    message: &Message,
    job: &ClaimedJob,
    watch: Watch<'_>,
) -> AttemptResult {
    // `-i` keeps a line that is only a dot from ending the message.
    let mut argv = vec!["sendmail".to_owned(), "-i".to_owned()];
    argv.extend(action.settings.from.iter().flat_map(|from| ["-f".to_owned(), from.email.to_string()]));
    argv.push("--".to_owned());
    // The name of a user stays bare, for the host's aliases to resolve.
    argv.extend(action.to.iter().map(|to| to.parse().map_or(to.clone(), |it: Mailbox| it.email.to_string())));
    let stdin = String::from_utf8_lossy(&message.formatted()).replace("\r\n", "\n");
    let path = std::env::var("PATH").into_iter().chain([SENDMAIL_FOLDERS.to_owned()]);
    let spec = Spec {
        env: vec![("PATH".to_owned(), Vec::from_iter(path).join(":"))],
        // Exim delivers from a process that it leaves behind.
        keep_children: true,
        ..Spec::plain(argv.into_iter().map(Into::into).collect(), Stdio::Captured { stdin })
    };
    let result = command::run(guardians, spec, job, watch).await;
    let explain = |error: &String| match result.exit_code {
        Some(NOT_FOUND) => {
            format!("{error}; install a mail server that has `sendmail`, or set `url` in [mail]")
        }
        _ => format!("sendmail: {error}"),
    };
    AttemptResult { error: result.error.as_ref().map(explain), ..result }
}
