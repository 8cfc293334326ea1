//! Judges a run by what the jobs wrote and the producers saw. It takes cronce's word only for why a tick did not run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;

#[derive(Default)]
pub struct Evidence {
    /// The lines that `job.sh` wrote, in order.
    pub history: Vec<String>,
    /// Acknowledged jobs that have attempts enough to succeed.
    pub promised: Vec<String>,
    /// Jobs whose transaction was rolled back.
    pub withdrawn: Vec<String>,
    pub max_attempts: HashMap<String, usize>,
    /// The ticks that were due, as job names.
    pub ticks: Vec<String>,
    /// Ticks with a record of why they did not run, once for each record.
    pub excused: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub lost: Vec<String>,
    pub unexpected: Vec<String>,
    pub doubled_ticks: Vec<String>,
    pub unaccounted_ticks: Vec<String>,
    pub overlaps: Vec<String>,
    pub fences_not_rising: Vec<String>,
    pub beyond_max_attempts: Vec<String>,
}

pub fn tick_names(job_type: &str, seconds: RangeInclusive<i64>) -> impl Iterator<Item = String> {
    seconds.map(move |second| format!("{job_type}@{}", jiff::Timestamp::from_second(second).unwrap()))
}

pub fn check(evidence: &Evidence) -> Verdict {
    let mut verdict = Verdict::default();
    let (mut starts, mut ended) = (BTreeMap::<&str, Vec<&str>>::new(), HashSet::new());
    // For each job and each lock: the fence and job of the last start.
    let mut latest = HashMap::<&str, (u64, &str)>::new();
    for line in &evidence.history {
        let [event, name, job, resource, fence, company] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let fence: u64 = fence.parse().unwrap();
        let fenced = [job].into_iter().chain(resource.starts_with("lock-").then_some(resource));
        if event == "start" {
            starts.entry(name).or_default().push(job);
            verdict.overlaps.extend((company != "alone").then(|| line.clone()));
            let fell = fenced
                .filter(|key| latest.insert(key, (fence, job)).is_some_and(|(before, _)| before >= fence))
                .count();
            verdict.fences_not_rising.extend((fell > 0).then(|| line.clone()));
        } else {
            ended.insert(name);
            verdict
                .overlaps
                .extend(fenced.into_iter().any(|key| latest[key] != (fence, job)).then(|| line.clone()));
        }
    }
    verdict.lost = evidence.promised.iter().filter(|name| !ended.contains(name.as_str())).cloned().collect();
    verdict.unexpected =
        evidence.withdrawn.iter().filter(|name| starts.contains_key(name.as_str())).cloned().collect();
    for (name, jobs) in &starts {
        if evidence.max_attempts.get(*name).is_some_and(|most| jobs.len() > *most) {
            verdict.beyond_max_attempts.push(name.to_string());
        }
    }
    for tick in &evidence.ticks {
        let jobs = starts.get(tick.as_str()).into_iter().flatten().collect::<BTreeSet<_>>().len();
        match jobs + evidence.excused.iter().filter(|excused| *excused == tick).count() {
            0 => verdict.unaccounted_ticks.push(tick.clone()),
            1 => {}
            _ => verdict.doubled_ticks.push(tick.clone()),
        }
    }
    verdict
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| item.to_string()).collect()
}

#[test]
fn each_kind_of_bad_history_is_reported_apart() {
    let good = ["start a A lock-1 5 alone", "end a A lock-1 5 alone", "start t1 T none 1 alone"];
    let judge = |extra: &[&str], change: fn(&mut Evidence)| {
        let mut evidence = Evidence {
            history: strings(&[&good, extra].concat()),
            promised: strings(&["a"]),
            withdrawn: strings(&["w"]),
            max_attempts: [("a".to_owned(), 1)].into(),
            ticks: strings(&["t1", "t2"]),
            excused: strings(&["t2"]),
        };
        change(&mut evidence);
        check(&evidence)
    };
    let none = Verdict::default;
    assert_eq!(judge(&[], |_| ()), none());
    assert_eq!(
        judge(&[], |it| it.history.retain(|line| !line.starts_with("end"))),
        Verdict { lost: strings(&["a"]), ..none() }
    );
    assert_eq!(judge(&["start w W none 1 alone"], |_| ()), Verdict { unexpected: strings(&["w"]), ..none() });
    assert_eq!(
        judge(&["start t1 U none 1 alone"], |_| ()),
        Verdict { doubled_ticks: strings(&["t1"]), ..none() }
    );
    assert_eq!(
        judge(&["start t2 U none 1 alone"], |_| ()),
        Verdict { doubled_ticks: strings(&["t2"]), ..none() }
    );
    assert_eq!(
        judge(&[], |it| it.excused.clear()),
        Verdict { unaccounted_ticks: strings(&["t2"]), ..none() }
    );
    assert_eq!(
        judge(&["start a A lock-1 6 alone"], |_| ()),
        Verdict { beyond_max_attempts: strings(&["a"]), ..none() }
    );
    let seen = ["start b B lock-1 6 overlap"];
    assert_eq!(judge(&seen, |_| ()), Verdict { overlaps: strings(&seen), ..none() });
    let crossed = ["start b B lock-1 6 alone", "start c C lock-1 7 alone", "end b B lock-1 6 alone"];
    assert_eq!(judge(&crossed, |_| ()), Verdict { overlaps: strings(&crossed[2..]), ..none() });
    for stale in [["start b B lock-1 5 alone"], ["start t1 T none 1 alone"]] {
        assert_eq!(judge(&stale, |_| ()), Verdict { fences_not_rising: strings(&stale), ..none() });
    }
}
