//! Names an imported job after the program that does its work.

/// Steps that only prepare for the work, or decide whether to do it.
const PREAMBLES: [&str; 20] = [
    "cd", "sleep", "test", "[", "[[", ".", "source", "export", "command", "umask", "set", "exit", "if",
    "elif", "fi", "for", "while", "until", "done", "which",
];
/// Words that come before the program.
const WRAPPERS: [&str; 26] = [
    "then", "else", "do", "!", "{", "}", "flock", "nice", "ionice", "timeout", "nohup", "env", "sudo",
    "exec", "chronic", "run-one", "time", "setsid", "sh", "dash", "bash", "php", "node", "python", "perl",
    "ruby",
];
/// After these, `-c`, `-e` or `-r` begins code in another language, such as a random sleep.
const INTERPRETERS: [&str; 5] = ["php", "node", "python", "perl", "ruby"];
const LONGEST: usize = 48;
/// Far more than precedes any real program. It also bounds how deep `sh -c` can nest.
const MOST_READ: usize = 1000;

/// `cd /app && php artisan report:daily` gives `artisan-report-daily`.
pub fn readable_name(command: &str) -> String {
    let command: String = command.chars().take(MOST_READ).collect();
    let name = program_of_line(&command).unwrap_or_default().to_lowercase();
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|part| !part.is_empty());
    match parts.collect::<Vec<_>>().join("-") {
        name if name.is_empty() => "job".to_owned(),
        name => name.chars().take(LONGEST).collect(),
    }
}

fn program_of_line(line: &str) -> Option<String> {
    steps(line).iter().find_map(|words| program_of_step(words))
}

/// The program, followed by its subcommand if it has one.
fn program_of_step(words: &[String]) -> Option<String> {
    let (mut words, mut wrapper) = (words.iter().map(String::as_str), "");
    while let Some(word) = words.next() {
        let stem = stem(word);
        let unversioned = stem.trim_end_matches(|c: char| c.is_ascii_digit());
        match word {
            "-c" | "-e" | "-r" if INTERPRETERS.contains(&wrapper) => return None,
            "-c" | "-lc" | "-ec" if wrapper.ends_with("sh") || wrapper == "flock" => {
                return program_of_line(words.next()?);
            }
            "-u" if wrapper == "sudo" => drop(words.next()),
            _ if PREAMBLES.contains(&word) || PREAMBLES.contains(&stem) => return None,
            _ if WRAPPERS.contains(&unversioned) => wrapper = unversioned,
            _ if word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=') => {}
            // The first other word after `flock` is its file.
            _ if wrapper == "flock" && words.clone().next().is_some_and(|next| next == "-c") => {}
            _ if wrapper == "flock" => wrapper = "",
            _ => return Some(format!("{stem} {}", words.next().filter(is_subcommand).unwrap_or_default())),
        }
    }
    None
}

/// `/usr/bin/php8.2` gives `php8`.
fn stem(word: &str) -> &str {
    word.rsplit('/').next().and_then(|file| file.split('.').next()).unwrap_or_default()
}

fn is_subcommand(word: &&str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic()) && !word.contains(['/', '=', '@', ' '])
}

/// The words of each simple command, without their quotes. This is only as exact as a name needs.
fn steps(line: &str) -> Vec<Vec<String>> {
    let (mut steps, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut quote, mut substitutions, mut is_redirected) = (None, 0_u32, false);
    for c in line.chars() {
        match (c, quote) {
            (_, Some(opening)) if c == opening => quote = None,
            (_, Some(_)) => word.push(c),
            ('"' | '\'' | '`', None) => quote = Some(c),
            ('(', None) if substitutions > 0 || word.ends_with('$') => substitutions += 1,
            (')', None) if substitutions > 0 => substitutions -= 1,
            _ if substitutions > 0 => {}
            ('#', None) if word.is_empty() => break,
            (' ' | '\t' | '<' | '>' | '&' | '|' | ';' | '(' | ')', None) => {
                let ended = std::mem::take(&mut word);
                words.extend(Some(ended).filter(|ended| !ended.is_empty() && !is_redirected));
                is_redirected |= "<>".contains(c);
                if "&|;()".contains(c) {
                    steps.push(std::mem::take(&mut words));
                    is_redirected = false;
                }
            }
            _ => word.push(c),
        }
    }
    words.extend(Some(word).filter(|last| !last.is_empty() && !is_redirected));
    steps.push(words);
    steps
}

#[cfg(test)]
mod tests {
    use super::readable_name;

    #[test]
    fn a_job_is_named_after_the_real_program() {
        for (command, name) in [
            ("cd /app && /usr/bin/php8.2 artisan schedule:run >> /dev/null 2>&1", "artisan-schedule-run"),
            ("if [ -x /opt/tidy ]; then /opt/tidy; fi", "tidy"),
            ("sh -c 'cd /srv/app && ./sync.sh orders'", "sync-orders"),
            (
                "/bin/bash -l -c 'cd /app && RAILS_ENV=production bin/rails runner Report.send'",
                "rails-runner",
            ),
            (
                "test -x /usr/bin/certbot && perl -e 'sleep int(rand(43200))' && certbot renew",
                "certbot-renew",
            ),
            ("python3 -c 'import random, time; time.sleep(random.random() * 3600)' && certbot -q", "certbot"),
            ("sleep $((RANDOM % 60)); /opt/backup.sh # nightly", "backup"),
            ("flock -n /tmp/l -c 'echo hello'", "echo-hello"),
            ("flock -w 5 /run/lock/backup nice -n 19 /opt/backup.sh --all", "backup"),
            ("command -v sa1 > /dev/null && sudo -u app sa1 1 1", "sa1"),
            ("test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }", "run-parts"),
            ("date \"+", "date"),
            ("备份", "job"),
        ] {
            assert_eq!(readable_name(command), name, "{command}");
        }
    }
}
