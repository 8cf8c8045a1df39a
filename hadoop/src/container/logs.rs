//! The log directory. What a container writes there becomes its output, so `clew logs` has it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirEntryExt, symlink},
    path::PathBuf,
    process::{Child, ExitStatus},
    sync::mpsc,
    thread,
    time::Duration,
};

const INTERVAL: Duration = Duration::from_millis(250);
/// Further files are not relayed.
const FILES: usize = 256;

pub struct Logs {
    pub dir: PathBuf,
    /// By inode, as logs are rolled by renaming them. Each with whether it stands for stdout.
    open: BTreeMap<u64, (File, bool)>,
}

impl Logs {
    pub fn new(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        // The usual two need no relaying, so nothing of them is lost to a kill.
        for name in ["stdout", "stderr"] {
            symlink(format!("/dev/{name}"), dir.join(name))?;
        }
        Ok(Self { dir, open: BTreeMap::new() })
    }

    /// Passes on what is added to the other files, until the child has ended.
    pub fn relay(mut self, mut child: Child) -> io::Result<ExitStatus> {
        let (ended, end) = mpsc::channel();
        thread::spawn(move || ended.send(child.wait()));
        loop {
            let status = end.recv_timeout(INTERVAL);
            // A log that cannot be read is no reason to end the container.
            self.catch_up().ok();
            if let Ok(status) = status {
                return status;
            }
        }
    }

    fn catch_up(&mut self) -> io::Result<()> {
        let mut present = Vec::new();
        for entry in fs::read_dir(&self.dir)?.flatten().take(FILES) {
            present.push(entry.ino());
            if entry.file_type()?.is_file() && !self.open.contains_key(&entry.ino()) {
                let is_stdout = entry.file_name().as_encoded_bytes().ends_with(b"out");
                self.open
                    .extend(File::open(entry.path()).map(|file| (entry.ino(), (file, is_stdout))));
            }
        }
        for (file, is_stdout) in self.open.values_mut() {
            let to: &mut dyn Write = if *is_stdout { &mut io::stdout() } else { &mut io::stderr() };
            io::copy(file, to).and_then(|_| to.flush())?;
        }
        self.open.retain(|inode, _| present.contains(inode));
        Ok(())
    }
}
