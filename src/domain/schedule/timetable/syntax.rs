//! Checks an expression field by field, so that an error can point at one, and hands it to croner.

use super::calendar::Calendar;
use crate::domain::words::suggestion;
use croner::parser::CronParser;

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

struct Field {
    name: &'static str,
    min: u32,
    max: u32,
    names: &'static [&'static str],
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
const FIELDS: [Field; 6] = [
    Field { name: "second", min: 0, max: 59, names: &[] },
    Field { name: "minute", min: 0, max: 59, names: &[] },
    Field { name: "hour", min: 0, max: 23, names: &[] },
    Field { name: "day of month", min: 1, max: 31, names: &[] },
    Field { name: "month", min: 1, max: 12, names: &MONTHS },
    Field { name: "day of week", min: 0, max: 7, names: &WEEKDAYS },
];
const MINUTE: usize = 1;
const HOUR: usize = 2;
const DAY: usize = 3;
const WEEKDAY: usize = 5;

/// `expression` is in lower case, with single spaces.
pub fn parse(expression: &str) -> Result<Calendar, String> {
    let texts = six_fields(expression)?;
    let mut plain = Vec::new();
    for (index, (text, field)) in texts.iter().zip(&FIELDS).enumerate() {
        let items: Result<Vec<_>, _> = text.split(',').map(|item| field.item(index, item)).collect();
        plain.push(
            items.map_err(|problem| format!("in the {} field {text:?}: {problem}", field.name))?.join(","),
        );
    }
    let both_days = is_open(texts[DAY]) || is_open(texts[WEEKDAY]);
    let parser = CronParser::builder().dom_and_dow(both_days).build();
    let cron = parser.parse(&plain.join(" ")).map_err(|error| error.to_string())?;
    Ok(Calendar::new(cron, !is_open(texts[MINUTE]) && !is_open(texts[HOUR])))
}

fn is_open(field: &str) -> bool {
    field.starts_with(['*', '?'])
}

fn six_fields(expression: &str) -> Result<[&str; 6], String> {
    if let Some(c) = expression.chars().find(|c| !c.is_ascii()) {
        return Err(format!("{c:?} is not ASCII; retype it with an English keyboard layout"));
    }
    if expression == "@reboot" {
        return Err("@reboot is not a time; start such a command from systemd or PM2".to_owned());
    }
    if expression.starts_with('@') {
        let known = MACROS.iter().find(|(name, _)| *name == expression);
        let hint = || suggestion(expression, MACROS.map(|(name, _)| name));
        return six_fields(known.ok_or_else(|| format!("{expression:?} is not a known macro{}", hint()))?.1);
    }
    let mut fields: Vec<&str> = expression.split_whitespace().collect();
    let count = fields.len();
    if count == 5 {
        fields.insert(0, "0");
    }
    fields.try_into().map_err(|_| {
        let year = if count == 7 { "; there is no year field" } else { "" };
        format!("a schedule has 5 fields (minute hour day month weekday), or 6 with seconds first, not {count}{year}")
    })
}

impl Field {
    /// Checks one item of a list, and rewrites it in the plain form that croner reads without surprises.
    fn item(&self, index: usize, item: &str) -> Result<String, String> {
        match (index, item) {
            (_, "") => return Err("a list has an empty item".to_owned()),
            (_, "*") | (DAY | WEEKDAY, "?") => return Ok("*".to_owned()),
            (DAY, "l" | "lw") => return Ok(item.to_owned()),
            _ => {}
        }
        if let (DAY, Some(day)) = (index, item.strip_suffix('w')) {
            return Ok(format!("{}w", self.value(day)?));
        }
        if let (WEEKDAY, Some(weekday)) = (index, item.strip_suffix('l')) {
            return Ok(format!("{}#l", self.value(weekday.trim_end_matches('#'))? % 7));
        }
        if let (WEEKDAY, Some((weekday, nth))) = (index, item.split_once('#')) {
            let nth = number(nth).filter(|nth| (1..=5).contains(nth)).ok_or("the count after # is 1 to 5")?;
            return Ok(format!("{}#{nth}", self.value(weekday)? % 7));
        }
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => {
                (range, Some(number(step).filter(|step| *step > 0).ok_or("a step is a number, 1 or more")?))
            }
            None => (item, None),
        };
        let (low, high) = match range.split_once('-') {
            _ if range == "*" => (self.min, self.max),
            Some((low, high)) => match (self.value(low)?, self.value(high)?) {
                (low @ 1.., 0) if index == WEEKDAY => (low, 7),
                ends => ends,
            },
            None if step.is_some() => (self.value(range)?, self.max),
            None => return self.value(range).map(|value| value.to_string()),
        };
        if low > high {
            return Err(format!("the range runs backwards; write {low}-{},{}-{high}", self.max, self.min));
        }
        Ok(match step {
            Some(step) if step > high - low => low.to_string(),
            Some(step) if range == "*" => format!("*/{step}"),
            Some(step) => format!("{low}-{high}/{step}"),
            None => format!("{low}-{high}"),
        })
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let named = self.names.iter().position(|name| text == *name || text == &name[..3]);
        let value = named.map(|at| at as u32 + self.min).or_else(|| number(text));
        value.filter(|value| (self.min..=self.max).contains(value)).ok_or_else(|| {
            let names = self
                .names
                .first()
                .map(|name| format!(", or a name such as {}", &name[..3]))
                .unwrap_or_default();
            format!("{text:?} must be {} to {}{names}", self.min, self.max)
        })
    }
}

fn number(text: &str) -> Option<u32> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

pub fn warnings(expression: &str) -> Vec<String> {
    let Ok(texts) = six_fields(expression) else { return Vec::new() };
    let mut warnings = Vec::new();
    let numbered = texts[WEEKDAY].split(',').any(|item| item.starts_with(|c: char| c.is_ascii_digit()));
    if numbered && texts[DAY] == "?" {
        warnings.push(
            "this looks like a Quartz expression, where weekday 1 is Sunday; here 1 is Monday. Use names such as mon-fri"
                .to_owned(),
        );
    }
    let restricts = |text: &str| !matches!(text, "*" | "?");
    if restricts(texts[DAY]) && restricts(texts[WEEKDAY]) {
        warnings.push(match is_open(texts[DAY]) || is_open(texts[WEEKDAY]) {
            true => "both day fields are set and one begins with *, so a day must match both".to_owned(),
            false => "both day fields are set, so it runs on days that match either".to_owned(),
        });
    }
    for (index, (text, field)) in texts.iter().zip(&FIELDS).enumerate() {
        let size = if index == WEEKDAY { 7 } else { field.max - field.min + 1 };
        let whole = format!("{}-{}", field.min, field.max);
        let steps = text.split(',').filter_map(|item| item.split_once('/'));
        for (_, step) in steps.filter(|(range, _)| *range == whole || !range.contains('-')) {
            if number(step).is_some_and(|step| step > size || !size.is_multiple_of(step)) {
                warnings.push(format!(
                    "the step /{step} does not divide the {} field's range, so the gaps are uneven; for even ones use @every",
                    field.name
                ));
            }
        }
    }
    warnings
}
