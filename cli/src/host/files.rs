//! Where the units expect the daemons' files, and putting a file in place.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

pub const RESOURCEMANAGER_DIR: &str = "/var/lib/clew/resourcemanager";
pub const NODE_DIR: &str = "/var/lib/clew/node";

/// By a rename, so that nobody finds it half written or with another mode, and an old program may
/// be running.
pub fn place(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let dir = path.parent().expect("it was joined to one");
    let write = || {
        fs::create_dir_all(dir)?;
        let mut file = NamedTempFile::new_in(dir)?;
        file.write_all(content)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(path).map_err(|failed| failed.error)?)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}
