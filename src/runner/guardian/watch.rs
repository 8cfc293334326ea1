//! Watches one command until its whole tree is gone.

use super::attempt::{Attempt, lines_of};
use super::launch::launch;
use super::link::Link;
use super::memory::MemoryWatch;
use super::pipe::ReplyPipe;
use super::process_tree::ProcessTree;
use super::protocol::{Exit, ExitNotice, Notice, Spec, Stdio};
use crate::domain::job::usage::Usage;
use std::io;

/// Returns the tree if children of the command are to be kept.
pub fn run(link: &mut Link, spec: Spec, mut attempt: Attempt) -> io::Result<Option<ProcessTree>> {
    let too_late = || Exit::PutOff("the lease ran out before the command could start".to_owned());
    let mut tree = match if attempt.deadline.has_passed() { Err(too_late()) } else { launch(&spec) } {
        Ok(command) => ProcessTree::new(command, spec.kill_grace),
        Err(exit) => {
            // At a limit on processes, a guardian that stayed would keep another from starting its command.
            let is_reusable = !matches!(exit, Exit::PutOff(_));
            let end = Some(ExitNotice::unstarted(exit, is_reusable));
            return link.send(&Notice { end, ..Notice::default() }, &[]).map(|()| None);
        }
    };
    let mut stdin = if let Stdio::Captured { stdin } = &spec.stdio { stdin.as_bytes() } else { &[] };
    let (mut memory, mut killed_for_memory) = (MemoryWatch::new(spec.max_memory), None);
    tree.begin_output(attempt.relays_output);
    tree.feed(&mut stdin);
    let has_children = loop {
        tree.wait(link, Some(attempt.wake_at(link, &tree.output).min(memory.next_look)))?;
        tree.feed(&mut stdin);
        let has_children = tree.reap();
        if !has_children || (tree.exit.is_some() && spec.keep_children && !tree.was_stopped) {
            break has_children;
        }
        tree.read();
        read_replies(&mut attempt, tree.command.replies.as_mut().map(ReplyPipe::read_lines));
        while let Some((order, _)) = link.take_order()? {
            attempt.obey(order, &mut tree);
        }
        memory.look_if_due();
        // A command that has ended, or is being stopped for another reason, keeps that result.
        if tree.exit.is_none() && !tree.was_stopped {
            killed_for_memory = memory.excess();
        }
        tree.signal_if_due(link.is_closed() || attempt.deadline.has_passed() || memory.excess().is_some());
        tree.relay_output(link)?;
        attempt.report_if_due(link, &tree.output)?;
    };
    read_replies(&mut attempt, tree.command.replies.take().map(|mut pipe| pipe.read_rest()));
    let end = ExitNotice {
        was_stopped: tree.was_stopped && killed_for_memory.is_none(),
        exit: killed_for_memory.or(tree.exit.take()).unwrap_or(Exit::Signal(0)),
        is_reusable: !has_children,
        reply: attempt.reply,
        usage: Some(Usage {
            cpu_ms: tree.cpu_time.as_millis() as u64,
            peak_memory: tree.largest_process.max(memory.peak),
        }),
    };
    let output = tree.take_output();
    tree.relay_last_output(link)?;
    link.send(&Notice { printed: output.total(), end: Some(end), ..Notice::default() }, output.kept())?;
    Ok(has_children.then_some(tree))
}

fn read_replies(attempt: &mut Attempt, bytes: Option<Vec<u8>>) {
    for line in lines_of(&bytes.unwrap_or_default()) {
        attempt.read_reply(line);
    }
}
