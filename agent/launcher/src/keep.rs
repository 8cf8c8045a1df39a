//! Taking over the file that a task leaves for its node to keep.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::Path,
};

use clew_proto::kept::FILE_NAME;
use nix::unistd::geteuid;

use crate::{
    error::{Context, Result},
    identity::User,
    workdir,
};

/// Moves the file, if there is one, from `work_dir` to `to`, and gives it to `keeper`.
pub fn keep(work_dir: &Path, user: User, to: &Path, keeper: User) -> Result<()> {
    let from = work_dir.join(FILE_NAME);
    if from.symlink_metadata().is_err() {
        return Ok(());
    }
    let dir = to.parent().expect("it is in an app's directory");
    // First, so that none of the user's other processes can swap it once it has been looked at.
    let moved = keeper.act(|| DirBuilder::new().recursive(true).mode(0o700).create(dir));
    moved.and_then(|()| fs::rename(&from, to)).cannot_at("keep", &from)?;
    hand_over(to, user, keeper).cannot_at("keep", &from).inspect_err(|_| _ = workdir::remove(to))
}

fn hand_over(path: &Path, user: User, keeper: User) -> io::Result<()> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let (found, owner) = (file.metadata()?, user.ids().map_or(geteuid().as_raw(), |ids| ids.0));
    if !(found.is_file() && found.nlink() == 1 && found.uid() == owner) {
        return Err(io::Error::other("it is not a plain file of the task's own"));
    }
    let (uid, gid) = keeper.ids().unzip();
    fchown(&file, uid.or(Some(geteuid().as_raw())), gid)?;
    file.set_permissions(Permissions::from_mode(0o400))
}
