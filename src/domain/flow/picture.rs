//! A flow as boxes and arrows. The jobs of one type that are equally far from the start share a box.

use crate::domain::ids::JobId;
use crate::domain::job::state::{Counts, State};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const MOST_BOXES: usize = 120;
/// A longer chain of one type is folded into one box.
const LONGEST_CHAIN: usize = 4;

pub struct DrawnJob {
    pub id: JobId,
    pub job_type: String,
    pub state: State,
}

#[derive(Debug, Default)]
pub struct Picture {
    /// In the order of their columns.
    pub boxes: Vec<JobBox>,
    /// From one of `boxes` to another. An arrow that others imply is left out.
    pub arrows: Vec<(usize, usize)>,
    /// The jobs that no box had room for.
    pub jobs_left_out: i64,
}

#[derive(Debug)]
pub struct JobBox {
    pub job_type: String,
    pub column: usize,
    pub first_job: JobId,
    pub counts: Counts,
    /// Whether its jobs follow one another, rather than run side by side.
    pub is_chain: bool,
}

impl Picture {
    /// Each link leads from a job to one that it enqueued, or that waits for it.
    pub fn new(jobs: &[DrawnJob], links: impl IntoIterator<Item = (JobId, JobId)>) -> Self {
        let positions: HashMap<JobId, usize> = jobs.iter().zip(0..).map(|(job, at)| (job.id, at)).collect();
        let position = |id| positions.get(&id).copied();
        let links: Vec<_> =
            links.into_iter().filter_map(|(from, to)| position(from).zip(position(to))).collect();
        let depths = depths(jobs.len(), &links);
        let columns = columns(jobs, &depths);

        let mut groups = BTreeMap::<(usize, &str), Vec<usize>>::new();
        for (at, job) in jobs.iter().enumerate() {
            groups.entry((columns[depths[at]], &job.job_type)).or_default().push(at);
        }
        let (mut picture, mut box_of) = (Self::default(), vec![None; jobs.len()]);
        for ((column, job_type), members) in groups {
            if picture.boxes.len() == MOST_BOXES {
                picture.jobs_left_out += members.len() as i64;
                continue;
            }
            let mut counts = Counts::default();
            for at in &members {
                *counts.of(jobs[*at].state) += 1;
                box_of[*at] = Some(picture.boxes.len());
            }
            let is_chain = members.iter().any(|at| depths[*at] != depths[members[0]]);
            let (job_type, first_job) = (job_type.to_owned(), jobs[members[0]].id);
            picture.boxes.push(JobBox { job_type, column, first_job, counts, is_chain });
        }
        let arrows = links.iter().filter_map(|(from, to)| box_of[*from].zip(box_of[*to]));
        picture.arrows =
            without_implied(picture.boxes.len(), arrows.filter(|(from, to)| from < to).collect());
        picture
    }
}

/// The length of the longest path to each job. Links form no cycle, but they do not follow the order of ids.
fn depths(count: usize, links: &[(usize, usize)]) -> Vec<usize> {
    let (mut followers, mut unmet, mut depths) = (vec![Vec::new(); count], vec![0; count], vec![0; count]);
    for (from, to) in links {
        followers[*from].push(*to);
        unmet[*to] += 1;
    }
    let mut ready: Vec<usize> = (0..count).filter(|job| unmet[*job] == 0).collect();
    while let Some(job) = ready.pop() {
        for follower in &followers[job] {
            depths[*follower] = depths[*follower].max(depths[job] + 1);
            unmet[*follower] -= 1;
            if unmet[*follower] == 0 {
                ready.push(*follower);
            }
        }
    }
    depths
}

/// The column for each depth. The depths of a long chain share one.
fn columns(jobs: &[DrawnJob], depths: &[usize]) -> Vec<usize> {
    let mut types = vec![BTreeSet::new(); depths.iter().max().map_or(0, |deepest| deepest + 1)];
    for (job, depth) in jobs.iter().zip(depths) {
        types[*depth].insert(&job.job_type);
    }
    let mut columns: Vec<usize> = Vec::new();
    for alike in types.chunk_by(|a, b| a == b) {
        let next = columns.last().map_or(0, |last| last + 1);
        columns.extend(
            (0..alike.len()).map(|step| if alike.len() > LONGEST_CHAIN { next } else { next + step }),
        );
    }
    columns
}

fn without_implied(count: usize, arrows: BTreeSet<(usize, usize)>) -> Vec<(usize, usize)> {
    // For each box, those that it reaches by two arrows or more, and those that it reaches at all.
    let (mut far, mut reached) = (vec![BTreeSet::new(); count], vec![BTreeSet::new(); count]);
    for (from, to) in arrows.iter().rev() {
        let beyond = reached[*to].clone();
        far[*from].extend(beyond.iter().copied());
        reached[*from].extend(beyond.into_iter().chain([*to]));
    }
    arrows.into_iter().filter(|(from, to)| !far[*from].contains(to)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Jobs are numbered from 0, and each letter is one job's type.
    fn draw(types: &str, links: impl IntoIterator<Item = (i64, i64)>) -> Picture {
        let job = |(letter, id): (char, i64)| DrawnJob {
            id: JobId(id),
            job_type: letter.into(),
            state: State::Pending,
        };
        let jobs: Vec<DrawnJob> = types.chars().zip(0..).map(job).collect();
        Picture::new(&jobs, links.into_iter().map(|(from, to)| (JobId(from), JobId(to))))
    }

    fn boxes(picture: &Picture) -> Vec<(&str, usize, i64)> {
        picture.boxes.iter().map(|it| (&*it.job_type, it.column, it.counts.pending)).collect()
    }

    #[test]
    fn a_fan_out_is_one_box_between_its_parent_and_what_waits_for_that() {
        let picture = draw("smrrr", [(0, 1), (0, 2), (0, 3), (0, 4), (2, 1), (3, 1), (4, 1), (99, 0)]);
        assert_eq!(boxes(&picture), [("s", 0, 1), ("r", 1, 3), ("m", 2, 1)]);
        assert_eq!(picture.arrows, [(0, 1), (1, 2)]);
    }

    #[test]
    fn a_long_chain_of_one_type_is_folded_and_a_short_one_is_not() {
        let chain = |types: &str| draw(types, (1..types.len() as i64).map(|id| (id - 1, id)));
        assert_eq!(boxes(&chain("aab")), [("a", 0, 1), ("a", 1, 1), ("b", 2, 1)]);
        let long = chain(&format!("{}b", "a".repeat(10_000)));
        assert_eq!(boxes(&long), [("a", 0, 10_000), ("b", 1, 1)]);
        assert!(long.boxes[0].is_chain && !long.boxes[1].is_chain);
        let alternating = chain(&"ab".repeat(100));
        assert_eq!((alternating.boxes.len(), alternating.jobs_left_out), (MOST_BOXES, 80));
    }
}
