//! Starts a command as the leader of its own process group.

use super::pipe::{JobsPipe, NamedPipe, ReplyPipe};
use super::protocol::{Exit, Spec, Stdio};
use crate::config::dotenv;
use crate::runner::shortage::is_shortage;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{Pid, Uid, User, getgrouplist, setgid, setgroups, setuid};
use std::ffi::CString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::{fs::MetadataExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::Command;

const LOGIN_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Launched {
    pub pid: Pid,
    pub stdin: Option<PipeWriter>,
    /// stdout and stderr, in the order in which they were written.
    pub output: Option<PipeReader>,
    pub replies: Option<ReplyPipe>,
    pub jobs: Option<JobsPipe>,
    pub folder: Option<Folder>,
}

/// The working directory, and which folder that path meant just before the start.
pub struct Folder {
    path: PathBuf,
    identity: Option<(u64, u64)>,
}

impl Folder {
    fn at(path: PathBuf) -> Self {
        Self { identity: identity_of(&path), path }
    }

    pub fn has_moved(&self) -> bool {
        identity_of(&self.path) != self.identity
    }
}

fn identity_of(folder: &Path) -> Option<(u64, u64)> {
    std::fs::metadata(folder).ok().map(|found| (found.dev(), found.ino()))
}

pub fn launch(spec: &Spec) -> Result<Launched, Exit> {
    let refuse = |problem: String| Exit::NotStarted(126, problem);
    let [program, arguments @ ..] = &*spec.argv else {
        return Err(refuse("the command is empty".to_owned()));
    };
    let mut command = Command::new(program);
    command.args(arguments).process_group(0);
    if !spec.inherits_env {
        command.env_clear().env("PATH", LOGIN_PATH);
        if spec.user.is_none()
            && let Ok(Some(own)) = User::from_uid(Uid::effective())
        {
            name_user(&mut command, &own);
        }
    }
    let user =
        spec.user.as_deref().map(|name| become_user(&mut command, name)).transpose().map_err(refuse)?;
    let cwd = spec.cwd.as_ref().map(|cwd| with_home(Path::new(cwd), user.as_ref()));
    if let Some(cwd) = &cwd {
        command.current_dir(cwd).env("PWD", cwd);
    }
    if let Some(path) = &spec.env_file {
        // The file sees only what the command would have without it.
        let given = |name: &str| match command.get_envs().find(|(set, _)| *set == name) {
            Some((_, value)) => value.map(|value| value.to_string_lossy().into_owned()),
            None => std::env::var(name).ok().filter(|_| spec.inherits_env),
        };
        let values = dotenv::read(Path::new(path), &given);
        command.envs(values.map_err(|problem| refuse(format!("env_file: {problem}")))?);
    }
    command.envs(spec.env.iter().map(|(name, value)| (name, value)));
    let is_worker = spec.pipes.jobs.is_some();
    let mut add_pipe = |variable, path: &Option<PathBuf>| {
        let Some(path) = path else { return Ok(None) };
        match NamedPipe::create(path, user.as_ref()) {
            Ok(pipe) => {
                command.env(variable, pipe.path());
                Ok(Some(pipe))
            }
            Err(error) if is_worker || is_shortage(&error) => {
                Err(Exit::PutOff(format!("cannot make the pipe {}: {error}", path.display())))
            }
            // Most commands never reply, so they must run on a host with no writable TMPDIR too.
            Err(_) => Ok(None),
        }
    };
    let replies = add_pipe("CRONCE_REPLY", &spec.pipes.reply)?.map(ReplyPipe::new);
    let jobs = add_pipe("CRONCE_JOBS", &spec.pipes.jobs)?.map(JobsPipe::new);
    let folder = cwd.clone().filter(|_| is_worker).map(Folder::at);
    let started = start(command, &spec.stdio).map(|started| Launched { replies, jobs, folder, ..started });
    started.map_err(|error| match cwd.filter(|cwd| !cwd.is_dir()) {
        _ if is_shortage(&error) => Exit::PutOff(format!("cannot start a process: {error}")),
        Some(cwd) => refuse(format!("the working directory {} is not a folder that exists", cwd.display())),
        None => {
            let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            Exit::NotStarted(code, format!("cannot run {}: {error}", program.display()))
        }
    })
}

/// Expands a leading `~`. Services' accounts often have no home folder, and cron runs their jobs all the same.
fn with_home(cwd: &Path, user: Option<&User>) -> PathBuf {
    let Ok(rest) = cwd.strip_prefix("~") else { return cwd.to_owned() };
    let home = user.map(|user| user.dir.clone()).or_else(std::env::home_dir).unwrap_or_else(|| "/".into());
    if rest.as_os_str().is_empty() && !home.is_dir() {
        return "/".into();
    }
    home.join(rest).components().collect()
}

fn start(mut command: Command, stdio: &Stdio) -> io::Result<Launched> {
    let (mut stdin, mut output) = (None, None);
    if let Stdio::Captured { .. } = stdio {
        let ((their_stdin, our_stdin), (our_output, their_output)) = (io::pipe()?, io::pipe()?);
        fcntl(&our_stdin, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        fcntl(&our_output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        command.stdin(their_stdin).stdout(their_output.try_clone()?).stderr(their_output);
        stdin = Some(our_stdin);
        output = Some(our_output);
    }
    let pid = Pid::from_raw(command.spawn()?.id() as i32);
    Ok(Launched { pid, stdin, output, replies: None, jobs: None, folder: None })
}

fn name_user(command: &mut Command, user: &User) {
    command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
}

/// Gives the command the user's ids, groups, name and home.
fn become_user(command: &mut Command, name: &str) -> Result<User, String> {
    let user = User::from_name(name)
        .ok()
        .flatten()
        .ok_or_else(|| format!("there is no user {name:?} on this host"))?;
    name_user(command, &user);
    if user.uid == Uid::effective() {
        return Ok(user);
    }
    if !Uid::effective().is_root() {
        return Err(format!("running as user {name:?} needs a node that runs as root"));
    }
    let groups = CString::new(name).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
    let (uid, gid, groups) = (user.uid, user.gid, groups.unwrap_or_else(|| vec![user.gid]));
    // SAFETY: the guardian has one thread, and the closure only makes system calls. The standard library has no
    // stable way to set supplementary groups.
    unsafe {
        command.pre_exec(move || {
            Ok(setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid))?)
        });
    }
    Ok(user)
}
