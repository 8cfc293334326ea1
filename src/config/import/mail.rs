//! The `mail` types that stand for a crontab's `MAILTO`.

use super::crontab::Entry;
use crate::config::mail::check_recipient;

pub struct MailType {
    pub name: String,
    pub recipients: Vec<String>,
}

pub struct Mail {
    /// One for each list of recipients.
    pub types: Vec<MailType>,
    /// Whether every job has recipients.
    covers_all: bool,
    /// The first `MAILFROM` that is an address.
    pub from: Option<String>,
}

impl Mail {
    /// `unused_name` makes a name unique.
    pub fn of<'a>(
        jobs: impl Iterator<Item = &'a Entry>,
        mut unused_name: impl FnMut(&str) -> String,
    ) -> Self {
        let mut mail = Self { types: Vec::new(), covers_all: true, from: None };
        for job in jobs {
            let recipients = recipients(job);
            if recipients.is_empty() {
                mail.covers_all = false;
            } else if mail.type_for(job).is_none() {
                mail.types.push(MailType { name: unused_name("mail"), recipients });
                mail.from = mail.from.or(sender(job));
            }
        }
        mail
    }

    pub fn type_for(&self, job: &Entry) -> Option<&str> {
        let recipients = recipients(job);
        self.types.iter().find(|it| it.recipients == recipients).map(|it| it.name.as_str())
    }

    /// Alerts are about all jobs, so they are set up only if the same people get the mail of each.
    pub fn type_for_all(&self) -> Option<&MailType> {
        self.types.first().filter(|_| self.covers_all && self.types.len() == 1)
    }
}

/// Each of `MAILTO`'s, or why it is none.
pub fn read_recipients(mailto: &str) -> impl Iterator<Item = Result<String, String>> {
    mailto.split([',', ' ', '\t']).filter(|it| !it.is_empty()).map(check_recipient)
}

pub fn sender(job: &Entry) -> Option<String> {
    job.variable("MAILFROM").filter(|from| from.contains('@')).and_then(|from| check_recipient(from).ok())
}

fn recipients(job: &Entry) -> Vec<String> {
    read_recipients(job.variable("MAILTO").unwrap_or_default()).flatten().collect()
}
