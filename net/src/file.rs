//! Replacing a file that only its owner may read, all at once.

use std::{
    fs::File,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use tempfile::NamedTempFile;

/// A crash may lose it.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    draft(path, content)?.persist(path)?;
    Ok(())
}

/// A crash leaves the old content or the new, and once this has returned the new.
pub fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let file = draft(path, content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder_of(path)?)?.sync_all()
}

fn draft(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder_of(path)?)?;
    file.write_all(content)?;
    Ok(file)
}

fn folder_of(path: &Path) -> io::Result<PathBuf> {
    let mut folder = path::absolute(path)?;
    folder.pop();
    Ok(folder)
}
