//! Where an imported job may not do what its owner expects.

use super::crontab::{Entry, is_weekday_field};
use super::mail::{read_recipients, sender};
use std::path::Path;

pub fn of_file(bytes: &[u8], text: &str) -> Vec<String> {
    let quirks = [
        (
            matches!(bytes, [0xEF, 0xBB, 0xBF, ..] | [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]),
            "begins with a byte order mark (BOM)",
        ),
        (bytes.contains(&b'\r'), "has Windows (CRLF) line endings"),
        (!text.is_empty() && !text.ends_with('\n'), "has no newline after its last line"),
    ];
    let found = quirks.iter().filter(|(found, _)| *found);
    found
        .map(|(_, quirk)| {
            format!("the file {quirk}; cron misreads that, so a job that never ran may run now")
        })
        .collect()
}

pub fn of_entry(entry: &Entry, previous: Option<&Entry>) -> Vec<String> {
    let mut warnings = of_variables(entry, previous);
    if entry.is_at_reboot() {
        warnings
            .push(format!("@reboot is not carried over; start this from systemd or PM2: {}", entry.command));
        return warnings;
    }
    if !entry.ever_fires {
        warnings.push("no date matches this schedule, so the job is switched off".to_owned());
    }
    if !entry.schedule.starts_with('@') && !entry.schedule.split([' ', ',']).all(is_in_debians_syntax) {
        warnings.push(
            "Debian's cron refuses or misreads this schedule, so the job may now run at other times"
                .to_owned(),
        );
    }
    let first_word = entry.command.split_whitespace().next().unwrap_or_default();
    if entry.user.is_none() && ["root", "www-data", "nobody"].contains(&first_word) {
        warnings.push(format!("{first_word} is taken for the command; if it is the user, pass --system"));
    }
    let after_schedule = entry.user.as_deref().unwrap_or(first_word);
    if is_weekday_field(after_schedule) {
        warnings.push(format!(
            "{after_schedule} is not taken for a weekday, since a line has only five time fields"
        ));
    }
    if entry.shell().is_none() && entry.command.contains("&>") {
        warnings.push("under /bin/sh, &> starts the command in the background; write >FILE 2>&1".to_owned());
    }
    if entry.stdin.is_some() && is_cut_short(&entry.command) {
        warnings.push(
            "an unescaped % inside quotes or $(…) cuts this command short, as it did under cron".to_owned(),
        );
    }
    warnings
}

/// Each value is spoken of once, at the first job that has it.
fn of_variables(entry: &Entry, previous: Option<&Entry>) -> Vec<String> {
    let new = |name| {
        let before = previous.and_then(|previous| previous.variable(name));
        entry.variable(name).filter(|value| !value.is_empty() && Some(*value) != before)
    };
    let not_addresses = new("MAILTO").into_iter().flat_map(read_recipients).filter_map(Result::err);
    let mail = not_addresses.map(|problem| format!("a part of MAILTO is left out: {problem}"));
    let is_one_sender = sender(entry).is_some() && previous.and_then(sender).is_none();
    let from = new("MAILFROM").filter(|_| !is_one_sender).map(|from| {
        format!("MAILFROM={from} is left out: all mail has one sender, and that is a whole address")
    });
    let zone = new("CRON_TZ").map(|zone| {
        format!(
            "CRON_TZ={zone} is applied, as by cronie; Debian's and Ubuntu's cron ignore it, so to keep their \
             times remove these jobs' `timezone`"
        )
    });
    let home = new("HOME").filter(|home| home.starts_with('/') && !Path::new(home).is_dir()).map(|home| {
        format!(
            "HOME={home} is not a folder here; where it is missing the job fails, unless you change its `cwd`"
        )
    });
    mail.chain([from, zone, home].into_iter().flatten()).collect()
}

/// Debian has `*`, a value or a range, and a step only after `*` or a range. A name has three letters.
fn is_in_debians_syntax(item: &str) -> bool {
    let (range, has_step) = item.split_once('/').map_or((item, false), |(range, _)| (range, true));
    let is_value = |text: &str| {
        text.chars().all(|c| c.is_ascii_digit())
            || (text.len() == 3 && text.chars().all(|c| c.is_ascii_alphabetic()))
    };
    range == "*" || (range.split('-').all(is_value) && (!has_step || range.contains('-')))
}

fn is_cut_short(command: &str) -> bool {
    let count = |c| command.matches(c).count();
    ['"', '\'', '`'].into_iter().any(|quote| count(quote) % 2 == 1) || count('(') > count(')')
}
