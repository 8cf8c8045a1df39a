//! A container's command, as exec wants it, and the reasons why exec refuses one.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    ffi::{CStr, CString, OsStr},
    fs::{self, File},
    io::Read,
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use clew_proto::{
    clip, env,
    v1::{Exit, Task},
};
use nix::errno::Errno;

use crate::{
    error::{Context, Error, Result},
    sys::{SpawnError, Step},
};

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
/// As much of a script as the kernel reads.
const INTERPRETER_LINE_BYTES: u64 = 256;
/// Of a program's name in a message.
const NAME_BYTES: usize = 200;

/// Whole entries, by their names.
type Variables = BTreeMap<Vec<u8>, CString>;

pub struct Program {
    pub dir: CString,
    argv: Vec<CString>,
    env: Variables,
    paths: Vec<CString>,
}

/// A program with one task's additions.
pub struct Invocation<'a> {
    program: &'a Program,
    args: Vec<CString>,
    env: Variables,
    /// Where the program may be.
    pub paths: Cow<'a, [CString]>,
}

impl Program {
    pub fn new(argv: &[Vec<u8>], entries: &[Vec<u8>], dir: &Path) -> Result<Self> {
        let dir = dir.as_os_str().as_bytes();
        let defaults = ["HOME=", "PWD=", "TMPDIR="].map(|name| [name.as_bytes(), dir].concat());
        let env = variables(defaults.iter().chain(entries))?;
        let argv = strings(argv)?;
        let name = argv.first().ok_or_else(|| Error("the command is empty".into()))?;
        Ok(Self { dir: string(dir)?, paths: search(name, &env)?, argv, env })
    }

    pub fn invoke(&self, task: &Task) -> Result<Invocation<'_>> {
        let index = format!("{}={}", env::TASK_INDEX, task.index).into_bytes();
        let env = variables([&index].into_iter().chain(&task.env))?;
        let paths = match env.contains_key(&b"PATH"[..]) {
            true => search(&self.argv[0], &env)?.into(),
            false => self.paths.as_slice().into(),
        };
        Ok(Invocation { program: self, args: strings(&task.args)?, env, paths })
    }
}

impl Invocation<'_> {
    pub fn argv(&self) -> Vec<&CStr> {
        self.program.argv.iter().chain(&self.args).map(CString::as_c_str).collect()
    }

    pub fn env(&self) -> Vec<&CStr> {
        let kept = self.program.env.iter().filter(|(name, _)| !self.env.contains_key(*name));
        kept.chain(&self.env).map(|(_, entry)| entry.as_c_str()).collect()
    }

    /// Call it as the task's user: it looks at files.
    pub fn explain(&self, SpawnError { step, errno }: SpawnError) -> Exit {
        let what = match step {
            Step::Exec => return self.explain_exec(errno),
            Step::Clone => "make a process",
            Step::Descriptors => "set up the task's descriptors",
            Step::Session => "start a session",
            Step::OomScore => "reset oom_score_adj",
            Step::Limits => "set the task's resource limits",
            Step::Identity => "become the task's user",
            Step::Signals => "reset signals",
            Step::Directory => &format!(
                "enter {:?} as the task's user, who must be able to search every directory above it",
                self.program.dir
            ),
        };
        Exit::launch_failed(Exit::NODE_AT_FAULT, format!("cannot {what}: {}", errno.desc()))
    }

    fn explain_exec(&self, errno: Errno) -> Exit {
        let mut name = self.program.argv[0].to_string_lossy().into_owned();
        let searched = !name.contains('/');
        clip(&mut name, NAME_BYTES);
        let dir = path(&self.program.dir);
        let found = self.paths.iter().map(|each| dir.join(path(each))).find(|each| each.exists());
        let fault = found.as_deref().and_then(first_line_fault);
        let (code, why) = match (errno, found, fault) {
            (Errno::ENOENT | Errno::EACCES, None, _) if searched && dir.join(&name).exists() => {
                (Exit::NOT_FOUND, format!("not found in PATH; for the file, write ./{name}"))
            }
            // An entry of PATH that the user may not search gives EACCES too.
            (Errno::ENOENT | Errno::EACCES, None, _) if searched => {
                (Exit::NOT_FOUND, "not found in PATH".into())
            }
            (Errno::ENOENT, None, _) => (Exit::NOT_FOUND, "no such file".into()),
            (Errno::ENOENT | Errno::EACCES | Errno::ENOEXEC, _, Some(why)) => {
                (Exit::NOT_EXECUTABLE, why)
            }
            (Errno::ENOENT, ..) => {
                (Exit::NOT_EXECUTABLE, "the loader that it was linked for is missing".into())
            }
            (Errno::EACCES, Some(found), _) if found.is_dir() => {
                (Exit::NOT_EXECUTABLE, "it is a directory".into())
            }
            (Errno::ENOEXEC, ..) => (
                Exit::NOT_EXECUTABLE,
                "it is not a program for this machine, and has no #! line".into(),
            ),
            (Errno::ENOMEM | Errno::EAGAIN | Errno::EIO | Errno::ENFILE | Errno::EMFILE, ..) => {
                (Exit::NODE_AT_FAULT, errno.desc().into())
            }
            _ => (Exit::NOT_EXECUTABLE, errno.desc().into()),
        };
        Exit::launch_failed(code, format!("cannot run {name:?}: {why}"))
    }
}

/// What is wrong with a script's `#!` line, if anything.
fn first_line_fault(script: &Path) -> Option<String> {
    // Opening a device or a FIFO could block, or do something.
    fs::metadata(script).ok().filter(fs::Metadata::is_file)?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(script).ok()?;
    let mut start = Vec::new();
    file.take(INTERPRETER_LINE_BYTES).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    if start.starts_with("\u{feff}#!") {
        return Some("a byte order mark hides its #! line; save it without one".into());
    }
    let line = start.strip_prefix("#!")?.split('\n').next()?;
    let interpreter = line.split([' ', '\t']).find(|word| !word.is_empty())?;
    if interpreter.ends_with('\r') {
        return Some("its #! line ends in a carriage return; give it Unix line endings".into());
    }
    (!Path::new(interpreter).exists())
        .then(|| format!("its interpreter {interpreter:?} is missing"))
}

fn search(name: &CStr, env: &Variables) -> Result<Vec<CString>> {
    if name.to_bytes().contains(&b'/') {
        return Ok(vec![name.into()]);
    }
    let list =
        env.get(&b"PATH"[..]).map_or(DEFAULT_PATH, |entry| &entry.to_bytes()["PATH=".len()..]);
    let join = |dir| PathBuf::from(OsStr::from_bytes(dir)).join(path(name));
    list.split(|&byte| byte == b':').map(|dir| string(join(dir).as_os_str().as_bytes())).collect()
}

fn variables<'a>(entries: impl Iterator<Item = &'a Vec<u8>>) -> Result<Variables> {
    let named = |entry: &Vec<u8>| {
        let end = entry.iter().position(|&byte| byte == b'=');
        let end = end.ok_or_else(|| Error("a variable is not of the form NAME=VALUE".into()))?;
        Ok((entry[..end].to_vec(), string(entry)?))
    };
    entries.map(named).collect()
}

fn strings(all: &[Vec<u8>]) -> Result<Vec<CString>> {
    all.iter().map(|bytes| string(bytes)).collect()
}

fn string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).cannot("pass on an argument or variable")
}

fn path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}
